"""Keeping what a model was trained on out of its score: the same images, their patients, and near-copies of them."""

import logging
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Self

from yacs.config import CfgNode

from domainclip.data import copies
from domainclip.data.decoding import Footprint, SceneWindow
from domainclip.data.ground import centred_in, overlapping
from domainclip.data.images import ImageReader
from domainclip.data.listing import examples
from domainclip.data.partition import Item, related
from domainclip.data.signatures import Signatures
from domainclip.data.splits import Sample, Split
from domainclip.errors import require

logger = logging.getLogger(__name__)

MOST_TRAINING_IMAGES = 200_000  # their signatures must fit into the 100 MB that a safetensors header may have
NEAR_COPIES, SAME_GROUP = "near_copies", "same_group"
REASONS = {
    NEAR_COPIES: "they are near-copies of training images",
    SAME_GROUP: "the model was trained on their patient, scene or place",
}


@dataclass(frozen=True)
class Seen:
    """What a saved model remembers of its training images. It holds no pixels and no names."""

    images: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    signatures: tuple[bytes, ...] = ()
    footprints: tuple[Footprint, ...] = ()  # of those that are windows of a scene
    polygons: tuple[str, ...] = ()  # that those were cut from

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        texts = header.get("seen_signatures", {}).get(str(copies.VERSION), ())
        footprints = tuple(tuple(map(tuple, own)) for own in header.get("seen_footprints", ()))
        groups, polygons = frozenset(header.get("seen_groups", ())), tuple(header.get("seen_polygons", ()))
        return cls(frozenset(header["seen"]), groups, tuple(map(b64decode, texts)), footprints, polygons)

    def to_header(self) -> dict[str, Any]:
        return {
            "seen": sorted(self.images),
            "seen_groups": sorted(self.groups),
            "seen_footprints": self.footprints,
            "seen_polygons": self.polygons,
            "seen_signatures": {copies.VERSION: [b64encode(signature).decode() for signature in self.signatures]},
        }


class Scored(NamedTuple):
    samples: Sequence[Sample]
    left_out: Mapping[str, int]  # the number of images, by reason


