"""From the config to the images that a run trains, validates and tests on."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from yacs.config import CfgNode

from domainclip.data.checks import check_listing, check_parts, check_reading, check_settings
from domainclip.data.coop_split import read_coop_split
from domainclip.data.dataset import Dataset
from domainclip.data.decoding import Source
from domainclip.data.digests import DIGEST_LENGTH, content_digests
from domainclip.data.in_memory import digest_of
from domainclip.data.labels.columns import TableOptions
from domainclip.data.labels.patients import dicom_patients
from domainclip.data.listing import PARTS, Listing, examples, warn_unused
from domainclip.data.names import group_key, name_key, prompt_names
from domainclip.data.overview import log_overview
from domainclip.data.own import absolute
from domainclip.data.partition import Item, deal, draw, related, unrelated
from domainclip.errors import require
from domainclip.registry import DATASETS

logger = logging.getLogger(__name__)

Parts = list[list[Item]]
"""The items of train, val and test."""


class Sample(NamedTuple):
    path: str
    label: int


@dataclass(frozen=True)
class Split:
    classes: tuple[str, ...]  # as they read in prompts
    labels: tuple[str, ...]  # as the folders or the table have them
    train: Sequence[Sample]
    val: Sequence[Sample]
    test: Sequence[Sample]
    fingerprint: str  # of the contents, parts and labels of the images
    root: Path
    digests: Mapping[str, str]  # of each image's content, by its path
    # The patients, lesions or scenes of each image, by its path. A name is the same in any table or folder.
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)
    fingerprint_before_shots: str = ""  # the same for every seed and number of shots
    in_memory: Mapping[str, Source] = field(default_factory=dict, compare=False)
    unlabelled: Sequence[Sample] = ()
    parts_are_given: bool = False  # whether the data came with its own validation or test part
    label_column: str = ""  # as in `Listing`

    def source(self, sample: Sample) -> Source:
        """What the reader takes: the sample's path, or the image itself if it is no file."""
        return self.in_memory.get(sample.path, sample.path)

    def part(self, name: str) -> Sequence[Sample]:
        return self.val if name == "val" else self.test


def is_present(cfg: CfgNode) -> bool:
    """Whether `load_split` would find the images on this machine, with nothing to download."""
    if cfg.DATASET.PATH:
        return Path(cfg.DATASET.PATH).expanduser().exists()
    return any(DATASETS.get(cfg.DATASET.NAME)().folder_in(Path(cfg.DATASET.ROOT)).glob("*"))


def load_split(cfg: CfgNode, listing: Listing | None = None) -> Split:
    """Split the images of `listing` or, without one, those that `cfg` names, which are downloaded if need be."""
    settings = cfg.DATASET
    dataset = DATASETS.get(settings.NAME)()
    dataset.table_options = TableOptions.of(settings)
    check_settings(cfg, dataset, listing)
    if listing is None:
        listing = _list(dataset, settings)
    else:
        check_listing(dataset, listing, Path("the list of images"))
    names = prompt_names(listing.classes, settings.CLASS_NAMES)
    items, broken = _identify(dataset, listing, is_trained_on=not settings.TEST_ON_ALL)
    labels = range(len(names))
    half = math.ceil(len(labels) / 2)
    kept = {"all": labels, "base": labels[:half], "new": labels[half:]}[settings.SUBSAMPLE_CLASSES]

    needed: list[str] = []
    if cfg.EPISODES.WAYS > 0:
        homes = [2 if label in dataset.episode_test else int(label in dataset.episode_val) for label in names]
        parts = [[item for item in items if homes[item.label] == part] for part in range(len(PARTS))]
    elif settings.TEST_ON_ALL:
        parts = [[], [], items]
    else:
        parts, needed = _divide(items if settings.SPLIT_BY == "group" else unrelated(items), settings)
    before_shots = [sorted(item for item in part if item.label in kept) for part in parts]
    parts = before_shots
    if not (cfg.EPISODES.WAYS or settings.TEST_ON_ALL):
        parts = [sorted(part) for part in _draw_shots(before_shots, cfg)]
    check_parts(cfg, listing, kept, dict(zip(PARTS, parts, strict=True)), needed, broken)
    log_overview(
        names, items, parts, keeps_groups=settings.SPLIT_BY == "group", may_be_classes=not listing.label_column
    )

    chosen = tuple(names)[kept.start : kept.stop]
    train, val, test = ([Sample(item.path, item.label - kept.start) for item in part] for part in parts)
    classes = tuple(names[label] for label in chosen)
    digests = {item.path: item.digest[:DIGEST_LENGTH] for part in parts for item in part}
    return Split(
        classes,
        chosen,
        train,
        val,
        test,
        fingerprint_of(chosen, parts),
        listing.root,
        digests,
        groups={item.path: item.groups for part in parts for item in part if item.groups},
        fingerprint_before_shots=fingerprint_of(chosen, before_shots),
        in_memory=listing.in_memory,
        label_column=listing.label_column,
        parts_are_given=any(item.part in PARTS[1:] for item in items),
    )


