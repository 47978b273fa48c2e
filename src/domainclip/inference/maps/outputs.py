"""What `predict` writes for a scene."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import rasterio
from numpy.typing import NDArray

from domainclip.data.scenes import open_scene
from domainclip.errors import require, require_choice
from domainclip.files import is_replaceable, require_replaceable, write_csv
from domainclip.inference.maps import rasters, vectors
from domainclip.inference.maps.areas import Areas
from domainclip.inference.maps.cells import NO_DATA, Grid
from domainclip.inference.maps.colours import class_colours
from domainclip.inference.maps.preview import draw_preview
from domainclip.progress import progress

if TYPE_CHECKING:
    from domainclip.inference.model import Model

logger = logging.getLogger(__name__)

_GDAL_CACHE_MB = 128  # by default it grows to 5% of the memory


def classify(
    model: "Model",
    paths: Sequence[Path],
    out: Path,
    window: int | str | None,
    stride: int | None,
    colours: Mapping[str, str],
) -> list[Path]:
    """Write the map, the polygons or the table that the extension of `out` asks for, and return the files' paths."""
    kind = out.suffix.lower()
    require_choice("The extension of --out", kind, (".tif", ".tiff", ".gpkg", ".csv"))
    require(len(paths) == 1 or kind == ".csv", f"{out} is for one scene, but {len(paths)} paths are given.")
    require(not colours or kind.startswith(".tif"), "Colours are for a map: give a .tif file in --out.")
    require_replaceable(out)
    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_MB * 2**20):
        if kind == ".csv":
            write_csv(out, _rows(model, paths, out, window, stride))
            return [out]
        with open_scene(paths[0]) as scene:
            if not (scene.crs or scene.file.gcps[0] or scene.file.rpcs):
                logger.warning("%s has no coordinate system, so the map has none.", scene.path)
            grid = Grid(model, scene, window, stride)
            if kind != ".gpkg":
                return _write_map(grid, out, class_colours(model.labels, model.names, colours))
            with grid.classified(out) as records:
                require(records["number"].any(), f"{scene.path} has no data, so {out} is not written.")
                vectors.write_cells(out, grid, records)
    return [out]


def _rows(
    model: "Model", paths: Iterable[Path], out: Path, window: int | str | None, stride: int | None
) -> Iterator[Sequence[object]]:
    yield vectors.HEADER
    for number, path in enumerate(paths):
        with open_scene(path) as scene:
            grid = Grid(model, scene, window, stride)
            with grid.classified(out.with_name(f"{out.name}.{number}") if number else out) as records:
                yield from vectors.cell_rows(grid, records)


def _write_map(grid: Grid, out: Path, colours: NDArray[np.uint8]) -> list[Path]:
    confidence, table = out.with_stem(f"{out.stem}_confidence"), out.with_name(f"{out.stem}_areas.csv")
    written = [out, confidence, table, preview := out.with_suffix(".png")]
    require_replaceable(*written)
    with grid.classified(out) as records:
        areas = _write_rasters(grid, records, out, confidence, colours)
        write_csv(table, areas.rows())
        draw_preview(preview, grid, records, colours, areas.shares)
        if grid.scene.pixel_size():
            # An earlier file may hold a user's labels by now.
            names = (f"{out.stem}_uncertain{f'_{number}' if number > 1 else ''}.gpkg" for number in count(1))
            written.append(next(filter(is_replaceable, map(out.with_name, names))))
            vectors.write_uncertain(written[-1], grid, records)
        if strange := sum(int(((row["familiar"] == 0) & (row["number"] != NO_DATA)).sum()) for row in records):
            logger.warning(
                f"{strange:,} of {grid.count:,} cells are unlike the training images, and may be of no class."
            )
    return written


def _write_rasters(grid: Grid, records: NDArray[Any], out: Path, confidence: Path, colours: NDArray[np.uint8]) -> Areas:
    scene, model = grid.scene, grid.model
    areas = Areas(scene, model.labels)
    with (
        rasters.creating_confidence(confidence, scene) as percents,
        rasters.creating_map(out, scene, model.labels, colours) as classes,
    ):
        for _, block in progress(list(classes.block_windows(1)), "Writing the map", "blocks"):
            rows, columns = (np.arange(*ends) // grid.stride for ends in block.toranges())
            cells = records[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
            valid = model.reader.read_window(scene.file, every_band=False, window=block).valid
            values = (cells["number"], NO_DATA), (np.rint(100 * cells["probability"]), rasters.NO_CONFIDENCE)
            numbers, shares = (
                np.where(valid, own.astype(file.dtypes[0])[rows - rows[0]][:, columns - columns[0]], missing)
                for file, (own, missing) in zip((classes, percents), values, strict=True)
            )
            classes.write(numbers, 1, window=block)
            percents.write(shares, 1, window=block)
            areas.add(block, numbers)
    return areas
