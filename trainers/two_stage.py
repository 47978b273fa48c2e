"""2SFS (Farina et al., 2025): tune the layer norms of both towers, then a classifier on the tuned features."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from yacs.config import CfgNode

from domainclip.engine import Batch, Images, Progress, cached_in_eval
from domainclip.errors import require
from domainclip.registry import TRAINERS

from .zeroshot import ZeroshotCLIP


@TRAINERS.register
class TwoStage(ZeroshotCLIP):
    """The second stage starts at `OPTIM.RESTART_AT`. Without a restart there is only the first."""

    recipe = "TwoStage/vit_b16"

    @classmethod
    def settle(cls, cfg: CfgNode) -> None:
        require(not cfg.TRAIN.CUDA_GRAPH, "TRAIN.CUDA_GRAPH cannot replay TwoStage, whose step changes midway.")

    def build(self) -> None:
        self.norms = self.clip.tuned_norms()
        self.trained_classes = self.classes
        self.classifier = nn.Parameter(torch.zeros(len(self.classes), self.clip.embed_dim))

    def before_step(self, progress: Progress) -> None:
        self.is_second_stage = progress.step >= progress.restart
        if progress.step == progress.restart:
            self.classifier.copy_(F.normalize(self.text_features(), dim=-1))

    def loss(self, batch: Batch) -> Tensor:
        if not self.is_second_stage:
            return F.cross_entropy(super().logits(batch.images), batch.labels)
        with torch.no_grad():
            features = self.clip.image(batch.images)
        return F.cross_entropy(self.clip.logits(features, self.classifier), batch.labels)

    @cached_in_eval
    def class_features(self) -> Tensor:
        """The classifier's row for a class that it was trained on, and the tuned text feature for any other."""
        rows = dict(zip(self.trained_classes, self.classifier, strict=True)) if self.classifier.any() else {}
        return torch.stack(
            [rows.get(name, text) for name, text in zip(self.classes, self.text_features(), strict=True)]
        )

    def logits(self, images: Images) -> Tensor:
        return self.clip.logits(self.clip.image(images), self.class_features())
