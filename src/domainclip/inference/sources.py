"""From what a caller gives to `predict` to single images."""

import logging
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from domainclip.data.decoding import Source
from domainclip.data.formats import is_image, unsupported_cause
from domainclip.data.in_memory import as_source
from domainclip.data.listing import examples, walk

logger = logging.getLogger(__name__)

Images = Source | Iterable[Source]
"""Files, folders, PIL images, and arrays of height x width (x bands): one, or many."""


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
