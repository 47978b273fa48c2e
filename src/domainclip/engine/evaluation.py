"""Predictions on labelled images, and the figures that follow from them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from domainclip.data.splits import Sample, Split
from domainclip.engine import metrics


@dataclass(frozen=True, eq=False)
class Evaluation:
    split: Split
    samples: Sequence[Sample]
    logits: Tensor  # [samples, classes], on the CPU
    protocol: Mapping[str, Any] = field(default_factory=dict)  # further figures, such as those of episodes
    left_out: Mapping[str, int] = field(default_factory=dict)  # how many images were not scored, by reason
    families: Sequence[int] = ()  # a number for each sample, shared by those that are not independent
    folds: int = 0  # of the cross-validation that gave the logits, if one did

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        return np.array([sample.label for sample in self.samples])

    @cached_property
    def predictions(self) -> NDArray[np.int64]:
        return self.logits.argmax(dim=-1).numpy()

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        return self.logits.softmax(dim=-1).numpy()

    @cached_property
    def confidence(self) -> NDArray[np.float32]:
        """The probability of each prediction."""
        return self.probabilities.max(axis=1)

    @cached_property
    def is_right(self) -> NDArray[np.bool_]:
        return self.labels == self.predictions

    @cached_property
    def totals(self) -> Counter[int]:
        return Counter(sorted(self.labels.tolist()))

    @cached_property
    def hits(self) -> Counter[int]:
        return Counter(self.labels[self.is_right].tolist())

    @property
    def accuracy(self) -> float:
        return 100 * self.hits.total() / len(self.samples)

    @property
    def balanced_accuracy(self) -> float:
        return fmean(100 * self.hits[label] / total for label, total in self.totals.items())

    @property
    def macro_f1(self) -> float:
        """The mean F1 score over the classes that have images, as in Dassl."""
        predicted = Counter(self.predictions.tolist())
        return fmean(200 * self.hits[label] / (total + predicted[label]) for label, total in self.totals.items())

    @cached_property
    def by_class(self) -> dict[str, metrics.ClassFigures]:
        figures = metrics.class_figures(self.labels, self.predictions, self.probabilities)
        return dict(zip(self.split.labels, figures, strict=True))

    @cached_property
    def reliability(self) -> list[metrics.Bin]:
        return metrics.reliability(self.confidence, self.is_right)

    def interval(self, label: int | None = None) -> list[float]:
        """The 95% interval of the accuracy in percent, or that of one class's sensitivity."""
        chosen = slice(None) if label is None else self.labels == label
        ends = metrics.interval(self.is_right[chosen], np.asarray(self.families)[chosen], self.folds > 0)
        return [100 * end for end in ends]

    @cached_property
    def figures(self) -> dict[str, Any]:
        """Accuracies are in percent. AUROC and the calibration error are between 0 and 1."""
        per_class = {self.split.labels[label]: 100 * self.hits[label] / total for label, total in self.totals.items()}
        return {
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            "macro_f1": self.macro_f1,
            "total": len(self.samples),
            "correct": self.hits.total(),
            "left_out": dict(self.left_out),
            **self.protocol,
            "per_class_accuracy": per_class,
            **(self._figures_of_trust() if len(self.families) else {}),
        }

    def _figures_of_trust(self) -> dict[str, Any]:
        areas = [own.auroc for own in self.by_class.values() if own.auroc is not None]
        return {
            "accuracy_interval": self.interval(),
            "folds": self.folds,
            "groups": len(set(self.families)),
            "sensitivity": {label: _percent(own.sensitivity) for label, own in self.by_class.items()},
            "specificity": {label: _percent(own.specificity) for label, own in self.by_class.items()},
            "auroc": fmean(areas) if areas else None,
            "calibration_error": metrics.calibration_error(self.reliability),
        }

    def lines(self, per_class: bool) -> Iterator[str]:
        """Dassl's result lines, which CoOp's parse_test_res.py reads."""
        yield "=> result"
        yield f"* total: {len(self.samples):,}"
        yield f"* correct: {self.hits.total():,}"
        yield f"* accuracy: {self.accuracy:.1f}%"
        yield f"* error: {100 - self.accuracy:.1f}%"
        yield f"* macro_f1: {self.macro_f1:.1f}%"
        for name, value in self.protocol.items():
            yield f"* {name}: {value:.4g}"
        for reason, count in self.left_out.items():
            if count:
                yield f"* left_out_{reason}: {count:,}"
        if per_class:
            yield "=> per-class result"
            for label, total in self.totals.items():
                name, hits = self.split.classes[label], self.hits[label]
                yield f"* class: {label} ({name})\ttotal: {total:,}\tcorrect: {hits:,}\tacc: {100 * hits / total:.1f}%"

    def rows(self) -> Iterator[Sequence[object]]:
        labels = self.split.labels
        yield "path", "label", "prediction", "probability", *(f"p_{label}" for label in labels)
        for sample, predicted, probabilities in zip(self.samples, self.predictions, self.probabilities, strict=True):
            shares = probabilities.astype(float).round(6).tolist()
            yield shown_path(self.split, sample), labels[sample.label], labels[predicted], shares[predicted], *shares


def shown_path(split: Split, sample: Sample) -> str:
    path = Path(sample.path)
    return (path.relative_to(split.root) if path.is_relative_to(split.root) else path).as_posix()


def _percent(share: float | None) -> float | None:
    return None if share is None else 100 * share
