"""Full fine-tuning of both towers, on the loss of zero-shot CLIP's logits."""

from domainclip.registry import TRAINERS

from .zeroshot import ZeroshotCLIP


@TRAINERS.register
class FullFineTuning(ZeroshotCLIP):
    recipe = "FullFineTuning/vit_b16_ep50"
    tunes_backbone = True

    def build(self) -> None:
        self.model = self.clip.model
        self.model.logit_scale.requires_grad_(False)
