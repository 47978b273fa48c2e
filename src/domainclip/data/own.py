"""Data whose classes nobody declared: a folder of class folders, or a CSV file."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from domainclip.data.listing import PART_SPELLINGS, Entry, Listing, examples, image_folders, warn_unused
from domainclip.data.names import name_key, readable
from domainclip.data.table import read_table
from domainclip.errors import require

logger = logging.getLogger(__name__)


def read_own_data(path: Path) -> Listing:
    if path.is_dir():
        return listing_of(path, *_read_folders(path))
    return listing_of(path.parent, read_table(path), {}, str(path))


def _read_folders(root: Path) -> tuple[list[Entry], dict[str, str]]:
    """The images, and the folder of each class."""
    images = image_folders(root)
    children = defaultdict(list)
    for folder in images:
        children[folder.parent].append(folder)

    top = root
    while len(children[top]) == 1 and children[children[top][0]]:  # as archives wrap their content
        top = children[top][0]
    # "train" is also a fine name for a class, so one folder of that name among others is no part.
    named = [folder for folder in children[top] if folder.name.lower() in PART_SPELLINGS]
    parts = [folder for folder in named if children[folder]]
    if len(parts) < 2 and named != children[top]:
        parts = []

    def take(folder: Path) -> list[str]:
        """The images from `folder` down that have not been taken yet."""
        return images.pop(folder, []) + [path for child in children[folder] for path in take(child)]

    # Several folders within a class are likely patients or scenes; it is safe to keep each whole.
    has_groups = any(len(children[folder]) > 1 for parent in parts or [top] for folder in children[parent])
    entries, places = [], {}
    for parent in parts or [top]:
        part = PART_SPELLINGS[parent.name.lower()] if len(parts) > 1 else ""
        for folder in children[parent]:
            places[label := folder.name] = str(folder)
            for inner in children[folder] if has_groups else ():
                inner_part = "" if part else PART_SPELLINGS.get(inner.name.lower(), "")
                group = "" if inner_part else inner.name
                entries += [Entry(path, label, part or inner_part, group) for path in take(inner)]
            entries += [Entry(path, label, part) for path in take(folder)]
    if any(entry.part for entry in entries):
        loose = [entry.path for entry in entries if not entry.part]
        require(not loose, f"{root} has train, val or test folders, but these are in none: {examples(loose)}.")
    if any(entry.group for entry in entries):
        logger.info("Each folder within a class is kept whole in one part (DATASET.SPLIT_BY file mixes them).")
    warn_unused([path for paths in images.values() for path in paths], "they are in no class folder")
    return entries, places


def listing_of(root: Path, entries: list[Entry], places: Mapping[str, str], source: str = "") -> Listing:
    """Sort the classes as CoOp does, and take `Forest` and `forest` for one."""
    spellings = defaultdict(list)
    for label in sorted({*places, *(entry.label for entry in entries)}):
        spellings[name_key(label)].append(label)
    labels = {name: names[0] for names in spellings.values() for name in names}
    if mixed := [" = ".join(names) for names in spellings.values() if len(names) > 1]:
        logger.warning("Taken as one class: %s", examples(mixed))
        entries = [entry._replace(label=labels[entry.label]) for entry in entries]
    classes = {label: readable(label) for label in labels.values()}
    return Listing(root, classes, entries, {label: places.get(label, source) for label in classes})
