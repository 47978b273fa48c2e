"""Finding the files that a table names, also where it gives neither their folder nor their extension."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from domainclip.data.digests import content_digests
from domainclip.data.formats import IMAGE_SUFFIXES
from domainclip.data.labels.masks import without_masks
from domainclip.data.labels.parts import parts_among
from domainclip.data.listing import Entry, examples, files_below, first_unsupported, spread_sample
from domainclip.data.names import group_key, name_key
from domainclip.errors import DomainClipError, require

_PROBES = 50
_HINT = "Give the folder of the images with --images (DATASET.IMAGES)."


def locate(entries: Sequence[Entry], folder: Path, table: Path) -> list[str]:
    """The one file of each entry, whose `path` is as the table has it."""
    matches = find_files(entries, folder)
    if missing := [entry.path for entry, found in zip(entries, matches, strict=True) if not found]:
        unsupported = first_unsupported(files_below(folder)[1]) if len(missing) == len(entries) else ""
        count = f"{len(missing):,} of the {len(entries):,} images that {table} lists"
        raise DomainClipError(unsupported or f"{count} are not in {folder} or below it: {examples(missing)}. {_HINT}")
    # Some data sets ship each image twice. Between identical files, the choice does not matter.
    rivals = [path for found in matches if len(found) > 1 for path in found]
    digests = dict(zip(rivals, content_digests(table, rivals), strict=True))
    for entry, found in zip(entries, matches, strict=True):
        if len(found) > 1 and len({digests[path] for path in found}) > 1:
            raise DomainClipError(f"{table} lists {entry.path}, which could be {examples(found)}. {_HINT}")
    unsupported = first_unsupported(found[0] for found in matches[:_PROBES])
    require(not unsupported, unsupported)
    return [found[0] for found in matches]


def find_files(entries: Sequence[Entry], folder: Path) -> list[Sequence[str]]:
    """The files that each entry can mean. `folder` is searched only if most paths are not right as they stand.

    Otherwise a file that has been deleted could be replaced by another of its name.
    """
    start = str(folder)
    paths = [os.path.normpath(os.path.join(start, entry.path)) for entry in entries]  # noqa: PTH118
    probes = spread_sample(paths, _PROBES)
    if 2 * sum(map(os.path.isfile, probes)) > len(probes):
        return [(path,) for path in paths]
    index = _Index(folder)
    are_files = map(os.path.isfile, paths)
    return [
        (path,) if is_file else index.find(entry)
        for path, is_file, entry in zip(paths, are_files, entries, strict=True)
    ]


class _Index:
    """The images below a folder, by their names with and without the extension."""

    def __init__(self, folder: Path) -> None:
        images, _ = files_below(folder)
        self.parts = parts_among({_plain(below.name) for below in images})
        self.by_name: dict[str, list[tuple[list[str], str]]] = defaultdict(list)
        self.padded: dict[str, str] = {}  # 7 -> 007, as spreadsheets drop the zeros
        for below, paths in without_masks(images).items():
            folders = [_plain(name) for name in below.relative_to(folder).parts]
            for path in paths:
                name = _plain(path.rpartition(os.sep)[2])
                stem, _, suffix = name.rpartition(".")
                if stem.startswith("0") and stem.isdigit():
                    self.padded[group_key(stem)] = stem
                for key in (name, stem) if suffix in IMAGE_SUFFIXES else (name,):
                    self.by_name[key].append((folders, path))

    def find(self, entry: Entry) -> list[str]:
        """The images that an entry can mean. Among several, those in a folder of its part or class are meant."""
        *given, name = [step for step in _plain(entry.path).split("/") if step not in ("", ".", "..")] or [""]
        name = name if name in self.by_name else self.padded.get(name, name)
        found = {path: folders for folders, path in self.by_name.get(name, ()) if _end_alike(folders, given)}
        paths = list(found)
        if len(paths) > 1 and entry.part:
            paths = [path for path in paths if entry.part in map(self.parts.get, found[path])] or paths
        if len(paths) > 1:
            paths = [path for path in paths if name_key(entry.label) in map(name_key, found[path])] or paths
        return paths


def _end_alike(first: list[str], second: list[str]) -> bool:
    """Whether one list of folders is the end of the other, as when a table was written on another machine."""
    return all(a == b for a, b in zip(reversed(first), reversed(second), strict=False))


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
