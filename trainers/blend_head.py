"""Blend's classifier: a zero-shot score, and a ridge regression on the descriptions that corrects it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F
from yacs.config import CfgNode

from domainclip.transductive import margin, refine

from .blend_parts import Scaling

PSEUDO_LABEL_SHARPNESS = 4.0


class ZeroShot(NamedTuple):
    text: Tensor  # [classes, embedding]
    logit_scale: float
    cosine_weight: float
    probability_weight: float

    def __call__(self, image: Tensor) -> Tensor:
        cosines = image @ self.text.T
        probabilities = (self.logit_scale * cosines).softmax(dim=-1)
        return self.cosine_weight * (cosines - cosines.mean(-1, True)) + self.probability_weight * probabilities


class Head(NamedTuple):
    zero_shot: ZeroShot
    scaling: Scaling
    weight: Tensor  # [inputs + 1, classes], with the bias last

    @classmethod
    def fitted(
        cls,
        options: CfgNode,
        zero_shot: ZeroShot,
        widths: Sequence[int],
        described: Tensor,
        labels: Tensor,
        unlabelled: Tensor | None = None,
    ) -> Self:
        """Fit what the zero-shot score lacks, from the [views, images, description] of the training images.

        The `unlabelled` images are labelled by a first fit and by each other, and then join a second fit.
        """
        views, classes, rows = len(described), len(zero_shot.text), described.flatten(0, 1)
        scaling = Scaling.fitted(rows, labels.repeat(views), widths, options.STANDARDISE, options.BAND_WEIGHT)
        x, image = scaling(rows)
        missing = F.one_hot(labels.repeat(views), classes) - zero_shot(image)
        weights = row_weights(labels, views, options.BALANCE_CLASSES)
        head = cls(zero_shot, scaling, ridge_regression(x, missing, weights, options.RIDGE))
        if unlabelled is None:
            return head
        more, image = scaling(unlabelled)
        scores = refine(head(unlabelled), more, shots=len(labels) // classes, centres=True)
        guessed = (PSEUDO_LABEL_SHARPNESS * scores / margin(scores)).softmax(dim=-1) - zero_shot(image)
        both = (x, more), (missing, guessed), (weights, x.new_full([len(more)], options.UNLABELLED_WEIGHT))
        x, missing, weights = map(torch.cat, both)
        return cls(zero_shot, scaling, ridge_regression(x, missing, weights, options.RIDGE))

    def __call__(self, described: Tensor) -> Tensor:
        """The scores, [images, classes]."""
        x, image = self.scaling(described)
        return self.zero_shot(image) + x @ self.weight[:-1] + self.weight[-1]


def row_weights(labels: Tensor, views: int, balances_classes: bool) -> Tensor:
    """A weight for each view of each image. Those of an image add up to 1 on average."""
    sizes = labels.bincount()
    balanced = len(labels) / sizes.count_nonzero() / sizes[labels]
    return (balanced if balances_classes else torch.ones_like(balanced)).repeat(views) / views


def ridge_regression(x: Tensor, targets: Tensor, weights: Tensor, penalty: float) -> Tensor:
    """The [inputs + 1, outputs] matrix, with the bias last, for rows that each count with their weight."""
    roots = weights.sqrt()[:, None]
    x, targets = F.pad(x, (0, 1), value=1).mul_(roots), roots * targets
    ridge = penalty * torch.eye(min(x.shape), device=x.device)
    if len(x) < x.shape[1]:  # the dual form gives the same solution from a smaller system
        return x.T @ torch.linalg.solve(x @ x.T + ridge, targets)
    return torch.linalg.solve(x.T @ x + ridge, x.T @ targets)
