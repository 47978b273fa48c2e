"""What `predict` writes for a scene."""

import logging
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from itertools import chain, count, starmap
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
from domainclip.inference.maps.cells import NO_DATA, Grid, progress_folder
from domainclip.inference.maps.colours import class_colours
from domainclip.inference.maps.preview import Overview, draw_preview
from domainclip.progress import progress

if TYPE_CHECKING:
    from domainclip.inference.model import Model

logger = logging.getLogger(__name__)

_GDAL_CACHE_MB = 128  # by default it grows to 5% of the memory


def classify(
    model: Model,
    paths: Sequence[Path],
    out: Path,
    window: int | str | None,
    stride: int | str | None,
    colours: Mapping[str, str],
) -> list[Path]:
    """Write the map, the polygons or the table that the extension of `out` asks for, and return the files' paths."""
    kind = out.suffix.lower()
    require_choice("The extension of --out", kind, (".tif", ".tiff", ".gpkg", ".csv"))
    require(len(paths) == 1 or kind == ".csv", f"{out} is for one scene, but {len(paths)} paths are given.")
    require(not colours or kind.startswith(".tif"), "Colours are for a map: give a .tif file in --out.")
    palette = class_colours(model.labels, model.names, colours)
    confidence, table = out.with_stem(f"{out.stem}_confidence"), out.with_name(f"{out.stem}_areas.csv")
    written = [out, confidence, table, out.with_suffix(".png")] if kind.startswith(".tif") else [out]
    require_replaceable(*written)

    def scenes(folder: Path) -> Generator[tuple[Grid, NDArray[Any]]]:
        has_data = False
        for number, path in enumerate(paths, start=1):
            with open_scene(path) as scene:
                if not (scene.crs or scene.file.gcps[0] or scene.file.rpcs):
                    logger.warning("%s has no coordinate system, so %s has none.", path, out)
                records = (grid := Grid(model, scene, window, stride)).classified(folder)
                has_data |= bool(records["number"].any())
                require(has_data or number < len(paths), f"{path} has no data, so {out} is not written.")
                yield grid, records

    with (
        rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_MB * 2**20),
        progress_folder(out) as folder,
        closing(scenes(folder)) as found,
    ):
        if kind == ".csv":
            write_csv(out, chain([vectors.HEADER], chain.from_iterable(starmap(vectors.cell_rows, found))))
        elif kind == ".gpkg":
            vectors.write_cells(out, *next(found))
        else:
            written += _write_map(*next(found), written, palette)
    return written


def _write_map(grid: Grid, records: NDArray[Any], paths: Sequence[Path], colours: NDArray[np.uint8]) -> list[Path]:
    """Write these four files, and return that of the places to label, if the scene lies on the Earth."""
    out, confidence, table, preview = paths
    areas, overview = _write_rasters(grid, records, out, confidence, colours)
    write_csv(table, areas.rows())
    draw_preview(preview, grid, overview, colours, areas.shares)
    if strange := sum(int(((row["familiar"] == 0) & (row["number"] != NO_DATA)).sum()) for row in records):
        logger.warning(f"{strange:,} of {grid.count:,} cells are unlike the training images, and may be of no class.")
    if not grid.scene.pixel_size():
        return []
    # An earlier file may hold a user's labels by now.
    names = (f"{out.stem}_uncertain{f'_{number}' if number > 1 else ''}.gpkg" for number in count(1))
    vectors.write_uncertain(places := next(filter(is_replaceable, map(out.with_name, names))), grid, records)
    return [places]


def _write_rasters(
    grid: Grid, records: NDArray[Any], out: Path, confidence: Path, colours: NDArray[np.uint8]
) -> tuple[Areas, Overview]:
    scene, model = grid.scene, grid.model
    areas, overview = Areas(scene, model.labels), Overview(grid)
    with (
        rasters.creating_confidence(confidence, scene) as percents,
        rasters.creating_map(out, scene, model.labels, colours) as classes,
    ):
        for _, block in progress(list(classes.block_windows(1)), "Writing the map", "blocks"):
            rows, columns = (np.arange(*ends) // grid.stride for ends in block.toranges())
            cells = records[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
            raster = model.reader.read_window(scene.file, block, every_band=False)
            percent = np.where(cells["number"], np.rint(100 * cells["probability"]), rasters.NO_CONFIDENCE)
            values = (cells["number"], NO_DATA), (percent, rasters.NO_CONFIDENCE)
            numbers, shares = (
                np.where(raster.valid, own.astype(file.dtypes[0])[rows - rows[0]][:, columns - columns[0]], missing)
                for file, (own, missing) in zip((classes, percents), values, strict=True)
            )
            classes.write(numbers, 1, window=block)
            percents.write(shares, 1, window=block)
            areas.add(block, numbers)
            overview.add(block, raster, numbers)
    return areas, overview
