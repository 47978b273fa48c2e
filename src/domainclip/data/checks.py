"""What is wrong with the settings or the data, said before training starts."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from yacs.config import CfgNode

from domainclip.data.archives import archives_in
from domainclip.data.dataset import Dataset
from domainclip.data.images import ImageReader
from domainclip.data.listing import PARTS, Listing, examples, report
from domainclip.data.partition import Item
from domainclip.errors import DomainClipError, require

logger = logging.getLogger(__name__)


def check_settings(cfg: CfgNode, dataset: Dataset) -> None:
    settings, name = cfg.DATASET, type(dataset).__name__
    require(
        settings.NUM_SHOTS == -1 or settings.NUM_SHOTS > 0,
        f"DATASET.NUM_SHOTS is {settings.NUM_SHOTS}, but must be at least 1, or -1 for all images.",
    )
    shares = settings.SPLIT
    are_shares = len(shares) == len(PARTS) and all(isinstance(s, int | float) and s >= 0 for s in shares)
    require(
        are_shares and math.isclose(sum(shares), 1),
        f"DATASET.SPLIT is {shares}, but must be the shares of train, val and test, which add up to 1.",
    )
    if cfg.EPISODES.WAYS > 0:
        require(
            dataset.episode_test,
            f"EPISODES.WAYS is set, but {name} declares no classes for episodes (episode_val, episode_test).",
        )
        require(
            settings.SUBSAMPLE_CLASSES == "all" and not settings.SPLIT_FILE,
            "Episodes have their own classes: leave out DATASET.SUBSAMPLE_CLASSES and DATASET.SPLIT_FILE.",
        )


def check_listing(dataset: Dataset, listing: Listing, place: Path) -> None:
    if not listing.entries:
        require(place.is_dir(), f"{place} lists no images.")
        packed = examples([str(archive) for archive in archives_in(place)])
        folders = examples(list(dataset.classes)) or "one for each class"
        hint = f"Unpack {packed} there." if packed else f"It needs these folders: {folders}."
        raise DomainClipError(f"{place} has no labelled images. {hint}")
    require(len(listing.classes) > 1, f"{place} has one class, {', '.join(listing.classes)}; two are needed.")
    unknown = sorted({*dataset.episode_val, *dataset.episode_test} - set(listing.classes))
    require(not unknown, f"{type(dataset).__name__} names unknown classes for episodes: {examples(unknown)}.")
    if dataset.size not in (0, len(listing.entries)):
        logger.warning(
            "%s has %d images, but a complete copy has %d: results will not compare with published ones.",
            place,
            len(listing.entries),
            dataset.size,
        )


def check_parts(
    cfg: CfgNode,
    listing: Listing,
    kept: range,
    parts: Mapping[str, list[Item]],
    needed: Sequence[str],
    broken: Sequence[str],
) -> None:
    """Report the classes that lack images, together with the `broken` and the unreadable training images."""
    filled = {entry.label for entry in listing.entries}
    present = {name: {item.label for item in part} for name, part in parts.items()}
    is_given = any(entry.part for entry in listing.entries)
    problems = []
    for number, label in enumerate(listing.classes):
        place = listing.places.get(label)
        lacking = [name for name in needed if number in kept and number not in present[name]]
        if label not in filled:
            cause = f"is empty: {place} has no images" if place else f"is missing from {listing.root}"
        elif lacking and is_given:
            cause = f"has no {lacking[0]} images in {place or listing.root}"
        elif lacking:
            cause = (
                f"is too small: {place or listing.root} leaves no image for {lacking[0]}. Add images or "
                "change DATASET.SPLIT; identical files, and images of one group, count as one"
            )
        else:
            if number in kept and present["test"] and number not in present["test"] and not cfg.EPISODES.WAYS:
                logger.warning("Class %r has no test images.", label)
            continue
        problems.append(f"Class {label!r} {cause}.")
    if problems or broken:
        # Otherwise ImageReader.fit, which decodes the training images anyway, is the one to report them.
        reader = ImageReader.from_dict({}, cfg)
        problems += reader.problems(
            [*broken, *(item.path for item in parts["train"] if item.path not in listing.in_memory)]
        )
        report(problems or [f"Cannot read {path} reliably. Try again." for path in broken])
