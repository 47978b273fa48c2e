"""What a data set holds before it is split, and how the files below a folder are found."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from domainclip.data.formats import is_image
from domainclip.errors import require

logger = logging.getLogger(__name__)

MOST_PROBLEMS = 200
PARTS = ("train", "val", "test")
PART_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}


class Entry(NamedTuple):
    path: str
    label: str
    part: str = ""  # one of PARTS, where the data comes with a split
    group: str = ""  # a patient or a scene, whose images stay in one part


@dataclass(frozen=True)
class Listing:
    root: Path
    classes: dict[str, str]  # label -> name in prompts, in label order
    entries: list[Entry]
    places: dict[str, str] = field(default_factory=dict)  # label -> its folder, for messages
    in_memory: dict[str, Any] = field(default_factory=dict)  # the images that are no files, by their `Entry.path`


def examples(items: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def report(problems: Sequence[str]) -> None:
    """Raise one error that lists all the problems, if there are any."""
    rest = [f"... and {len(problems) - MOST_PROBLEMS:,} more."] if len(problems) > MOST_PROBLEMS else []
    require(not problems, "\n".join([*problems[:MOST_PROBLEMS], *rest]))


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder from `root` down, with the names of its files. Hidden and system files are left out."""

    def visible(names: list[str]) -> list[str]:
        return sorted(name for name in names if name[0] != "." and name.lower() not in _SYSTEM_NAMES)

    def fail(error: OSError) -> None:
        raise error

    for name, folders, files in os.walk(root, onerror=fail, followlinks=True):
        folder = Path(name)
        if folder.is_symlink() and any(folder.samefile(parent) for parent in folder.parents):
            folders.clear()  # a link back up would list every image again
            continue
        folders[:] = visible(folders)
        yield folder, visible(files)


def image_folders(root: Path) -> dict[Path, list[str]]:
    """The paths of the images in each folder from `root` down, for empty folders too."""
    images: dict[Path, list[str]] = {}
    others: list[str] = []
    for folder, names in walk(root):
        prefix = f"{folder}{os.sep}"
        images[folder] = []
        for name in names:
            (images[folder] if is_image(path := prefix + name) else others).append(path)
    if others:
        logger.info("Passed over, as not images: %s", examples(others))
    return images


def warn_unused(paths: Sequence[str], reason: str) -> None:
    if paths:
        logger.warning("%d image(s) are not used, as %s: %s", len(paths), reason, examples(paths))
