"""Dealing the training images to the folds of a cross-validation, and choosing some that stand for all."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from domainclip.randomness import permutation

MOST_FOLDS = 8


class Fold(NamedTuple):
    held_out: list[int]  # the places of the images that this fold's model is not fitted to
    scored: list[int]  # those of them whose class it is fitted to


def folds(labels: Sequence[int], families: Sequence[int], seed: int) -> list[Fold]:
    """Keep each family within one fold, and spread each class evenly over the folds.

    There are no more folds than the largest class has families, so that equal classes stay equal in every fold.
    A family that alone holds its classes is never held out, as no model could score it.
    """
    members, holders = defaultdict(list), Counter(label for label, _ in set(zip(labels, families, strict=True)))
    for place, family in enumerate(families):
        members[family].append(place)
    dealt = [places for places in members.values() if any(holders[labels[place]] > 1 for place in places)]
    count = min(MOST_FOLDS, max(holders.values()))
    held_out: list[list[int]] = [[] for _ in range(count)]
    sizes = [Counter[int]() for _ in range(count)]
    for places in sorted((dealt[at] for at in permutation(len(dealt), seed, "folds")), key=len, reverse=True):
        own = Counter(labels[place] for place in places)
        crowding = [(sum(sizes[at][label] / holders[label] for label in own), len(held_out[at])) for at in range(count)]
        emptiest = crowding.index(min(crowding))
        held_out[emptiest] += places
        sizes[emptiest].update(own)
    totals = Counter(labels)
    found = (
        Fold(places, [place for place in places if size[labels[place]] < totals[labels[place]]])
        for places, size in zip(held_out, sizes, strict=True)
    )
    return [fold for fold in found if fold.scored]


def spread_over_classes(labels: Sequence[int], most: int) -> list[int]:
    """The places of all images or, if there are more than `most`, of equally many of each class, but at least two."""
    members = defaultdict(list)
    for place, label in enumerate(labels):
        members[label].append(place)
    share = max(2, most if len(labels) <= most else most // len(members))
    return sorted({own[step * len(own) // share] for own in members.values() for step in range(share)})
