"""What is wrong with the settings or the data, said before training starts."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from yacs.config import CfgNode

from domainclip.data.archives import archives_in
from domainclip.data.dataset import Dataset
from domainclip.data.images import ImageReader
from domainclip.data.listing import PARTS, Listing, examples, first_unsupported, report, walk
from domainclip.data.partition import Item
from domainclip.errors import DomainClipError, require

logger = logging.getLogger(__name__)


def check_settings(cfg: CfgNode, dataset: Dataset, listing: Listing | None) -> None:
    settings, name = cfg.DATASET, type(dataset).__name__
    require(
        not dataset.table_options or not (listing or dataset.classes or settings.SPLIT_FILE),
        "DATASET.IMAGES and the DATASET.*_COLUMN settings describe a table, but these labels come from no table.",
    )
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
        folders = examples(list(dataset.classes))
        needs = f"It needs these folders: {folders}." if folders else "It needs a folder for each class, or a table."
        hint = f"Unpack {packed} there." if packed else needs
        raise DomainClipError(_unsupported_in(place) or f"{place} has no labelled images. {hint}")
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


def check_reading(settings: CfgNode, listing: Listing) -> None:
    """Refuse folders that can be read in two ways, unless the run does not split by the groups in them."""
    if listing.doubt:
        require(settings.SPLIT_BY == "file" or settings.TEST_ON_ALL, listing.doubt)
        logger.warning("The outer folders are taken for the classes. %s", listing.doubt.partition("\n")[0])


def check_parts(
    cfg: CfgNode,
    listing: Listing,
    kept: range,
    parts: Mapping[str, list[Item]],
    needed: Sequence[str],
    broken: Sequence[str],
) -> None:
    """Report the `broken` files, the classes that lack images, and with them the unreadable training images."""
    missing = [path for path in broken if not Path(path).exists()]
    problems = [f"{len(missing):,} image file(s) cannot be found: {examples(missing)}."] if missing else []
    problems += _lacking_classes(listing, kept, parts, needed, set(broken))
    if problems or broken:
        # Otherwise ImageReader.fit, which decodes the training images anyway, is the one to report them.
        training = (item.path for item in parts["train"] if item.path not in listing.in_memory)
        problems += ImageReader.from_dict({}, cfg).problems([*sorted({*broken} - {*missing}), *training])
        report(problems or [f"Cannot read {examples(broken)} reliably. Try again."])
    tested = {item.label for item in parts["test"]}
    untested = [label for number, label in enumerate(listing.classes) if number in kept and number not in tested]
    if tested and untested and not cfg.EPISODES.WAYS:
        logger.warning("These classes have no test images: %s", examples(untested, most=10))


def _lacking_classes(
    listing: Listing, kept: range, parts: Mapping[str, list[Item]], needed: Sequence[str], broken: set[str]
) -> list[str]:
    """One message for each cause. A class with broken files is not named, as they may be all that it lacks."""
    filled = {entry.label for entry in listing.entries}
    damaged = {entry.label for entry in listing.entries if entry.path in broken} if broken else set()
    present = {name: {item.label for item in part} for name, part in parts.items()}
    causes = defaultdict(list)
    for number, label in enumerate(listing.classes):
        lacking = [name for name in needed if number in kept and number not in present[name]]
        if label not in filled or (lacking and label not in damaged):
            causes[lacking[0] if label in filled else ""].append(label)

    def explain(label: str, part: str) -> str:
        place = listing.places.get(label)
        if not part and place:
            return f"is empty: {place} has no images. {_unsupported_in(Path(place))}".strip()
        if not part:
            return f"is missing from {listing.root}."
        if any(entry.part for entry in listing.entries):
            return f"has no {part} images in {place or listing.root}."
        return (
            f"is too small: {place or listing.root} leaves no image for {part}. Add images or change DATASET.SPLIT. "
            "Identical files, and the images of one patient or scene, count as one."
        )

    return [
        f"Class {first!r} {explain(first, part)}" + (f" The same holds for {examples(rest, most=10)}." if rest else "")
        for part, (first, *rest) in causes.items()
    ]


def _unsupported_in(folder: Path) -> str:
    return first_unsupported(str(below / name) for below, names in walk(folder) for name in names)
