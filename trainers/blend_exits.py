"""Blend's early exits: regressions on the first depths alone, which answer for the images that they are sure of."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F
from yacs.config import CfgNode

from domainclip.data.folds import spread_over_classes
from domainclip.transductive import lead

from .blend_head import Head, ridge_regression, row_weights
from .blend_parts import Scaling

# These were chosen on the training parts of six data sets, and on pairs and triples of their classes.
AGREEMENT = 0.9  # the estimated probability that the whole tower would give the same class
LEAST_LEAD = 0.15
NEAR_SHARE = 0.9  # of the unseen images of the classes, which count as near enough to a training image
DOUBT = 0.07  # with a smaller lead after the whole tower, the second view is taken
MOST_IMAGES = 512  # to fit the exits to, and again to try them on


class Readings(NamedTuple):
    scores: Tensor  # [exits, images, classes]
    distances: Tensor  # [exits, images], from the nearest training image


@dataclass(frozen=True)
class Exits:
    """Each exit reads the values of a description that are known at its depth. Those of later depths may be NaN."""

    columns: Sequence[Tensor]  # the places of each exit's values
    scaling: Scaling
    weight: Tensor  # the exits' [values + 1, classes] matrices, one below the other
    references: Tensor  # [images, description], standardised
    limits: Tensor  # [2, exits]: the least lead and the largest distance with which an image exits

    @classmethod
    def fitted(
        cls, options: CfgNode, head: Head, columns: Sequence[Tensor], described: Tensor, labels: Tensor, limits: Tensor
    ) -> Self:
        """From the [views, images, description] of the images that `head` was fitted to."""
        chosen, views = spread_over_classes(labels.tolist(), MOST_IMAGES), len(described)
        described, labels = described[:, chosen], labels[chosen]
        x = head.scaling(described.flatten(0, 1))[0]
        targets = F.one_hot(labels.repeat(views), head.weight.shape[1])
        weights = row_weights(labels, views, options.BALANCE_CLASSES)
        # A part of the input is shorter than the whole, so its penalty is smaller.
        matrices = [
            ridge_regression(x[:, own], targets, weights, options.RIDGE * len(own) / x.shape[1]) for own in columns
        ]
        return cls(columns, head.scaling, torch.cat(matrices), head.scaling.standardised(described[0]).half(), limits)

    @cached_property
    def _parts(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Each exit's columns, matrix and references."""
        matrices = self.weight.split([len(own) + 1 for own in self.columns])
        references = (self.references[:, own].float() for own in self.columns)
        return list(zip(self.columns, matrices, references, strict=True))

    def read(self, described: Tensor) -> Readings:
        x, standardised = self.scaling(described)[0], self.scaling.standardised(described)
        scores = [x.index_select(1, own) @ matrix[:-1] + matrix[-1] for own, matrix, _ in self._parts]
        distances = [_nearest(standardised.index_select(1, own), references) for own, _, references in self._parts]
        return Readings(torch.stack(scores), torch.stack(distances))

    def __call__(self, described: Tensor) -> tuple[Tensor, Tensor]:
        """The scores of the first exit that is sure of each image, and whether there is one."""
        (scores, distances), (least_leads, reaches) = self.read(described), self.limits[..., None]
        is_sure = (lead(scores) >= least_leads) & (distances <= reaches)
        is_first = is_sure & (is_sure.long().cumsum(dim=0) == 1)
        return torch.where(is_first[..., None], scores, 0).sum(dim=0), is_sure.any(dim=0)


def staged_scores(
    head: Head, exits: Exits | None, first: Tensor, second_view: Callable[[Tensor], Tensor] | None
) -> tuple[Tensor, Tensor]:
    """The scores of the first stage that is sure of each image, and whether that is an exit.

    Args:
        first: the descriptions of the first view.
        second_view: gives those of the second. They matter only for the images in the mask that it is given.
    """
    scores = head(first)
    early, has_left = exits(first) if exits else (scores, torch.zeros_like(scores[:, 0], dtype=torch.bool))
    if second_view:
        is_in_doubt = ~has_left & (lead(scores) < DOUBT)
        if torch.compiler.is_exporting() or is_in_doubt.any():
            scores = torch.where(is_in_doubt[:, None], head((first + second_view(is_in_doubt)) / 2), scores)
    return torch.where(has_left[:, None], early, scores), has_left


def fitted_limits(trials: Sequence[tuple[Readings, Tensor]]) -> Tensor:
    """`Exits.limits`, from the exits' readings and the final scores of images that neither was fitted to."""
    scores, distances = (torch.cat(own, dim=1) for own in zip(*(readings for readings, _ in trials), strict=True))
    final = torch.cat([own for _, own in trials]).argmax(dim=-1)
    least_leads = torch.stack([_least_lead(lead(own), own.argmax(dim=-1) == final) for own in scores])
    return torch.stack([least_leads, distances.quantile(NEAR_SHARE, dim=1)])


def _least_lead(leads: Tensor, agrees: Tensor) -> Tensor:
    """Fit the probability of agreement as sigmoid(slope * lead) by Platt's method, and solve it for `AGREEMENT`.

    The result is out of reach if the first blocks cannot tell the classes apart, or too few images show that they can.
    """
    targets = torch.where(agrees, (agrees.sum() + 1) / (agrees.sum() + 2), 1 / ((~agrees).sum() + 2))
    candidates = torch.logspace(math.log10(LEAST_LEAD), 1, 200, device=leads.device)
    logits = math.log(AGREEMENT / (1 - AGREEMENT)) * leads / candidates[:, None]
    losses = F.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")
    return candidates[losses.sum(dim=1).argmin()]


def _nearest(rows: Tensor, references: Tensor) -> Tensor:
    squares = rows.norm(dim=1, keepdim=True) ** 2 - 2 * (rows @ references.T) + references.norm(dim=1) ** 2
    return squares.amin(dim=1).clamp(min=0).sqrt()
