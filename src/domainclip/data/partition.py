"""Dealing images to train, val and test. Nothing here depends on names, places or a library's shuffle."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple


class Item(NamedTuple):
    """Items sort by class, then by content."""

    label: int
    digest: str
    path: str
    group: str = ""


def lot(purpose: str, seed: int, item: Item) -> bytes:
    """A random rank, which is the same on every machine."""
    return sha256(f"{purpose} {seed} {item.digest}".encode()).digest()


def related(items: Sequence[Item]) -> list[list[Item]]:
    """The sets of items that are linked, however indirectly, by equal content or by a common group."""
    parents: dict[str, str] = {}

    def find(digest: str) -> str:
        while (parent := parents.get(digest, digest)) != digest:
            parents[digest] = digest = parents.get(parent, parent)
        return digest

    founders: dict[str, str] = {}
    for item in items:
        if item.group:
            founder = find(founders.setdefault(item.group, item.digest))
            parents[find(item.digest)] = founder
    families = defaultdict(list)
    for item in items:
        families[find(item.digest)].append(item)
    return list(families.values())


def quotas(count: int, shares: Sequence[float]) -> list[int]:
    """The papers' rule: round the shares, half to even, and give the last part the rest."""
    sizes = [round(share * count) for share in shares]
    last = max(part for part, share in enumerate(shares) if share)
    sizes[last] = count - sum(sizes[:last])
    return sizes


def deal(families: Iterable[list[Item]], shares: Sequence[float], seed: int) -> list[list[Item]]:
    """In random order, give each family whole to the first part that has room for most of it."""
    ordered = sorted(families, key=lambda family: lot("split", seed, min(family)))
    counts = Counter(item.label for family in ordered for item in family)
    room = {label: quotas(count, shares) for label, count in counts.items()}
    *first, last = [part for part, share in enumerate(shares) if share]
    parts: list[list[Item]] = [[] for _ in shares]
    for family in ordered:
        for part in first:
            fitting = 0
            for item in family:
                fitting += room[item.label][part] > 0
                room[item.label][part] -= 1
            if 2 * fitting > len(family):
                break
            for item in family:
                room[item.label][part] += 1
        else:
            part = last
        parts[part] += family
    return parts


def draw(items: Iterable[Item], count: int, seed: int) -> list[Item]:
    """Up to `count` items of each class. A larger count adds to what a smaller one draws."""
    drawn: dict[int, list[Item]] = defaultdict(list)
    for item in sorted(items, key=lambda item: lot("shots", seed, item)):
        if len(drawn[item.label]) < count:
            drawn[item.label].append(item)
    return [item for shots in drawn.values() for item in shots]
