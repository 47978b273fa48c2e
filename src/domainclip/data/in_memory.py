"""Labelled images that a Python program hands over: paths, PIL images or arrays."""

from collections.abc import Iterable
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from domainclip.data.decoding import SceneWindow, Source
from domainclip.data.digests import DIGEST_LENGTH
from domainclip.data.listing import Entry, Listing
from domainclip.data.own import listing_of
from domainclip.errors import require


def list_images(images: Iterable[Any], labels: Iterable[Any], groups: Iterable[Any] | None = None) -> Listing:
    """A listing in which an image that is no file goes by a name such as `images[3]`."""
    require(
        isinstance(images, Iterable) and not isinstance(images, str | bytes),
        "With labels, give a list or an array of images. A folder or a table has labels of its own.",
    )
    sources = [as_source(image) for image in images]
    require(sources, "No images are given.")
    label_texts = _texts(labels, "labels", len(sources))
    group_texts = [""] * len(sources) if groups is None else _texts(groups, "groups", len(sources))
    entries, in_memory = [], {}
    for number, (source, label, group) in enumerate(zip(sources, label_texts, group_texts, strict=True)):
        if isinstance(source, str | PathLike):
            name = str(Path(source).expanduser().absolute())
        else:
            in_memory[name := f"images[{number}]"] = source
        entries.append(Entry(name, label, group=group))
    listing = listing_of(Path.cwd(), entries, {}, "the list of images")
    listing.in_memory.update(in_memory)
    return listing


def as_source(image: Any) -> Source:
    """One image as the reader takes it. A tensor, for example, becomes an array."""
    if isinstance(image, str | PathLike | Image.Image):
        return image
    require(
        hasattr(image, "__array__"),
        f"An image is given as {type(image).__name__}, but must be a path, a PIL image or an array.",
    )
    array = np.asarray(image)
    require(array.ndim in (2, 3), f"An image has the shape {array.shape}, but must be height x width (x bands).")
    return array


def digest_of(image: Any) -> str:
    """A digest of everything that decides how a PIL image or an array is read."""
    if isinstance(image, SceneWindow):
        return image.digest
    if isinstance(image, Image.Image):
        form: object = image.mode, image.size, image.getpalette(), sorted(image.getexif().items())
    else:
        form = image.dtype.str, image.shape
    return sha256(repr(form).encode() + image.tobytes()).hexdigest()[:DIGEST_LENGTH]


def _texts(values: Iterable[Any], what: str, count: int) -> list[str]:
    require(isinstance(values, Iterable) and not isinstance(values, str), f"The {what} must be a list or an array.")
    texts = []
    for number, value in enumerate(values):
        array = np.asarray(value)
        require(array.size == 1, f"{what}[{number}] holds {array.size} values, but each image takes exactly one.")
        scalar = array.item()
        text = str(int(scalar) if isinstance(scalar, float) and scalar.is_integer() else scalar).strip()
        is_given = isinstance(scalar, str | int | float) and scalar == scalar and text  # NaN differs from itself
        require(is_given, f"{what}[{number}] is {value!r}, but must be a name or a number.")
        texts.append(text)
    require(len(texts) == count, f"There are {count:,} images, but {len(texts):,} {what}.")
    return texts
