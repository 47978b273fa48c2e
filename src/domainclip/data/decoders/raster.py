"""Pixel values as a file holds them, and the checks that every decoder makes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from domainclip.errors import SettingNeeded, require

MAX_PIXELS = 64_000_000
MAX_ASPECT_RATIO = 1000  # the short side is enlarged to the model's size, and the long side grows with it
USUAL_FILL_VALUES = (-9999, -32768)
TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels; cut it into tiles or scale it down"
STACK = "it is a stack of several images; save each in a file of its own"
UNKNOWN_FORMAT = "it is damaged, or in no known image format"

Curve = Callable[[NDArray[Any]], NDArray[Any]]


class Raster(NamedTuple):
    """Values that still have to be scaled to 8 bits."""

    values: NDArray[Any]  # height x width x (1 or 3), NaN where there are no data
    window: tuple[float, ...] = ()  # black and white, where the file states them
    inverted: bool = False  # low values are white
    curve: Curve | None = None  # from values to brightness between 0 and 1, where the window is not a straight line
    medical: bool = False  # from a DICOM file, and so never taken for radar power
    has_stale_window: bool = False  # the file states a window, which is not used because it misses the values
    units: tuple[float, ...] = ()  # the scale and the offset that the file states, which are not applied
    valid: NDArray[np.bool_] = np.array(True)  # in a window of a scene, height x width: where there are data
    every_band: NDArray[Any] | None = None  # if it was asked for, and there are more than three
    shown: tuple[int, ...] = ()  # which of those `values` holds, counted from 1


def require_size(width: int, height: int) -> None:
    require(width * height <= MAX_PIXELS, TOO_LARGE)
    require(
        0 < max(width, height) <= MAX_ASPECT_RATIO * min(width, height),
        f"one side is more than {MAX_ASPECT_RATIO:,} times as long as the other ({width:,} x {height:,} pixels)",
    )


def choose_bands(bands: Sequence[int], count: int, colours: Sequence[int] = ()) -> list[int]:
    """The bands to show, counted from 0: the user's, else those that the file names as colours, else all."""
    if bands:
        require(
            max(bands) <= count, f"it has {count} band(s), but INPUT.BANDS asks for band {max(bands)}", SettingNeeded
        )
        return [band - 1 for band in bands]
    example = '"(1,)" for the first as grey, or "(1, 2, 1)"' if count == 2 else '"(4, 3, 2)" for Sentinel-2'
    require(
        colours or count in (1, 3),
        f"it has {count} bands and does not say which are red, green and blue; "
        f"name them in INPUT.BANDS, counted from 1, such as {example}",
        SettingNeeded,
    )
    return list(colours or range(count))
