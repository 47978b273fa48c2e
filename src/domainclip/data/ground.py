"""Where images lie on the Earth, and how much of it they cover."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from domainclip.data.decoding import Footprint, SceneWindow, Source
from domainclip.data.formats import Library, head, library_for
from domainclip.data.listing import spread_sample

_MOST_CHIPS = 9


def typical_ground_side(sources: Sequence[Source]) -> float | None:
    """The shorter side of a typical image in metres, from the headers of a few. None unless most of those tell."""
    sample = spread_sample(sources, _MOST_CHIPS)
    sides = [side for source in sample if (side := _ground_side(source))]
    return median(sides) if 2 * len(sides) > len(sample) else None


def _ground_side(source: Source) -> float | None:
    if isinstance(source, SceneWindow):
        return source.metres
    if isinstance(source, str) and library_for(source, head(source)) is Library.RASTERIO:
        from domainclip.data.scenes import open_scene  # rasterio is slow to import

        # rasterio opens only UTF-8 names, and old archives unpack to others.
        with suppress(UnicodeEncodeError), open_scene(Path(source)) as scene:
            return size * min(scene.file.shape) if (size := scene.pixel_size()) else None
    return None


def overlapping(footprints: Sequence[Footprint], others: Sequence[Footprint]) -> NDArray[np.intp]:
    """[2, pairs]: the places of each of `footprints` and each of the `others` that share some ground."""
    if not (footprints and others):
        return np.empty((2, 0), np.intp)
    import shapely

    return _meeting(shapely.polygons(_unwrapped(footprints)), shapely.polygons(_unwrapped(others)))


def centred_in(footprints: Sequence[Footprint], polygons: Sequence[str]) -> NDArray[np.intp]:
    """[2, pairs]: the places of each footprint and each of the `SceneWindow.polygon`s in which its centre lies."""
    if not (footprints and polygons):
        return np.empty((2, 0), np.intp)
    import shapely

    return _meeting(shapely.points(_unwrapped(footprints).mean(axis=1)), shapely.from_wkb(polygons))


def near(longitudes: NDArray[np.float64], longitude: float | NDArray[np.float64]) -> NDArray[np.float64]:
    """The same meridians, counted without a jump at the antimeridian."""
    return longitudes - 360 * np.round((longitudes - longitude) / 360)


def _unwrapped(footprints: Sequence[Footprint]) -> NDArray[np.float64]:
    corners = np.array(footprints)
    corners[..., 0] = near(corners[..., 0], corners[:, :1, 0])
    return corners


def _meeting(shapes: Any, others: Any) -> NDArray[np.intp]:
    import shapely

    tree = shapely.STRtree(others)
    turned = (shapely.transform(shapes, partial(np.add, (turn, 0))) for turn in (-360, 0, 360))
    return np.concatenate([tree.query(own, predicate="intersects") for own in turned], axis=1)
