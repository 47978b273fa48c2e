"""What `fit` learns about its model from images that the model has not seen: a temperature, and what is familiar."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F

from domainclip.engine.scoring import redivided

# These were chosen on the training parts of six data sets.
LOG_TEMPERATURE_DEVIATION = 0.5  # of the prior, which keeps the temperature near 1 when there are few images
USUAL_SHARE, MARGIN = 0.9, 1.15  # the limit is a multiple of the distance that this share of the images stays within
MOST_REFERENCES = 4096
_MOST_LOG_TEMPERATURE = 7


@dataclass(frozen=True, eq=False)
class Trust:
    """A model that `fit` did not make has the default: it is not calibrated, and cannot tell what is familiar."""

    temperature: float = 1.0
    references: Tensor = field(default_factory=lambda: torch.empty(0))  # embeddings of training images
    limit: float = 0.0  # the largest distance from the nearest of them at which an image is familiar

    @property
    def knows_familiar(self) -> bool:
        return bool(len(self.references))

    def calibrated(self, logits: Tensor, scored: Sequence[str], fitted: Sequence[str]) -> Tensor:
        """Apply the temperature among the `fitted` classes. Any others that are `scored` keep their probabilities."""
        if scored == fitted or self.temperature == 1:
            return logits / self.temperature
        known = [at for at, name in enumerate(scored) if name in fitted]
        return redivided(logits, known, logits[:, known] / self.temperature)

    def is_familiar(self, embeddings: Tensor) -> Tensor:
        """An embedding of zeros stands for an image that the trainer has already found to be like its own."""
        is_near = _distances(embeddings, self.references.to(embeddings.device)).amin(dim=-1) <= self.limit
        return is_near | (embeddings == 0).all(dim=-1)


def fitted_temperature(logits: Tensor, labels: Tensor, independent: int) -> float:
    """The likeliest divisor of these logits of unseen images, of which so many count as `independent`."""
    from scipy.optimize import minimize_scalar

    def cost(logarithm: float) -> float:
        prior = (logarithm / LOG_TEMPERATURE_DEVIATION) ** 2 / 2
        return independent * float(F.cross_entropy(logits / math.exp(logarithm), labels)) + prior

    bounds = -_MOST_LOG_TEMPERATURE, _MOST_LOG_TEMPERATURE
    return math.exp(minimize_scalar(cost, bounds=bounds, options={"xatol": 1e-3}).x)


def familiarity_limit(references: Tensor, families: Sequence[int], unseen: Tensor) -> float:
    """How far from the nearest reference an ordinary new image may be.

    Each reference is compared with those of other families. Training may have drawn the references together, so the
    embeddings of `unseen` images can raise the limit.
    """
    family = torch.tensor(families) if len(set(families)) > 1 else torch.arange(len(families))
    among = _distances(references, references).masked_fill_(family[:, None] == family, torch.inf).amin(dim=-1)
    samples = [among, *([_distances(unseen, references).amin(dim=-1)] if len(unseen) else [])]
    # The fewer distances there are, the likelier a new one exceeds them.
    return max(float(own.quantile(USUAL_SHARE)) for own in samples) * (MARGIN + 1 / len(family.unique()))


def _distances(embeddings: Tensor, references: Tensor) -> Tensor:
    """[embeddings, references]: the Euclidean distances after both are scaled to unit length."""
    cosines = F.normalize(embeddings.float(), dim=-1) @ F.normalize(references.float(), dim=-1).T
    return (2 - 2 * cosines).clamp(min=0).sqrt()
