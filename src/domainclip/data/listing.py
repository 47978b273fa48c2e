"""What a data set holds before it is split, and how the files below a folder are found."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from domainclip.data.formats import is_image, unsupported_cause
from domainclip.errors import require

logger = logging.getLogger(__name__)


MOST_PROBLEMS = 200
PARTS = ("train", "val", "test")
_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}


class Entry(NamedTuple):
    path: str
    label: str
    part: str = ""  # one of PARTS, where the data comes with a split
    group: str | tuple[str, ...] = ""  # the patient, lesion or scene (or several), whose images stay in one part

    @property
    def groups(self) -> tuple[str, ...]:
        if isinstance(self.group, str):
            return (self.group,) if self.group else ()
        return self.group


@dataclass(frozen=True)
class Listing:
    root: Path
    classes: dict[str, str]  # label -> name in prompts, in label order
    entries: list[Entry]
    places: dict[str, str] = field(default_factory=dict)  # label -> its folder, for messages
    in_memory: dict[str, Any] = field(default_factory=dict)  # the images that are no files, by their `Entry.path`
    doubt: str = ""  # a message, if the folders within the classes could be the real classes
    label_column: str = ""  # of the points or polygons that the images were cut at


Images = dict[Path, list[str]]
"""The paths of the images in each folder."""


def spread_sample[Element](items: Sequence[Element], most: int) -> Sequence[Element]:
    """At most `most` items, at even steps through the sequence."""
    return items[:: 1 + len(items) // most]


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


def files_below(root: Path) -> tuple[Images, list[str]]:
    """The images in each folder from `root` down, for empty folders too, and the paths of all other files."""
    images: Images = {}
    others: list[str] = []
    for folder, names in walk(root):
        prefix = f"{folder}{os.sep}"
        images[folder] = []
        for name in names:
            (images[folder] if is_image(path := prefix + name) else others).append(path)
    return images, others


def image_folders(root: Path) -> Images:
    """The images in each folder from `root` down. The log names the other files."""
    images, others = files_below(root)
    note_left_out(others, "not images")
    return images


def subfolders(images: Images) -> dict[Path, list[Path]]:
    """The folders directly within each folder."""
    children = defaultdict(list)
    for folder in images:
        children[folder.parent].append(folder)
    return children


def first_unsupported(paths: Iterable[str]) -> str:
    """A sentence about the first of the files that is in a format such as NIfTI, or "" if there is none."""
    return next((f"Cannot read {path}: {cause}." for path in paths if (cause := unsupported_cause(path))), "")


def note_left_out(paths: Sequence[str], what: str) -> None:
    if paths:
        logger.info("Left out %s file(s) that are %s: %s", f"{len(paths):,}", what, examples(paths))


def warn_unused(paths: Sequence[str], reason: str) -> None:
    if paths:
        logger.warning("Left out %s image(s), as %s: %s", f"{len(paths):,}", reason, examples(paths))
