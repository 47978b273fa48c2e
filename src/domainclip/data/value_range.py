"""Finding the one value range that suits most of the training images."""

import logging
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from domainclip.data.decoders.raster import USUAL_FILL_VALUES, Raster
from domainclip.data.listing import examples
from domainclip.errors import SettingNeeded, require

logger = logging.getLogger(__name__)

# Of each image. A few dead or saturated pixels do not count as its ends.
_PERCENTILES = (0.1, 25, 75, 99.9)
_MOST_PIXELS_SAMPLED = 2**16


class Scale(NamedTuple):
    ends: tuple[float, ...] = ()
    logarithmic: bool = False


class RangeFinder:
    """Keeps a few numbers of each image that has more than 8 bits per value."""

    def __init__(self) -> None:
        self._windows: list[tuple[float, ...]] = []
        self._linear: list[NDArray[Any]] = []  # the percentiles of each image without a window
        self._logarithms: list[NDArray[Any]] = []  # those of its logarithms, if it could be radar power
        self._units: dict[tuple[float, ...], str] = {}  # each scale and offset that files state, with one such file
        self._needed = False

    def add(self, raster: Raster, name: str) -> None:
        self._needed = True
        if raster.units:
            self._units.setdefault(tuple(float(f"{number:.4g}") for number in raster.units), name)
        if raster.window:
            self._windows.append(raster.window)
        elif (values := _without_fill(_sample(raster.values))).size:
            self._linear.append(np.percentile(values, _PERCENTILES))
            # Power is fractional and positive, apart from zeros at the border and a little noise.
            if not raster.medical and np.mean(values < 0) < 0.05 and (values[values > 0] % 1).any():
                self._logarithms.append(np.percentile(np.log(values[values > 0]), _PERCENTILES))

    def scale(self) -> Scale:
        """The scale for images without a window of their own. It has no ends if all images had 8 bits."""
        if not self._needed:
            return Scale()
        if len(self._windows) > len(self._linear):
            ends = tuple(np.median(self._windows, axis=0).tolist())  # so that they look like the others
            logger.info("INPUT.VALUE_RANGE for files without a window, the median of the others: (%g, %g)", *ends)
            return Scale(ends)
        images = np.reshape(self._linear, (-1, len(_PERCENTILES)))
        require(
            images.size and np.ptp(images), "The training images are blank, so give INPUT.VALUE_RANGE.", SettingNeeded
        )
        self._require_one_scale(images)
        scale = Scale(_common_ends(images))
        if self._is_power(images, *scale.ends):
            scale = Scale(tuple(map(math.exp, _common_ends(np.array(self._logarithms)))), logarithmic=True)
        _log(scale, images)
        return scale

    def _require_one_scale(self, images: NDArray[Any]) -> None:
        remedy = "Convert them to one scale or, if the stored values do compare, give INPUT.VALUE_RANGE."
        stated = [f"{name} (scale {scale:g}, offset {offset:g})" for (scale, offset), name in self._units.items()]
        require(
            len(stated) < 2, f"The training images state different scales: {examples(stated)}. {remedy}", SettingNeeded
        )
        highs = images[images[:, 0] < images[:, -1], -1]
        fractions, counts = np.sum((highs > 0) & (highs < 2) & (highs % 1 > 0)), np.sum(highs > 100)
        require(
            fractions + counts < len(highs) or min(fractions, counts) < max(2, len(highs) / 10),
            f"The training images are on two scales: {fractions:,} have values below 2, and {counts:,} above 100. "
            f"One range would leave some of them blank. {remedy}",
            SettingNeeded,
        )

    def _is_power(self, images: NDArray[Any], low: float, high: float) -> bool:
        """Whether the values span orders of magnitude, so that a linear scale leaves a typical image mostly dark."""
        if len(self._logarithms) <= len(images) / 2:
            return False
        mostly_dark = np.median(images[:, 2]) < low + (high - low) / 4
        return mostly_dark and np.ptp(_common_ends(np.array(self._logarithms))) > math.log(30)


def _sample(values: NDArray[Any]) -> NDArray[np.float64]:
    step = math.ceil(math.sqrt(values.shape[0] * values.shape[1] / _MOST_PIXELS_SAMPLED))
    sample = values[::step, ::step].astype(np.float64)
    return sample[np.isfinite(sample) & ~np.isin(sample, USUAL_FILL_VALUES)]


def _without_fill(values: NDArray[Any]) -> NDArray[Any]:
    """Leave out the minimum or maximum if it lies far from all other values, as an untagged no-data value does."""
    levels = np.unique(values)
    if len(levels) < 16:  # too few to tell, as in a mask
        return values
    least_gap = 0.1 if levels[0] == 0 else 1.5  # zero is the commonest fill value, so it needs less proof
    if levels[1] - levels[0] > least_gap * (levels[-1] - levels[1]):
        return values[values > levels[0]]
    if levels[-1] - levels[-2] > 1.5 * (levels[-2] - levels[0]):
        return values[values < levels[-1]]
    return values


def _common_ends(images: NDArray[Any]) -> tuple[float, float]:
    """From the percentiles of each image, the lowest and highest ends that are not far outside the others.

    The core holds the ends of three quarters of the images, so patches of cloud do not widen it. It also holds the
    middle half of the values of nine tenths of them, so that a class of bright or dark images does.
    """
    varied = images[images[:, 0] < images[:, -1]]
    images = varied if 2 * len(varied) > len(images) else images  # a blank image among others is all fill or cloud
    lows, lower_quartiles, upper_quartiles, highs = np.sort(images, axis=0).T
    odd = max(1, (len(images) - 1) // 10) if len(images) > 2 else 0
    patchy = max(odd, len(images) // 4)
    low, high = min(lows[patchy], lower_quartiles[odd]), max(highs[-1 - patchy], upper_quartiles[-1 - odd])
    margin = (high - low) / 2 or math.inf
    return float(lows[lows >= low - margin][0]), float(highs[highs <= high + margin][-1])


def _log(scale: Scale, images: NDArray[Any]) -> None:
    kind = ", on a logarithmic scale" if scale.logarithmic else ""
    logger.info("INPUT.VALUE_RANGE, taken from the training images: (%g, %g)%s", *scale.ends, kind)
    shown = np.clip(images, scale.ends[0], scale.ends[1])
    shown = np.log(shown) if scale.logarithmic else shown
    if blank := int(np.sum(np.ptp(shown, axis=1) < np.ptp(shown) / 255)):
        logger.warning("%d training image(s) are blank in that range. Are all on one scale?", blank)
