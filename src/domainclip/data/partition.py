"""Dealing images to train, val and test. Nothing here depends on names, places or a library's shuffle."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple


class Item(NamedTuple):
    """An image. Items sort by class, then by content."""

    label: int
    digest: str
    path: str
    groups: tuple[str, ...] = ()
    part: str = ""


def related(items: Sequence[Item]) -> list[list[Item]]:
    """The families of items that are linked, however indirectly, by equal content or a common group."""
    parents: dict[str, str] = {}

    def find(digest: str) -> str:
        while (parent := parents.get(digest, digest)) != digest:
            parents[digest] = parents.get(parent, parent)
            digest = parents[digest]
        return digest

    founders: dict[str, str] = {}
    for item in items:
        for group in item.groups:
            founder = find(founders.setdefault(group, item.digest))
            parents[find(item.digest)] = founder
    families = defaultdict(list)
    for item in items:
        families[find(item.digest)].append(item)
    return list(families.values())


def unrelated(items: Iterable[Item]) -> list[Item]:
    """The items without their groups, and with further copies of a file numbered, so that none is linked."""
    copies: Counter[str] = Counter()
    strangers = []
    for item in sorted(items):
        strangers.append(item._replace(digest=f"{item.digest}{copies[item.digest] or ''}", groups=()))
        copies[item.digest] += 1
    return strangers


def deal(families: Iterable[list[Item]], shares: Sequence[float], seed: int, least: int = 0) -> list[list[Item]]:
    """In random order, give each family whole to the first part that has room for most of it.

    Of a class's n images, a part has room for round(share * n), half to even, and the last part takes the
    rest: the papers' rule. However few its families are, a class gets into the first and the last part.
    With `least`, the first part has room for at least that many, and the others share what is left, if anything.
    """
    ordered = sorted(families, key=lambda family: _lot("split", seed, min(family)))
    counts = Counter(item.label for family in ordered for item in family)
    room = [{label: round(share * count) for label, count in counts.items()} for share in shares]
    used = [part for part, share in enumerate(shares) if share]
    to_test = set(counts)
    for label, count in counts.items() if least else ():
        room[0][label] = min(count, max(least, room[0][label]))
        left = count - room[0][label]
        room[1][label] = math.ceil(left * shares[1] / (shares[1] + shares[2])) if shares[1] else 0
        if left == room[1][label]:
            to_test.remove(label)
    positions = range(len(ordered))
    reserved = dict.fromkeys(_covering(ordered, reversed(positions), to_test), used[-1])
    reserved |= dict.fromkeys(_covering(ordered, positions, set(counts)), used[0])

    def choose(family: list[Item]) -> int:
        sizes = Counter(item.label for item in family) if len(family) > 1 else {family[0].label: 1}
        for part in used[:-1]:
            fitting = 0
            for label, size in sizes.items():
                fitting += min(size, room[part][label])
            if 2 * fitting > len(family):
                return part
        return used[-1]

    parts: list[list[Item]] = [[] for _ in shares]
    for position, family in enumerate(ordered):
        part = reserved[position] if position in reserved else choose(family)
        parts[part] += family
        for item in family:
            room[part][item.label] -= room[part][item.label] > 0
    return parts


def draw(items: Iterable[Item], count: int, seed: int) -> list[Item]:
    """Up to `count` items of each class. A larger count adds to what a smaller one draws."""
    drawn: dict[int, list[Item]] = defaultdict(list)
    for item in sorted(items, key=lambda item: _lot("shots", seed, item)):
        if len(drawn[item.label]) < count:
            drawn[item.label].append(item)
    return [item for shots in drawn.values() for item in shots]


def _lot(purpose: str, seed: int, item: Item) -> bytes:
    """A random rank, which is the same on every machine."""
    return sha256(f"{purpose} {seed} {item.digest}".encode()).digest()


def _covering(families: Sequence[list[Item]], positions: Iterable[int], labels: set[int]) -> Iterable[int]:
    """The positions at which each of the labels is first met."""
    for position in positions:
        if not labels:
            return
        if met := labels.intersection(item.label for item in families[position]):
            labels = labels - met
            yield position