def split_to_evaluate(listing: Listing, labels: Sequence[str], classes: Sequence[str]) -> Split:
    """A split with only a test part, for a model of these classes. Data that has a test part gives that alone."""
    numbers = {name_key(label): number for number, label in enumerate(labels)}
    entries = [entry for entry in listing.entries if entry.part == "test"] or listing.entries
    require(entries, f"{listing.root} has no labelled images. It needs a folder for each class, or a table.")
    unknown = sorted({entry.label for entry in entries if name_key(entry.label) not in numbers})
    require(
        not unknown,
        f"The images in {listing.root} have labels that the model lacks: {examples(unknown, most=10)}. Its classes "
        f"are: {examples(labels, most=30)}. Rename those labels, or load the model with other classes (--classes).",
    )
    items, broken = _identify(Dataset(), replace(listing, entries=entries), is_trained_on=False)
    require(not broken, f"{len(broken):,} image file(s) are missing or empty: {examples(broken)}.")
    own = [numbers.get(name_key(label), -1) for label in listing.classes]
    items = sorted(item._replace(label=own[item.label]) for item in items)
    return Split(
        tuple(classes),
        tuple(labels),
        (),
        (),
        [Sample(item.path, item.label) for item in items],
        fingerprint_of(tuple(labels), [[], [], items]),
        listing.root,
        {item.path: item.digest[:DIGEST_LENGTH] for item in items},
        groups={item.path: item.groups for item in items if item.groups},
        in_memory=listing.in_memory,
    )


def _list(dataset: Dataset, settings: CfgNode) -> Listing:
    if settings.PATH:
        place = absolute(settings.PATH)
        require(place.exists(), f"DATASET.PATH is {place}, which does not exist.")
        is_table = not (dataset.classes or settings.SPLIT_FILE)
        require(place.is_dir() or is_table, f"DATASET.PATH is {place}, but must be a folder here.")
    else:
        place = dataset.provide(Path(settings.ROOT))
    if settings.SPLIT_FILE:
        return read_coop_split(Path(settings.SPLIT_FILE).expanduser(), place)
    listing = dataset.scan(place)
    check_listing(dataset, listing, place)
    check_reading(settings, listing)
    return listing


def _identify(dataset: Dataset, listing: Listing, is_trained_on: bool) -> tuple[list[Item], list[str]]:
    """The images with their digests and groups, and the paths of those that are missing or empty."""
    numbers = {label: number for number, label in enumerate(listing.classes)}
    files = [entry.path for entry in listing.entries if entry.path not in listing.in_memory]
    digests = dict(zip(files, content_digests(listing.root, files), strict=True))
    patients = dicom_patients(listing.root, digests, may_be_one=not is_trained_on)
    digests |= {name: digest_of(image) for name, image in listing.in_memory.items()}

    @cache
    def keys(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(group_key, names)))

    items = []
    for entry in listing.entries:
        declared = dataset.group(path := entry.path)
        groups = ((declared,) if declared else entry.groups) + patients.get(path, ())
        items.append(Item(numbers[entry.label], digests[path], path, keys(groups), entry.part))
    owners = {item.digest: item.label for item in items}
    if torn := [item.path for item in items if item.digest and owners[item.digest] != item.label]:
        logger.warning("These images are also in another class, byte for byte: %s", examples(torn))
    return [item for item in items if item.digest], [item.path for item in items if not item.digest]


def _divide(items: list[Item], settings: CfgNode) -> tuple[Parts, list[str]]:
    """Train, val and test, and the names of the parts that no class may be missing from."""
    families = related(items)
    given = {item.part for item in items}
    if given <= {"", "train"}:
        needed = [part for part, share in zip(PARTS, settings.SPLIT, strict=True) if share and part != "val"]
        train, val, test = deal(families, settings.SPLIT, settings.SPLIT_SEED, settings.LEAST_TRAIN_IMAGES)
        if settings.MOST_TEST_IMAGES:
            test = draw(test, settings.MOST_TEST_IMAGES, settings.SPLIT_SEED)
        return [train, val, test], needed[:1] if settings.LEAST_TRAIN_IMAGES else needed

    parts: Parts = [[], [], []]
    leaks = []
    for family in families:
        last = max(PARTS.index(item.part) for item in family)
        parts[last] += [item for item in family if item.part == PARTS[last]]
        leaks += [item.path for item in family if item.part != PARTS[last]]
    warn_unused(leaks, "the same file or group is held out for evaluation (DATASET.SPLIT_BY file keeps them)")
    if "test" not in given:
        logger.info("There is no test part, so the validation images are the test images.")
        parts = [parts[0], [], parts[1]]
    return parts, ["train"] if "train" in given else []


def _draw_shots(parts: Parts, cfg: CfgNode) -> Parts:
    train, val, test = parts
    if (shots := cfg.DATASET.NUM_SHOTS) > 0:
        train = draw(train, shots, cfg.SEED)
        if (fewest := min(Counter(item.label for item in train).values(), default=shots)) < shots:
            logger.info("%d shots are asked for, but the smallest class has only %d training images.", shots, fewest)
        if not cfg.DATASET.FULL_VAL:
            most = cfg.DATASET.MOST_VAL_SHOTS
            val = draw(val, shots if most < 0 else min(shots, most), cfg.SEED)
    return [train, val, test]


def fingerprint_of(labels: tuple[str, ...], parts: Parts) -> str:
    """A digest of which image contents are in which part under which label. Stored runs depend on its value."""
    lines = ("".join(f"{item.label} {item.digest}," for item in part) + "\n" for part in parts)
    return sha256((ascii(labels) + "".join(lines)).encode()).hexdigest()[:16]
