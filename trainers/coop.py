"""CoOp (Zhou et al., 2022): learned context vectors around the class name."""

from collections.abc import Sequence

from torch import Tensor, nn

from domainclip.clip import Slots
from domainclip.clip.sentences import Part
from domainclip.engine import Images, Setting, Trainer, cached_in_eval, takes_files
from domainclip.registry import TRAINERS

N_CTX = Setting(16, "The number of learned context tokens.")
CTX_INIT = Setting("", "Words that the context starts from. Their number takes the place of `N_CTX`.")


@TRAINERS.register
class CoOp(Trainer):
    defaults = {
        "N_CTX": N_CTX,
        "CTX_INIT": CTX_INIT,
        "CSC": Setting(False, "Learn a context for each class. `CTX_INIT` turns this off."),
        "CLASS_TOKEN_POSITION": Setting("end", "Where the class name stands.", choices=("end", "middle", "front")),
    }

    def build(self) -> None:
        options = self.options
        self.length = context_length(options.N_CTX, options.CTX_INIT)
        self.ctx, self.rest = self.clip.text.context(self.length, options.CTX_INIT)
        if options.CSC and not options.CTX_INIT:
            self.scores_unseen_classes = False
            contexts, _ = self.clip.text.context(len(self.classes) * self.length)
            self.ctx = nn.Parameter(contexts.unflatten(0, (-1, self.length)))

    def bind(self, classes: Sequence[str]) -> None:
        stride = 0 if self.scores_unseen_classes else self.length
        self.sentences = self.clip.text.sentences(
            self.sentence(name, first=index * stride) for index, name in enumerate(classes)
        )

    def sentence(self, name: str, first: int) -> list[Part]:
        if self.options.CLASS_TOKEN_POSITION == "end":
            return [Slots(self.length, first), self.rest, f"{name}."]
        before = self.length // 2 if self.options.CLASS_TOKEN_POSITION == "middle" else 0
        return [Slots(before, first), name, Slots(self.length - before, first + before), self.rest, "."]

    @cached_in_eval
    def text_features(self) -> Tensor:
        return self.clip.text(self.sentences, [self.ctx.flatten(end_dim=-2)])

    @takes_files
    def logits(self, images: Images) -> Tensor:
        return self.clip.logits(self.clip.image(images), self.text_features())


def context_length(n_ctx: int, phrase: str) -> int:
    """The number of words in the initial phrase or, without one, N_CTX."""
    return len(phrase.replace("_", " ").split()) or n_ctx
