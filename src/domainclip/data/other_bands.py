"""The bands that an RGB picture leaves out, such as near infrared. They reach a model as statistics."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from domainclip.data.decoders.raster import Raster
from domainclip.data.value_range import USUAL_FILL_VALUES
from domainclip.errors import SettingNeeded, require

logger = logging.getLogger(__name__)

STATISTICS = "band_statistics"  # their key in a picture's `info`
_MOST_SHARE_AT_ENDS = 0.9  # a band with more of its values at 0 or at its type's maximum is a mask
_LARGEST_VALUE = 1e30  # larger ones are fill values


class BandFinder:
    """Finds the further bands that all training images have."""

    def __init__(self) -> None:
        self._layouts = Counter[tuple[int, tuple[int, ...]]]()
        self._shares_at_ends: list[NDArray[Any]] = []

    def add(self, pixels: object) -> None:
        if not isinstance(pixels, Raster) or pixels.every_band is None:
            self._layouts[0, ()] += 1
            return
        values = pixels.every_band
        self._layouts[values.shape[-1], pixels.shown] += 1
        ends = (0, np.iinfo(values.dtype).max if values.dtype.kind in "ui" else 255, 65535)
        self._shares_at_ends.append((np.isin(values, ends) | np.isnan(values)).mean(axis=(0, 1)))

    def found(self) -> tuple[tuple[int, ...], int]:
        """The bands, counted from 1, and the number of bands in a file."""
        if len(self._layouts) > 1 and any(count > 4 for count, _ in self._layouts):
            logger.warning("The training images differ in their bands, so only those that are shown as RGB are used.")
        if len(self._layouts) != 1 or not self._shares_at_ends:
            return (), 0
        ((count, shown),) = self._layouts
        are_masks = np.mean(self._shares_at_ends, axis=0) > _MOST_SHARE_AT_ENDS
        others = tuple(band for band in range(1, count + 1) if band not in shown and not are_masks[band - 1])
        if others:
            logger.info("INPUT.OTHER_BANDS, whose statistics join the picture: %s", ", ".join(map(str, others)))
        return others, count if others else 0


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


def band_statistics(
    pixels: Raster, others: Sequence[int], scaled: Callable[[NDArray[Any]], NDArray[Any]]
) -> NDArray[np.float32]:
    """The means and then the standard deviations of the shown and the other bands, over the pixels that have data."""
    assert pixels.every_band is not None
    shown = pixels.shown * (3 // len(pixels.shown))
    values = pixels.every_band[..., np.subtract([*shown, *others], 1)].astype(np.float32)
    has_data = (np.abs(values) < _LARGEST_VALUE) & ~np.isin(values, USUAL_FILL_VALUES) & pixels.valid[..., None]
    values, counts = scaled(np.where(has_data, values, 0)).astype(float), has_data.sum(axis=(0, 1)).clip(min=1)
    means = values.sum(axis=(0, 1), where=has_data) / counts
    variances = np.square(values - means).sum(axis=(0, 1), where=has_data) / counts
    return np.concatenate([means, np.sqrt(variances)], dtype=np.float32)
