"""Reading a CoOp-style split file: {"train": [[path, label, class name], ...], "val": ..., "test": ...}."""

import json
import os
from collections import defaultdict
from pathlib import Path

from domainclip.data.listing import PARTS, Entry, Listing, image_folders, report, warn_unused
from domainclip.errors import DomainClipError, require


def read_coop_split(file: Path, root: Path) -> Listing:
    """The file gives the classes, their order and the parts. Its paths may start at any depth of `root`."""
    try:
        content = json.loads(file.read_bytes())
        rows = [
            (part, path.replace("\\", "/").removeprefix("./"), int(number), str(name))
            for part in PARTS
            for path, number, name in content[part]
        ]
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise DomainClipError(
            f"DATASET.SPLIT_FILE {file} must be JSON that lists [path, label, class name] under each of "
            f'"train", "val" and "test" ({type(error).__name__}: {error}).'
        ) from error
    numbers, names = zip(*sorted({row[2:] for row in rows}), strict=True) if rows else ((), ())
    require(
        len(set(numbers)) == len(set(names)) == len(names),
        f"In {file}, the labels and the class names do not match one to one.",
    )

    images = [path for paths in image_folders(root).values() for path in paths]
    by_ending = defaultdict(list)
    for depth in {path.count("/") + 1 for _, path, _, _ in rows}:
        for image in images:
            by_ending["/".join(image.split(os.sep)[-depth:]).casefold()].append(image)  # noqa: PTH206
    entries, problems = [], []
    for part, path, _, name in rows:
        matches = by_ending[path.casefold()]
        if len(matches) == 1:
            entries.append(Entry(matches[0], name, part))
        else:
            problems.append(f"{file} lists {path}, which matches {len(matches)} images in {root}.")
    report(problems)
    warn_unused(sorted(set(images) - {entry.path for entry in entries}), f"{file} does not list them")
    classes = {name: name.replace("_", " ") for name in names}
    return Listing(root, classes, entries, dict.fromkeys(names, str(file)))
