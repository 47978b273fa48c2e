"""Noticing images whose values are on another scale than the model's, and so reach it all black or all white.

One such image may be night or cloud. Many of them are a mistake, so the verdict depends on the images around it.
"""

from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from PIL import Image

from domainclip.data.decoding import Source, decode
from domainclip.data.images import ImageReader
from domainclip.data.raster import Raster
from domainclip.errors import SettingNeeded

MOST_SAMPLED = 200
_LEAST_VISIBLE_SHARE, _MOST_WHITE_SHARE = 0.001, 0.9
_MOST_SHARE_IN_A_SET = 0.9


class Side(StrEnum):
    BELOW = "below"
    ABOVE = "above"


class Outlier(NamedTuple):
    side: Side
    error: SettingNeeded


def find_outlier(reader: ImageReader, picture: Image.Image, source: Source | Raster, name: str) -> Outlier | None:
    """If `picture`, which `reader` made of `source`, lies almost wholly outside the value range, say how."""
    if not reader.value_range:
        return None
    counts = np.reshape(picture.histogram(), (-1, 256)).sum(axis=0)
    # The share of white leaves out the black pixels, because a scan's background is black on any scale.
    visible = counts[2:].sum()
    if visible > _LEAST_VISIBLE_SHARE * counts.sum() and counts[255] < _MOST_WHITE_SHARE * visible:
        return None
    raster = source if isinstance(source, Raster) else decode(source, reader.bands, reader.revision)
    if not (isinstance(raster, Raster) and reader.uses_range(raster)):
        return None
    values, (black, white) = raster.values[np.isfinite(raster.values)], reader.value_range
    if not values.any():  # a blank image is the same on every scale
        return None
    side = Side.ABOVE if np.percentile(values, 99.9) > (black + white) / 2 else Side.BELOW
    message = (
        f"Cannot classify {name}: its values run from {values.min():g} to {values.max():g}, but the model shows "
        f"{black:g} to {white:g} as black to white. Give the range of these images in INPUT.VALUE_RANGE."
    )
    return Outlier(side, SettingNeeded(message))


def sample_outliers(reader: ImageReader, sources: Sequence[Source]) -> list[Outlier | None]:
    """The verdicts on an evenly spread sample. Nothing is read if the reader has no range."""
    sample = sources[:: 1 + len(sources) // MOST_SAMPLED] if reader.value_range else ()
    return [find_outlier(reader, reader(own), own, own if isinstance(own, str) else "an image") for own in sample]


def usual_sides(verdicts: Sequence[Outlier | None]) -> list[str]:
    """The sides on which so many training images lie that they are a class, such as cloud, and no mistake."""
    sides = [outlier.side for outlier in verdicts if outlier]
    return [side.value for side in Side if sides.count(side) >= max(2, len(verdicts) / 20)]


def require_some_inside(verdicts: Sequence[Outlier | None], usual: Collection[str] = ()) -> None:
    """Refuse a test set or a scene of which nearly every image is outside the range."""
    outliers = [outlier for outlier in verdicts if outlier and outlier.side not in usual]
    if outliers and len(outliers) >= _MOST_SHARE_IN_A_SET * len(verdicts):
        raise outliers[0].error
