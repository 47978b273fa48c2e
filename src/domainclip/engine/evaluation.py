"""Predictions on a part of the split, and the figures that follow from them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from domainclip.data.splits import Sample, Split


@dataclass(frozen=True)
class Evaluation:
    split: Split
    samples: Sequence[Sample]
    predictions: Sequence[int]
    probabilities: Sequence[float]  # of the predicted class
    protocol: Mapping[str, Any] = field(default_factory=dict)  # further figures, such as an interval
    left_out: Mapping[str, int] = field(default_factory=dict)  # how many images were not scored, by reason

    @cached_property
    def totals(self) -> Counter[int]:
        return Counter(sorted(sample.label for sample in self.samples))

    @cached_property
    def hits(self) -> Counter[int]:
        pairs = zip(self.samples, self.predictions, strict=True)
        return Counter(predicted for sample, predicted in pairs if sample.label == predicted)

    @property
    def accuracy(self) -> float:
        return 100 * self.hits.total() / len(self.samples)

    @property
    def macro_f1(self) -> float:
        """The mean F1 score over the classes that have images, as in Dassl."""
        predicted = Counter(self.predictions)
        return fmean(200 * self.hits[label] / (total + predicted[label]) for label, total in self.totals.items())

    def figures(self) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy,
            "macro_f1": self.macro_f1,
            "total": len(self.samples),
            "correct": self.hits.total(),
            "left_out": dict(self.left_out),
            **self.protocol,
            "per_class_accuracy": {
                self.split.labels[label]: 100 * self.hits[label] / total for label, total in self.totals.items()
            },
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
        yield "path", "label", "prediction", "probability"
        labels, root = self.split.labels, self.split.root
        for sample, predicted, probability in zip(self.samples, self.predictions, self.probabilities, strict=True):
            path = Path(sample.path)
            shown = path.relative_to(root) if path.is_relative_to(root) else path
            yield shown.as_posix(), labels[sample.label], labels[predicted], round(probability, 6)
