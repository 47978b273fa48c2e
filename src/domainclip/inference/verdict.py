"""A model's accuracy in sentences, for the terminal and for the top of the report."""

from collections.abc import Iterator

from domainclip.data.listing import examples
from domainclip.engine.evaluation import Evaluation
from domainclip.engine.leaks import REASONS

_WEAK_SENSITIVITY = 0.5


def verdict(evaluation: Evaluation, kind: str) -> Iterator[str]:
    """`kind` says what the images are to the model, such as "held-out"."""
    images, groups, classes = len(evaluation.samples), len(set(evaluation.families)), evaluation.by_class
    low, high = evaluation.interval()
    grouped = f" in {groups:,} group(s)" if groups < images else ""
    how = f"{images:,} images{grouped}, by {evaluation.folds}-fold cross-validation"
    how = how if evaluation.folds else f"{images:,} {kind} images{grouped}"
    yield f"Accuracy on {how}: {evaluation.accuracy:.1f}% (95% interval: {low:.1f} to {high:.1f}%)"
    which = (
        "every class counts"
        if len(evaluation.totals) == len(classes)
        else f"{len(evaluation.totals)} of the {len(classes)} classes count"
    )
    yield f"Balanced accuracy, in which {which} equally: {evaluation.balanced_accuracy:.1f}%"
    if len(evaluation.totals) > 1 and low <= (commonest := 100 * max(evaluation.totals.values()) / images):
        yield f"This does not show that the model beats always naming the commonest class, which gets {commonest:.1f}%."
    weak = [label for label, own in classes.items() if own.images and (own.sensitivity or 0) < _WEAK_SENSITIVITY]
    if weak:
        yield f"The model misses most images of: {examples(weak, most=20)}"
    if unscored := [label for label, own in classes.items() if not own.images]:
        yield f"There is no estimate for: {examples(unscored, most=20)}"
    for reason, count in evaluation.left_out.items():
        if count:
            yield f"{count:,} further image(s) are not scored, as {REASONS[reason]}."
