"""The size on the ground of a georeferenced image."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any

from domainclip.data.decoding import Source
from domainclip.data.formats import Library, head, library_for
from domainclip.data.listing import spread_sample

_EARTH_CENTRED = "EPSG:4978"
_MOST_CHIPS = 9


@contextmanager
def open_georeferenced(path: str | Path, *arguments: Any, **named: Any) -> Iterator[Any]:
    """`rasterio.open`, without its warning about a file that has no georeferencing."""
    import rasterio

    quiet = warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning)
    with quiet, rasterio.open(Path(path).absolute(), *arguments, **named) as file:
        yield file


def pixel_size(file: Any) -> float | None:
    """The side of a pixel at the centre of an open raster, in metres. None if the file does not tell.

    It is measured on the Earth, because a unit of the coordinate system may be a degree, a foot or a stretched metre.
    """
    from rasterio._err import CPLE_BaseError
    from rasterio.transform import from_gcps, xy
    from rasterio.warp import transform

    points, points_crs = file.gcps
    crs, to_map = (points_crs, from_gcps(points)) if points else (file.crs, file.transform)
    if not crs or to_map.is_identity:
        return None
    row, column = file.height // 2, file.width // 2
    xs, ys = xy(to_map, [row, row, row + 1], [column, column + 1, column])
    with suppress(CPLE_BaseError):  # raised for a local coordinate system, or one of another planet
        centre, *others = zip(*transform(crs, _EARTH_CENTRED, xs, ys, [0] * 3), strict=True)
        size = math.sqrt(math.prod(math.dist(centre, other) for other in others))
        return size if 0 < size < math.inf else None
    return None


def typical_ground_side(sources: Sequence[Source]) -> float | None:
    """The shorter side of a typical image in metres, from the headers of a few. None unless most of those tell."""
    sample, sides = spread_sample(sources, _MOST_CHIPS), []
    for path in sample:
        if isinstance(path, str) and library_for(path, head(path)) is Library.RASTERIO:
            # rasterio opens only UTF-8 names, and old archives unpack to others.
            with suppress(UnicodeEncodeError), open_georeferenced(path) as file:
                sides += [size * min(file.shape)] if (size := pixel_size(file)) else []
    return median(sides) if 2 * len(sides) > len(sample) else None