class Guard:
    """Decides which images of a split are scored. `DATASET.SPLIT_BY file` lets all of them through."""

    def __init__(self, cfg: CfgNode, split: Split, reader: ImageReader, seen: Seen | None = None) -> None:
        self._split, self.seen = split, seen or Seen()
        self._part, self._is_strict = cfg.TEST.SPLIT, cfg.DATASET.SPLIT_BY == "group"
        self._signatures = Signatures(split, reader)
        self._scored: dict[str, Scored] = {}
        self._families: dict[tuple[Sample, ...], list[int]] = {}

    def require_readable(self, samples: Sequence[Sample]) -> None:
        self._signatures.of(samples)

    def unlabelled(self) -> list[Sample]:
        """The unlabelled images that are no near-copies of labelled ones, any of which may be scored."""
        pool, labelled = self._split.unlabelled, [*self._split.train, *self._split.val, *self._split.test]
        if not (pool and self._is_strict):
            return list(pool)
        are_copies = copies.near_copies(self._signatures.of(pool), self._signatures.of(labelled))
        if paths := [sample.path for sample in compress(pool, are_copies)]:
            logger.warning(
                f"{len(paths):,} unlabelled image(s) are left out, as copies of labelled ones: {examples(paths)}"
            )
        return [sample for sample, is_copy in zip(pool, are_copies, strict=True) if not is_copy]

    def train_on(self, samples: Sequence[Sample]) -> None:
        remembered = samples if self._is_strict else ()
        require(
            len(remembered) <= MOST_TRAINING_IMAGES,
            f"There are {len(samples):,} training images, and a model can remember {MOST_TRAINING_IMAGES:,} to find "
            "their near-copies. Set DATASET.NUM_SHOTS, or DATASET.SPLIT_BY file to do without that check.",
        )
        windows = _windows(samples, self._split).values()
        self.seen = Seen(
            frozenset(self._split.digests[sample.path] for sample in samples),
            frozenset(digest for sample in remembered for digest in _group_digests(sample, self._split)),
            tuple(self._signatures.of(remembered)),
            tuple(window.footprint for window in windows),
            tuple(dict.fromkeys(window.polygon for window in windows if window.polygon)),
        )

    def recall(self, seen: Seen, trained_split: str | None, model: Path) -> None:
        """Take over what a saved model has seen. If another split would test its training files, that is an error."""
        split = self._split
        again = [sample.path for sample in split.part(self._part) if split.digests[sample.path] in seen.images]
        if again and split.fingerprint != trained_split:
            leak = f"{model} was trained on {len(again)} of the images to evaluate: {examples(again)}."
            require(not self._is_strict, f"{leak} Use its own split, or DATASET.SPLIT_BY file to allow this.")
            logger.warning(leak)
        self.seen = seen
        if not seen.signatures:  # format 1 stored none, so compute them from the training images that are at hand
            self.train_on(
                [sample for sample in (*split.train, *split.val) if split.digests[sample.path] in seen.images]
            )

    def scored(self, part: str) -> Scored:
        if part not in self._scored:
            leaks = self._leaks(part) if self._is_strict else {}
            left_out = {reason: [path for path in leaks if leaks[path] == reason] for reason in REASONS}
            for reason, paths in left_out.items():
                if paths:
                    logger.warning(
                        f"{len(paths):,} {part} image(s) are not scored, as {REASONS[reason]}: {examples(paths)}"
                    )
            samples = [sample for sample in self._split.part(part) if sample.path not in leaks]
            self._scored[part] = Scored(samples, {reason: len(paths) for reason, paths in left_out.items()})
        return self._scored[part]

    def families(self, samples: Sequence[Sample]) -> list[int]:
        """A number for each image, shared by those of one patient or scene and by near-copies."""
        if (key := tuple(samples)) not in self._families:
            self._families[key] = self._find_families(samples)
        return self._families[key]

    def _find_families(self, samples: Sequence[Sample]) -> list[int]:
        links = [list(self._split.groups.get(sample.path, ())) for sample in samples]
        for pair in copies.pairs_of_copies(self._signatures.of(samples)) if self._is_strict else ():
            for place in pair:
                links[place].append(f"\0{pair[1]}")  # no group has such a name
        found = related([Item(place, str(place), "", tuple(own)) for place, own in enumerate(links)])
        numbers = {item.label: number for number, family in enumerate(found) for item in family}
        return [numbers[place] for place in range(len(samples))]

    def require_some(self, part: str) -> None:
        samples, left_out = self.scored(part)
        reasons = " or ".join(REASONS[reason] for reason, count in left_out.items() if count)
        require(
            samples or not reasons,
            f"No {part} image is left to score, as {reasons}. DATASET.SPLIT_BY file scores them all the same.",
        )

    def _leaks(self, part: str) -> dict[str, str]:
        """The reason for each image that is left out, by its path."""
        split, seen = self._split, self.seen
        # A method that chose on the validation images can still be asked for its accuracy on them.
        samples = [own for own in split.part(part) if part != "val" or split.digests[own.path] not in seen.images]
        leaks = {own.path: NEAR_COPIES for own in samples if split.digests[own.path] in seen.images}
        if samples and seen.signatures:
            are_copies = copies.near_copies(self._signatures.of(samples), seen.signatures)
            leaks |= {sample.path: NEAR_COPIES for sample in compress(samples, are_copies)}
        windows = _windows(samples, split)
        paths, footprints = list(windows), [window.footprint for window in windows.values()]
        for places, _ in (overlapping(footprints, seen.footprints), centred_in(footprints, seen.polygons)):
            leaks |= {paths[at]: SAME_GROUP for at in places}
        return leaks | {own.path: SAME_GROUP for own in samples if seen.groups.intersection(_group_digests(own, split))}


def _windows(samples: Sequence[Sample], split: Split) -> dict[str, SceneWindow]:
    sources = ((sample.path, split.source(sample)) for sample in samples)
    return {path: source for path, source in sources if isinstance(source, SceneWindow)}


def _group_digests(sample: Sample, split: Split) -> list[str]:
    return [sha256(f"group {name!a}".encode()).hexdigest()[:16] for name in split.groups.get(sample.path, ())]
