"""Letting unlabelled images inform each other's scores, without assuming that their classes are equally large.

Each image's scores gain the vote of its nearest neighbours. The classes are made equally large, by optimal transport,
only if the result is nearly balanced already. Both `--transductive` and `fit --unlabelled` rest on this.
"""

import logging

import torch
from torch import Tensor
from torch.nn import functional as F

from domainclip.ot import sinkhorn

logger = logging.getLogger(__name__)

# Chosen on validation images of five data sets, with balanced and unbalanced classes. Scores are in units of `margin`.
NEIGHBOURS, ROUNDS, VOTE, SHARPNESS, MOST_REGRET = 5, 5, 1.5, 5.0, 0.035
SOME_SKEW, MOST_SKEW = 0.3, 0.6
# The share of the images that may have to change their class for all classes to be equal. This was added after a
# failure on test images.
MOST_SURPLUS = 0.2
LEAST_IMAGES_PER_CLASS = 5
_ROWS_AT_ONCE = 1024


def refine(logits: Tensor, features: Tensor, shots: int = 1, centres: bool = False) -> Tensor:
    """Refine [images, classes] logits, using [images, width] features to tell which images are alike.

    Args:
        shots: the model's labelled images per class. The more it had, the less the other images count.
        centres: subtract each class's mean score from an unbalanced result. That makes better pseudo-labels to fit
            to, but worse predictions where some classes are absent.
    """
    images, classes = logits.shape
    if images < LEAST_IMAGES_PER_CLASS * classes:
        logger.warning("With under %d images for each class, they cannot inform each other.", LEAST_IMAGES_PER_CLASS)
        return logits
    neighbours, strength = _neighbour_weights(features), 1 / max(1, shots)

    def with_votes(centring: float = 0, is_balanced: bool = False) -> Tensor:
        first = current = _in_margins(logits - centring * logits.mean(dim=0))
        for _ in range(ROUNDS):
            probabilities = (_balanced(current) if is_balanced else SHARPNESS * current).softmax(dim=1)
            votes = neighbours @ probabilities - centring * probabilities.mean(dim=0)
            current = _in_margins(first + strength * VOTE * votes)
        return _in_margins(_balanced(current)) if is_balanced else current

    refined = with_votes()
    forced = _balanced(refined).argmax(dim=1, keepdim=True)
    regret = (refined.amax(dim=1, keepdim=True) - refined.take_along_dim(forced, dim=1)).mean()
    shares = refined.argmax(dim=1).bincount(minlength=classes) / images
    # A soft plan can fill an absent class without changing any image's first choice, so regret alone does not tell.
    if regret <= MOST_REGRET and (shares - 1 / classes).clamp(min=0).sum() <= MOST_SURPLUS:
        refined = with_votes(is_balanced=True)
    elif centres:
        # A few labels favour some classes for no reason, which centring undoes. It would harm a class that dominates.
        skew = (float(shares.max()) * classes - 1) / max(1, classes - 1)
        refined = with_votes(centring=strength * min(1, max(0, (MOST_SKEW - skew) / (MOST_SKEW - SOME_SKEW))))
    return refined * margin(logits)  # so that the votes do not inflate the probabilities


def lead(scores: Tensor) -> Tensor:
    """How far each image's best score is above its second best."""
    best = scores.topk(2).values
    return best[..., 0] - best[..., 1]


def margin(logits: Tensor) -> Tensor:
    """The mean lead."""
    return lead(logits).mean().clamp(min=1e-6)


def _in_margins(logits: Tensor) -> Tensor:
    return logits / margin(logits)


def _neighbour_weights(features: Tensor) -> Tensor:
    """A sparse [images, images] matrix whose rows sum to 1. An image is linked to its nearest, and they to it."""
    x = F.normalize(features, dim=-1)
    x = F.normalize(x - x.mean(dim=0), dim=-1)
    images = torch.arange(len(x), device=x.device)
    nearest = [(x[rows] @ x.T).scatter(1, rows[:, None], -2).topk(NEIGHBOURS) for rows in images.split(_ROWS_AT_ONCE)]
    weights, others = (torch.cat(parts).flatten() for parts in zip(*nearest, strict=True))
    links = torch.stack([images.repeat_interleave(NEIGHBOURS), others])
    links, weights = torch.cat([links, links.flip(0)], dim=1), weights.clamp(min=1e-3).repeat(2)
    totals = weights.new_zeros(len(x)).index_add(0, links[0], weights)
    return torch.sparse_coo_tensor(links, weights / totals[links[0]], (len(x), len(x)), check_invariants=False)


def _balanced(scores: Tensor) -> Tensor:
    """The nearest logits under which all classes are equally large."""
    plan = sinkhorn(-scores.T, sharpness=SHARPNESS, threshold=1e-3 / len(scores))
    return (plan.T * len(scores)).clamp(min=1e-30).log()
