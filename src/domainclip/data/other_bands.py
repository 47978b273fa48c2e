"""The bands that an RGB picture leaves out, such as near infrared. They reach a model as statistics."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from domainclip.data.decoders.raster import USUAL_FILL_VALUES, Raster
from domainclip.errors import SettingNeeded, require

logger = logging.getLogger(__name__)

STATISTICS = "band_statistics"  # their key in a picture's `info`
_MOST_SHARE_AT_ENDS = 0.9  # a band with more of its values at 0 or at its type's maximum is a mask
_LARGEST_VALUE = 1e30  # larger ones are fill values


class BandFinder:
    """Finds the bands that the training images show, and the further ones that they all have."""

    def __init__(self) -> None:
        # For each number of bands and choice of those shown: each image's share of values at the ends, by band.
        self._layouts = defaultdict[tuple[int, tuple[int, ...]], list[NDArray[Any]]](list)

    def add(self, pixels: object) -> None:
        values, shown = (pixels.every_band, pixels.shown) if isinstance(pixels, Raster) else (None, ())
        if values is None:
            self._layouts[0, shown].append(np.empty(0))
            return
        ends = (0, np.iinfo(values.dtype).max if values.dtype.kind in "ui" else 255, 65535)
        self._layouts[values.shape[-1], shown].append((np.isin(values, ends) | np.isnan(values)).mean(axis=(0, 1)))

    @property
    def shown(self) -> tuple[int, ...]:
        """Empty unless all images agree."""
        choices = {shown for _, shown in self._layouts}
        return choices.pop() if len(choices) == 1 else ()

    def others(self) -> tuple[tuple[int, ...], int]:
        """The bands, counted from 1, and the number of bands in a file."""
        found = []
        for (count, shown), shares in self._layouts.items():
            are_masks = np.mean(shares, axis=0) > _MOST_SHARE_AT_ENDS
            found.append((tuple(n for n in range(1, count + 1) if n not in shown and not are_masks[n - 1]), count))
        if not any(others for others, _ in found):
            return (), 0
        if len(found) > 1:
            logger.warning("The training images differ in their bands, so only those that are shown as RGB are used.")
            return (), 0
        logger.info("INPUT.OTHER_BANDS, whose statistics join the picture: %s", ", ".join(map(str, found[0][0])))
        return found[0]


def require_bands(pixels: object, others: Sequence[int], count: int, name: str) -> None:
    """Check that an image has these bands, and `count` bands in all if that is above 0."""
    every, shown = (pixels.every_band, pixels.shown) if isinstance(pixels, Raster) else (None, ())
    uses = f"the model also uses the band(s) {', '.join(map(str, others))}"
    remedy = "or fit a model with TRAINER.BLEND.BAND_WEIGHT 0, which uses only the picture"
    require(
        every is not None, f"Cannot read {name}: {uses}, and this is an ordinary picture. Give all bands, {remedy}."
    )
    assert every is not None
    require(
        max(others) <= every.shape[-1] and (not count or (count == every.shape[-1] and not set(others) & set(shown))),
        f"Cannot read {name}: {uses}{f' of {count}' if count else ''}, and this has {every.shape[-1]} bands, with "
        f"{', '.join(map(str, shown))} as the picture. Give their numbers here in INPUT.OTHER_BANDS, {remedy}.",
        SettingNeeded,
    )
    assert isinstance(pixels, Raster)
    empty = ", ".join(map(str, empty_bands(pixels, others)))
    require(not empty, f"Cannot read {name}: {uses}, and it has no data in band {empty}.")


def empty_bands(pixels: Raster, others: Sequence[int]) -> list[int]:
    """Those of the `others` that have no data anywhere in the image."""
    every = pixels.every_band
    present = [] if every is None else [band for band in others if band <= every.shape[-1]]
    return [band for band in present if every is not None and not _has_data(every[..., band - 1]).any()]


def _has_data(values: NDArray[Any]) -> NDArray[np.bool_]:
    return (np.abs(values, dtype=np.float32) < _LARGEST_VALUE) & ~np.isin(values, USUAL_FILL_VALUES)


def band_statistics(
    pixels: Raster, others: Sequence[int], scaled: Callable[[NDArray[Any]], NDArray[Any]]
) -> NDArray[np.float32]:
    """The means and then the standard deviations of the shown and the other bands, over the pixels that have data."""
    assert pixels.every_band is not None
    shown = pixels.shown * (3 // len(pixels.shown))
    values = pixels.every_band[..., np.subtract([*shown, *others], 1)].astype(np.float32)
    has_data = _has_data(values) & pixels.valid[..., None]
    values, counts = scaled(np.where(has_data, values, 0)).astype(float), has_data.sum(axis=(0, 1)).clip(min=1)
    means = values.sum(axis=(0, 1), where=has_data) / counts
    variances = np.square(values - means).sum(axis=(0, 1), where=has_data) / counts
    return np.concatenate([means, np.sqrt(variances)], dtype=np.float32)
