"""Noticing images whose values are on another scale than the model's, and so reach it as a blank picture.

One such image may be night or cloud. Many of them are a mistake, so the verdict depends on the images around it.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from domainclip.data.decoders.raster import Raster
from domainclip.data.decoding import Source, decode
from domainclip.data.images import ImageReader
from domainclip.data.listing import spread_sample
from domainclip.errors import SettingNeeded

MOST_SAMPLED = 200
_ALMOST_ALL, _MOSTLY = 0.999, 0.9
_SIMILAR_FACTOR = 3


class Outlier(NamedTuple):
    """An image that lies almost wholly outside the value range."""

    magnitude: float  # of its largest values
    error: SettingNeeded

    def is_like_any(self, magnitudes: Collection[float]) -> bool:
        return any(other / _SIMILAR_FACTOR <= self.magnitude <= other * _SIMILAR_FACTOR for other in magnitudes)


def find_outlier(reader: ImageReader, picture: Image.Image, source: Source | Raster, name: str) -> Outlier | None:
    """Check the `picture` that `reader` made of `source`. Only a suspicious one is decoded again."""
    if not reader.value_range:
        return None
    counts = np.reshape(picture.histogram(), (-1, 256)).sum(axis=0)
    is_black = counts[:2].sum() >= _ALMOST_ALL * counts.sum()
    # The share of white leaves out the black pixels, because a scan's background is black on any scale.
    is_white = counts[255] >= _MOSTLY * counts[2:].sum()
    is_flat = np.convolve(counts, np.ones(3)).max() >= _ALMOST_ALL * counts.sum()
    if not (is_black or is_white or is_flat):
        return None
    raster = source if isinstance(source, Raster) else decode(source, reader.bands, reader.revision)
    if not (isinstance(raster, Raster) and reader.uses_range(raster)):
        return None
    values, (black, white) = raster.values[np.isfinite(raster.values)].astype(np.float64), reader.value_range
    magnitude = float(np.quantile(np.abs(values), _ALMOST_ALL)) if values.size else 0
    # Tiny values come out flat grey in a range that spans zero, as that of CT does. All zeros fit every scale.
    if not magnitude or not (is_black or is_white or magnitude < (white - black) / 100):
        return None
    message = (
        f"Cannot classify {name}: its values run from {values.min():g} to {values.max():g}, but the model shows "
        f"{black:g} to {white:g} as black to white. Give the range of these images in INPUT.VALUE_RANGE."
    )
    return Outlier(magnitude, SettingNeeded(message))


def sample_outliers(reader: ImageReader, sources: Sequence[Source]) -> list[Outlier | None]:
    """The verdicts on an evenly spread sample. Nothing is read if the reader has no range."""
    sample = spread_sample(sources, MOST_SAMPLED) if reader.value_range else ()
    return [find_outlier(reader, reader(own), own, own if isinstance(own, str) else "an image") for own in sample]


def usual_magnitudes(verdicts: Sequence[Outlier | None]) -> list[float]:
    """The magnitudes of those training outliers that are common enough to be a class, such as cloud or calm sea."""
    outliers, least = [outlier for outlier in verdicts if outlier], max(2, len(verdicts) / 20)
    common = (one for one in outliers if sum(other.is_like_any([one.magnitude]) for other in outliers) >= least)
    return sorted({float(f"{outlier.magnitude:.2g}") for outlier in common})


def require_some_inside(verdicts: Sequence[Outlier | None], usual: Collection[float] = ()) -> None:
    """Refuse a whole scene or test set if most of it is outside the range. No part of it can be left out instead."""
    outliers = [outlier for outlier in verdicts if outlier]
    strange = [outlier for outlier in outliers if not outlier.is_like_any(usual)]
    if strange and len(outliers) >= _MOSTLY * len(verdicts) and 2 * len(strange) >= len(outliers):
        raise strange[0].error
