"""Refining a whole batch of predictions, without assuming that its classes are equally large.

Each image's logits gain the vote of the other images: a ridge regression from the features to the current
probabilities, with that image left out. Only if the result is nearly balanced already are the classes' shares
evened out by optimal transport, and then only as far as the model's uncertainty can explain their differences.
"""

import logging
import math

import torch
from torch import Tensor
from torch.nn import functional as F

from domainclip.ot import sinkhorn

logger = logging.getLogger(__name__)

# Chosen on validation images, so that unbalanced classes do no harm.
ROUNDS, RIDGE, VOTE, SHARES_IN_VOTE, DOUBT, MOST_REGRET = 4, 1.0, 1.5, 0.5, 2.0, 0.035
LEAST_IMAGES_PER_CLASS, MOST_ENTROPY = 5, 0.5


def refine(logits: Tensor, features: Tensor) -> Tensor:
    """Refine the [images, classes] logits, using the [images, width] features to tell which images are alike."""
    if len(logits) < LEAST_IMAGES_PER_CLASS * logits.shape[1]:
        logger.warning("With under %d images for each class, each is classified on its own.", LEAST_IMAGES_PER_CLASS)
        return logits
    if torch.special.entr(logits.softmax(dim=1)).sum(dim=1).mean() > MOST_ENTROPY * math.log(logits.shape[1]):
        logger.warning("The model is too uncertain for the images to inform each other, so each is classified alone.")
        return logits
    x = F.normalize(features, dim=-1)
    x = F.normalize(x - x.mean(dim=0), dim=-1)
    solved = torch.linalg.solve(x.T @ x + RIDGE * torch.eye(x.shape[1]), x.T)
    leverage, margin = (x * solved.T).sum(dim=1, keepdim=True), _margin(logits)

    def with_votes(evened: bool) -> Tensor:
        current = logits
        for _ in range(ROUNDS):
            targets = (_evened(current) if evened else current).softmax(dim=1)
            shares = SHARES_IN_VOTE * targets.mean(dim=0)
            targets = targets - shares
            left_out = (x @ (solved @ targets) - leverage * targets) / (1 - leverage)
            current = logits + VOTE * margin * (left_out + shares)
        return _evened(current) if evened else current

    refined = with_votes(evened=False)
    forced = _transported(refined, torch.ones(logits.shape[1])).argmax(dim=1, keepdim=True)
    regret = (refined.amax(dim=1, keepdim=True) - refined.take_along_dim(forced, dim=1)).mean()
    if regret <= MOST_REGRET * _margin(refined):
        refined = with_votes(evened=True)
    return refined * margin / _margin(refined)  # rescaled, so that the votes do not inflate the probabilities


def _margin(logits: Tensor) -> Tensor:
    """The mean lead of the first class over the second."""
    return -logits.topk(2).values.diff().mean().clamp(max=-1e-6)


def _evened(logits: Tensor) -> Tensor:
    probabilities = logits.softmax(dim=1)
    sizes, doubtful = probabilities.sum(dim=0), (probabilities * (1 - probabilities)).sum(dim=0)
    explained = (DOUBT * doubtful).square().mean() / sizes.var(correction=0).clamp(min=1e-12)
    return _transported(logits, sizes.lerp(sizes.mean(), explained.square().clamp(max=1)))


def _transported(logits: Tensor, sizes: Tensor) -> Tensor:
    """The nearest logits under which the classes have these sizes."""
    plan = sinkhorn(-logits.T, sizes, sharpness=1.0, threshold=1e-3 / len(logits))
    return (plan.T * len(logits)).clamp(min=1e-30).log()
