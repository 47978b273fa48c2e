"""A scene's cells as rows of a table or as polygons, and the places to label next."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError

from domainclip.data.ground import overlapping
from domainclip.data.labels.vectors import DEFAULT_COLUMN, PREDICTED_COLUMN
from domainclip.data.scenes import LONGITUDE_AND_LATITUDE, Scene
from domainclip.files import output_by_name
from domainclip.inference.maps.cells import NO_DATA, Grid

HEADER = ("path", "row", "column", "x", "y", "longitude", "latitude", "label", "probability", "familiar")
MOST_PLACES = 36
_REGIONS, _TRIED_IN_REGION = 144, 4
_CELLS_AT_ONCE = 2**14
_FAMILIAR = np.array(["no", "yes", ""], object)

Columns = Mapping[str, NDArray[Any]]


def cell_rows(grid: Grid, records: NDArray[Any]) -> Iterator[Sequence[object]]:
    """A row under `HEADER` for each cell that has data. The coordinates are those of its centre."""
    scene = grid.scene
    for outlines, columns in _in_parts(grid, records):
        centres = outlines.mean(axis=1)
        degrees = scene.to_map(centres, LONGITUDE_AND_LATITUDE) if scene.crs else np.full_like(centres, np.nan)
        coordinates = np.concatenate([scene.to_map(centres), degrees], axis=1).round(8).T
        named = dict(zip(HEADER[3:7], np.where(np.isnan(coordinates), np.array(None), coordinates), strict=True))
        named |= columns
        yield from ((str(scene.path), *row) for row in zip(*(named[name].tolist() for name in HEADER[1:]), strict=True))


def write_cells(path: Path, grid: Grid, records: NDArray[Any]) -> None:
    parts = ((shapely.polygons(grid.scene.to_map(outlines)), own) for outlines, own in _in_parts(grid, records))
    _write_layer(path, grid.scene, "Polygon", parts)


def write_uncertain(path: Path, grid: Grid, records: NDArray[Any]) -> None:
    """Write the places to label next, with an empty column for their labels."""
    numbers = np.array(_uncertain(grid, records), int)
    centres = np.reshape([grid.scene.outline(grid.window(number)).mean(axis=0) for number in numbers.tolist()], (-1, 2))
    known = _columns(grid, numbers, records.ravel()[numbers])
    label = grid.model.training.get("label_column") or DEFAULT_COLUMN
    others = {PREDICTED_COLUMN: known["label"], "probability": known["probability"]}
    columns = {label: np.full(len(numbers), None, object)}
    columns |= {name: values for name, values in others.items() if name != label.lower()}
    _write_layer(path, grid.scene, "Point", [(shapely.points(grid.scene.to_map(centres)), columns)])


def _uncertain(grid: Grid, records: NDArray[Any]) -> list[int]:
    """The cells whose first class leads by least, with at most one from each region of the scene.

    A cell is passed over if its window lacks data in the middle, or overlaps a training window or an earlier choice.
    """
    scene, chosen, taken = grid.scene, list[int](), list(grid.model.saved.seen.footprints)
    most = min(MOST_PLACES, math.ceil(grid.count / 4))
    span = max(1, round(math.sqrt(grid.count / _REGIONS)))
    candidates = []
    for top, left in product(*(range(0, length, span) for length in grid.shape)):
        region = records[top : top + span, left : left + span]
        margins = np.where(region["number"] == NO_DATA, np.inf, region["margin"])
        for row, column in zip(
            *np.unravel_index(margins.argsort(axis=None)[:_TRIED_IN_REGION], margins.shape), strict=True
        ):
            candidates.append(
                (float(margins[row, column]), int((top + row) * grid.shape[1] + left + column), (top, left))
            )
    used = set()
    for margin, number, place in sorted(candidates):
        if len(chosen) == most or margin == np.inf:
            break
        window = grid.window(number)
        if place in used or overlapping([footprint := scene.footprint(window)], taken).size:
            continue
        valid = grid.model.reader.read_window(scene.file, window).valid
        if valid[window.height // 2, window.width // 2] and valid.mean() > 0.5:
            chosen.append(number)
            taken.append(footprint)
            used.add(place)
    return chosen


def _in_parts(grid: Grid, records: NDArray[Any]) -> Iterator[tuple[NDArray[Any], Columns]]:
    """The outlines and the columns of the cells that have data, some thousands at a time."""
    for start in range(0, grid.count, _CELLS_AT_ONCE):
        part = records.ravel()[start : start + _CELLS_AT_ONCE]
        if len(kept := np.flatnonzero(part["number"] != NO_DATA)):
            yield grid.outlines(start + kept), _columns(grid, start + kept, part[kept])


def _columns(grid: Grid, numbers: NDArray[Any], records: NDArray[Any]) -> Columns:
    return {
        **dict(zip(("row", "column"), np.divmod(numbers, grid.shape[1]), strict=True)),
        "label": np.array(["", *grid.model.labels], object)[records["number"]],
        "probability": records["probability"].astype(float).round(6),
        "familiar": _FAMILIAR[records["familiar"]],
    }


def _write_layer(path: Path, scene: Scene, kind: str, parts: Iterable[tuple[NDArray[Any], Columns]]) -> None:
    crs = scene.crs.to_wkt() if scene.crs else None
    with output_by_name(path) as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        for shapes, columns in parts:
            content = shapely.to_wkb(shapes), list(columns.values()), list(columns)
            layer = {"driver": "GPKG", "geometry_type": kind, "crs": crs, "append": file.exists()}
            try:
                # Older versions of QGIS warn about a file of a later version.
                pyogrio.raw.write(str(file), *content, **layer, dataset_options={"VERSION": "1.2"})
            except (DataSourceError, DataLayerError) as error:
                raise OSError(error) from error
