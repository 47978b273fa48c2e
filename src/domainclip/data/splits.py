"""From the config to the images that a run trains, validates and tests on."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from yacs.config import CfgNode

from domainclip.data.dataset import Dataset
from domainclip.data.digests import content_digests
from domainclip.data.download import provide
from domainclip.data.listing import Listing
from domainclip.data.names import prompt_names
from domainclip.data.partition import Item, deal, draw, related
from domainclip.errors import require, require_choice
from domainclip.registry import DATASETS

logger = logging.getLogger(__name__)

MOST_VAL_SHOTS = 4


class Sample(NamedTuple):
    path: str
    label: int


@dataclass(frozen=True)
class Split:
    classes: tuple[str, ...]  # as they read in prompts
    labels: tuple[str, ...]  # as the folders or the CSV file have them
    train: Sequence[Sample]
    val: Sequence[Sample]
    test: Sequence[Sample]
    fingerprint: str  # of the contents, parts and labels of the images
    root: Path


def load_split(cfg: CfgNode) -> Split:
    """The images that `cfg` asks for, downloaded if need be."""
    settings = cfg.DATASET
    dataset = DATASETS.get(settings.NAME)()
    require_choice("DATASET.SUBSAMPLE_CLASSES", settings.SUBSAMPLE_CLASSES, ("all", "base", "new"))
    listing = dataset.scan(provide(Path(settings.ROOT), type(dataset).__name__, dataset.create))
    index = {label: number for number, label in enumerate(listing.classes)}
    digests = content_digests(listing.root, [entry.path for entry in listing.entries])
    items = [Item(index[e.label], d, e.path, e.group) for e, d in zip(listing.entries, digests, strict=True)]
    everything = range(len(index))
    if cfg.EPISODES.WAYS > 0:
        return _assemble(cfg, listing, _by_class(dataset, listing, items), everything)
    train, val, test = deal(related(items), settings.SPLIT, settings.SPLIT_SEED)
    if settings.NUM_SHOTS > 0:
        train = draw(train, settings.NUM_SHOTS, cfg.SEED)
        if not settings.FULL_VAL:
            val = draw(val, min(settings.NUM_SHOTS, MOST_VAL_SHOTS), cfg.SEED)
    half = math.ceil(len(index) / 2)
    kept = {"all": everything, "base": everything[:half], "new": everything[half:]}
    return _assemble(cfg, listing, [train, val, test], kept[settings.SUBSAMPLE_CLASSES])


def _by_class(dataset: Dataset, listing: Listing, items: list[Item]) -> list[list[Item]]:
    require(dataset.episode_test, f"{type(dataset).__name__} declares no classes for episodes.")
    homes = [2 if c in dataset.episode_test else int(c in dataset.episode_val) for c in listing.classes]
    return [[item for item in items if homes[item.label] == part] for part in range(3)]


def _assemble(cfg: CfgNode, listing: Listing, parts: list[list[Item]], kept: range) -> Split:
    """Keep the classes in `kept`, numbered from 0."""
    names = prompt_names(listing.classes, cfg.DATASET.CLASS_NAMES)
    labels = tuple(names)[kept.start : kept.stop]
    fingerprint = sha256(ascii(labels).encode())
    samples = []
    for part in parts:
        items = sorted(item for item in part if item.label in kept)
        fingerprint.update("".join([f"{item.label} {item.digest}," for item in items] + ["\n"]).encode())
        samples.append([Sample(item.path, item.label - kept.start) for item in items])
    train, val, test = samples
    classes = tuple(names[label] for label in labels)
    return Split(classes, labels, train, val, test, fingerprint.hexdigest()[:16], listing.root)
