"""Large georeferenced rasters, and square windows of them."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from rasterio import RasterioIOError, transform, warp
from rasterio._err import CPLE_BaseError
from rasterio.windows import Window

from domainclip.data.decoders import gis
from domainclip.data.decoders.raster import MAX_PIXELS
from domainclip.data.decoding import Footprint
from domainclip.data.formats import head
from domainclip.data.ground import near
from domainclip.errors import DomainClipError, require

LEAST_WINDOW, MOST_WINDOW = 8, math.isqrt(MAX_PIXELS)
LONGITUDE_AND_LATITUDE, _EARTH_CENTRED = "EPSG:4326", "EPSG:4978"
OUR_MAP = "domainclip"  # in the software tag of a map
_SIZE = re.compile(r"(?P<pixels>\d+) *(px)?|(?P<length>\d+\.?\d*) *(?P<unit>k?m)", re.IGNORECASE)


@dataclass(frozen=True)
class Scene:
    """An open raster. Places in it are [..., 2] arrays of columns and rows, counted from its top left corner."""

    path: Path
    file: Any

    @property
    def crs(self) -> Any:
        """None if the file is not georeferenced."""
        points, crs = self.file.gcps
        return (crs if points else None if self.file.transform.is_identity else self.file.crs) or None

    def to_map(self, places: ArrayLike, crs: Any = None) -> NDArray[np.float64]:
        """The coordinates of these places, in `crs` or else in the scene's own system."""
        columns, rows = np.reshape(places, (-1, 2)).T
        own = np.stack(transform.xy(self._placement, rows, columns, offset="ul"), axis=-1)
        return (own if crs is None else reprojected(own, self.crs, crs)).reshape(np.shape(places))

    def from_map(self, coordinates: NDArray[np.float64], crs: Any) -> NDArray[np.float64]:
        """The places of [points, 2] coordinates in `crs`. They are NaN where the scene's system cannot hold them."""
        xs, ys = reprojected(coordinates, crs, self.crs).T
        if self.crs.is_geographic:
            xs = near(xs, self.to_map([self.file.width / 2, self.file.height / 2])[0])
        return np.stack(transform.rowcol(self._placement, xs, ys, op=np.positive)[::-1], axis=-1)

    def on_earth(self, places: ArrayLike) -> NDArray[np.float64] | None:
        """[..., 3] in metres from the Earth's centre. None for a local coordinate system, or none at all.

        Sizes are measured there, because a unit of the coordinate system may be a degree, a foot or a stretched metre.
        """
        if not self.crs:
            return None
        flat = np.pad(self.to_map(places).reshape(-1, 2), ((0, 0), (0, 1)))
        points = reprojected(flat, self.crs, _EARTH_CENTRED)
        return None if np.isnan(points).all() else points.reshape(*np.shape(places)[:-1], 3)

    @cached_property
    def pixel_sides(self) -> tuple[float, float] | None:
        """The width and the height of a pixel at the centre, in metres."""
        points = self.on_earth(np.add([self.file.width // 2, self.file.height // 2], [[0, 0], [1, 0], [0, 1]]))
        width, height = (0, 0) if points is None else np.linalg.norm(points[1:] - points[0], axis=-1).tolist()
        return (width, height) if width * height > 0 else None

    def pixel_size(self) -> float | None:
        """The side of a square as large as that pixel."""
        return math.sqrt(math.prod(sides)) if (sides := self.pixel_sides) else None

    def pixels(self, size: int | str, flag: str) -> int:
        """The pixels of a size such as 64, "640m" or "1.2km"."""
        if not (match := _SIZE.fullmatch(str(size).strip())):
            raise DomainClipError(f"{flag} is {size!r}, but must be pixels, as in 64, or metres, as in 640m.")
        if match["pixels"]:
            return int(match["pixels"])
        if not (metres := self.pixel_size()):
            raise DomainClipError(f"{self.path} does not say how large its pixels are, so give {flag} in pixels.")
        return round(float(match["length"]) * (1000 if len(match["unit"]) == 2 else 1) / metres)

    def window_side(self, size: int | str) -> int:
        side = self.pixels(size, "--window")
        require(
            LEAST_WINDOW <= side <= MOST_WINDOW,
            f"The window would be {side} pixels of {self.path}, but --window must be {LEAST_WINDOW} to {MOST_WINDOW}.",
        )
        return side

    def window_around(self, column: float, row: float, side: int) -> Window:
        """At the scene's edge, a window moves inward."""
        height, width = (min(side, length) for length in self.file.shape)
        left = min(max(0, math.floor(column - width / 2 + 0.501)), self.file.width - width)
        top = min(max(0, math.floor(row - height / 2 + 0.501)), self.file.height - height)
        return Window(left, top, width, height)

    def outline(self, window: Window, inset: float = 0) -> NDArray[np.float64]:
        """The places of a window's four corners."""
        (top, bottom), (left, right) = np.add(window.toranges(), [inset, -inset])
        return np.array([[left, top], [left, bottom], [right, bottom], [right, top]], float)

    def footprint(self, window: Window) -> Footprint:
        """Windows that only touch do not overlap, so their outermost half pixel is left out."""
        corners = self.to_map(self.outline(window, inset=0.49), LONGITUDE_AND_LATITUDE)
        return tuple((round(x, 9), round(y, 9)) for x, y in np.nan_to_num(corners).tolist())

    @property
    def _placement(self) -> Any:
        return self.file.gcps[0] or self.file.transform


@contextmanager
def open_scene(path: Path) -> Iterator[Scene]:
    require(path.is_file(), f"There is no file {path}.")
    try:
        file = gis.open_georeferenced(path, head(path))
    except (DomainClipError, RasterioIOError) as error:
        raise DomainClipError(f"Cannot read {path}: {error}") from error
    with file:
        yield Scene(path, file)


def reprojected(points: NDArray[np.float64], source: Any, target: Any) -> NDArray[np.float64]:
    """[points, 2 or 3] in another coordinate system, with NaN for those that it cannot hold."""
    try:
        moved = np.stack(warp.transform(source, target, *points.T), axis=-1)
    except CPLE_BaseError as error:
        if len(points) == 1 or "Cannot find coordinate operations" in str(error):
            return np.full_like(points, np.nan)
        return np.concatenate([reprojected(half, source, target) for half in np.array_split(points, 2)])
    return np.where(np.isfinite(moved), moved, np.nan)
