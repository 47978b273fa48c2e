"""From what a caller gives to `predict`, `fit` or `evaluate` to single images."""

import logging
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from domainclip.data.decoding import Source
from domainclip.data.formats import is_image, unsupported_cause
from domainclip.data.in_memory import as_source, list_images
from domainclip.data.listing import Listing, examples, walk
from domainclip.errors import require

logger = logging.getLogger(__name__)

Images = Source | Iterable[Source]
"""Files, folders, PIL images, and arrays of height x width (x bands): one, or many."""
Labelled = str | PathLike[str] | Iterable[Any]
"""A folder of class folders, a table of paths and labels, or images whose labels are given beside them."""


def listing_in_memory(
    data: Labelled, labels: Iterable[Any] | None, groups: Iterable[Any] | None, out: str | Path | None
) -> Listing | None:
    """Check these arguments of `fit` and `evaluate`, and list the images. None if `data` is a folder or a table."""
    if not isinstance(data, str | PathLike):
        require(labels is not None, "Images need labels, one for each.")
        return list_images(data, () if labels is None else labels, groups)
    path = Path(data).expanduser()
    require(labels is None and groups is None, f"{data} has its own labels and groups, so give none beside it.")
    require(path.exists(), f"There is no folder or file {path}.")
    is_inside = out is not None and Path(out).expanduser().resolve().is_relative_to(path.resolve())
    require(not is_inside, f"{out} is inside {path}, where it would be taken for a class. Choose a folder outside.")
    return None


def single_images(images: Any) -> Iterator[Source]:
    if isinstance(images, str | PathLike):
        path = Path(images).expanduser()
        if path.is_dir():
            found = _images_below(path)
            yield next(found, str(path))  # a folder without images is reported like an unreadable file
            yield from found
        else:
            yield str(path) if str(images).startswith("~") else images
    elif _is_many(images):
        for image in images:
            yield from single_images(image)
    else:
        yield as_source(images)


def _images_below(root: Path) -> Iterator[str]:
    """Images of a format that is not read are included, so that each is reported with its cause."""
    others = []
    for folder, names in walk(root):
        for path in (str(folder / name) for name in names):
            if is_image(path) or unsupported_cause(path):
                yield path
            else:
                others.append(path)
    if others:
        logger.warning("%d file(s) are passed over, as they are not images: %s", len(others), examples(others))


def _is_many(images: Any) -> bool:
    is_one_array = hasattr(images, "__array__") and np.ndim(images) in (2, 3)
    return isinstance(images, Iterable) and not isinstance(images, bytes | Image.Image) and not is_one_array
