"""CoCoOp (Zhou et al., 2022): CoOp's context, shifted for each image."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from domainclip.clip import Slots
from domainclip.engine import Images, Trainer, takes_files
from domainclip.registry import TRAINERS

from .coop import CTX_INIT, N_CTX, context_length


class ShiftedContext(Trainer):
    """A learned context plus a shift for each image. A subclass declares the options N_CTX and CTX_INIT."""

    def build(self) -> None:
        phrase = self.options.CTX_INIT
        self.ctx, self.rest = self.clip.text.context(context_length(self.options.N_CTX, phrase), phrase)
        self.meta_net = bottleneck(self.clip.embed_dim, self.clip.text.width)

    def bind(self, classes: Sequence[str]) -> None:
        self.sentences = self.clip.text.sentences([Slots(len(self.ctx)), self.rest, f"{name}."] for name in classes)

    def features_and_context(self, images: Images) -> tuple[Tensor, Tensor]:
        features = self.clip.image(images)
        return features, self.ctx + self.meta_net(F.normalize(features, dim=-1))[:, None]

    def logits_with(self, features: Tensor, context: Tensor) -> Tensor:
        return self.clip.logits(features, self.clip.text(self.sentences, [context]))

    @takes_files
    def logits(self, images: Images) -> Tensor:
        return self.logits_with(*self.features_and_context(images))


@TRAINERS.register
class CoCoOp(ShiftedContext):
    defaults = {"N_CTX": N_CTX, "CTX_INIT": CTX_INIT}
    recipe = "CoCoOp/vit_b16_c4_ep10_batch1_ctxv1"


def bottleneck(inputs: int, outputs: int) -> nn.Module:
    hidden = max(1, inputs // 16)
    return nn.Sequential(
        OrderedDict(linear1=nn.Linear(inputs, hidden), relu=nn.ReLU(), linear2=nn.Linear(hidden, outputs))
    )
