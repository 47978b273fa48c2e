"""Zero-shot CLIP (Radford et al., 2021)."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from torch import Tensor
from torch.nn import functional as F

from domainclip.engine import Images, Setting, Trainer, cached_in_eval, takes_files
from domainclip.registry import TRAINERS


@TRAINERS.register
class ZeroshotCLIP(Trainer):
    defaults: ClassVar[Mapping[str, object]] = {"TEMPLATE": Setting("a photo of a {}.", "The prompt.")}

    def bind(self, classes: Sequence[str]) -> None:
        self.sentences = self.clip.text.fill(self.options.TEMPLATE, classes)

    @cached_in_eval
    def text_features(self) -> Tensor:
        return self.clip.text(self.sentences)

    @takes_files
    def logits(self, images: Images) -> Tensor:
        return self.clip.logits(self.clip.image(images), self.text_features())


class FixedText(ZeroshotCLIP):
    """For the methods that leave the text tower alone: `text` holds the classes' features, of unit length."""

    def bind(self, classes: Sequence[str]) -> None:
        super().bind(classes)
        self.text = F.normalize(self.clip.text(self.sentences), dim=-1)
