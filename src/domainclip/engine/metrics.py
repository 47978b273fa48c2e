"""Figures that say how far a classifier can be trusted. Shares are between 0 and 1."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

CONFIDENCE, BINS = 0.95, 10
# In a cross-validation, each image also helps to predict the others, so their errors are not independent (Bengio and
# Grandvalet, 2004). An image therefore counts for less. The share was chosen on the training parts of six data sets.
CROSS_VALIDATED_SHARE = 0.5


def interval(is_right: NDArray[np.bool_], families: NDArray[Any], is_cross_validated: bool) -> tuple[float, float]:
    """The confidence interval of an accuracy, where the images of one family tend to be right or wrong together.

    It is Clopper and Pearson's, with the effective number of images of Korn and Graubard (1998).
    """
    from scipy.special import betaincinv

    tail, accuracy, count = (1 - CONFIDENCE) / 2, float(is_right.mean()), _effective_count(is_right, families)
    count *= CROSS_VALIDATED_SHARE if is_cross_validated else 1
    right, wrong = count * accuracy, count * (1 - accuracy)
    low = betaincinv(right, wrong + 1, tail) if right else 0
    high = betaincinv(right + 1, wrong, 1 - tail) if wrong else 1
    return float(low), float(high)


def _effective_count(is_right: NDArray[np.bool_], families: NDArray[Any]) -> float:
    """How many independent images would give an accuracy with the same variance."""
    from scipy.special import stdtrit

    _, members, sizes = np.unique(families, return_inverse=True, return_counts=True)
    images, count, accuracy = len(is_right), len(sizes), is_right.mean()
    if_alike = images**2 / (sizes**2).sum()  # if the images of a family always agreed
    if count == 1 or accuracy in (0, 1):
        return if_alike
    variance = (np.bincount(members, is_right - accuracy) ** 2).sum() / images**2 * count / (count - 1)
    quantiles = stdtrit([images - 1, count - 1], (1 + CONFIDENCE) / 2)
    estimate = min(images, accuracy * (1 - accuracy) / max(variance, 1e-12)) * (quantiles[0] / quantiles[1]) ** 2
    return max(if_alike, estimate)


class Bin(NamedTuple):
    """The images whose predictions have a similar probability."""

    images: int
    probability: float
    accuracy: float


def reliability(confidence: NDArray[Any], is_right: NDArray[np.bool_]) -> list[Bin]:
    """The bins that have images, out of `BINS` of equal width."""
    places = np.minimum((confidence * BINS).astype(int), BINS - 1)
    members = (places == place for place in np.unique(places))
    return [Bin(int(own.sum()), float(confidence[own].mean()), float(is_right[own].mean())) for own in members]


def calibration_error(bins: list[Bin]) -> float:
    """The expected calibration error (Naeini et al., 2015)."""
    return sum(own.images * abs(own.probability - own.accuracy) for own in bins) / sum(own.images for own in bins)


class ClassFigures(NamedTuple):
    """One class against all others. A figure is None if the images that it needs are missing."""

    images: int
    sensitivity: float | None
    specificity: float | None
    auroc: float | None


def class_figures(labels: NDArray[Any], predictions: NDArray[Any], probabilities: NDArray[Any]) -> list[ClassFigures]:
    from sklearn.metrics import multilabel_confusion_matrix, roc_auc_score

    figures = []
    matrices = multilabel_confusion_matrix(labels, predictions, labels=range(probabilities.shape[1]))
    for label, ((rejected, false_alarms), (missed, found)) in enumerate(matrices.tolist()):
        own, others = found + missed, rejected + false_alarms
        auroc = float(roc_auc_score(labels == label, probabilities[:, label])) if own and others else None
        figures.append(ClassFigures(own, found / own if own else None, rejected / others if others else None, auroc))
    return figures
