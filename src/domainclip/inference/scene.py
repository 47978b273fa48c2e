"""From a large raster to a class map on the same grid, window by window."""

import logging
import math
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Patch
from numpy.typing import NDArray
from PIL import Image

from domainclip.data.raster import MAX_PIXELS
from domainclip.drawing import PAGE, drawing, panels, wrapped
from domainclip.errors import require
from domainclip.files import output, require_replaceable
from domainclip.inference.model import Model
from domainclip.progress import progress

logger = logging.getLogger(__name__)

NO_DATA, PREVIEW_SIDE, MOST_IN_LEGEND = 0, 1500, 60
_MARK = {"TIFFTAG_SOFTWARE": "domainclip", "FORMAT": "1"}
_GDAL_CACHE_MB = 128  # by default it grows to 5% of the memory


def classify(model: Model, scene: Path, out: Path, window: int = 0, stride: int = 0) -> Path:
    """Write the map, in which class number n is `model.labels[n - 1]`, and return the path of its preview.

    The scene is cut into cells of `stride` pixels. Each gets the class of the `window` around it.
    """
    import rasterio

    window = window or model.image_side
    stride = stride or window
    require(8 <= window <= math.isqrt(MAX_PIXELS), f"--window is {window}, but must be 8 to {math.isqrt(MAX_PIXELS)}.")
    require(1 <= stride <= window, f"--stride is {stride}, but must be 1 to the window's {window}.")
    preview = out.with_suffix(".png")
    quiet = warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning)
    with quiet, rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_MB * 2**20):
        require_replaceable(out, preview)
        with rasterio.open(scene.absolute()) as file:
            if not (file.crs or file.gcps[0] or file.rpcs):
                logger.warning("%s has no coordinate system, so the map has none.", scene)
            logger.info("Windows of %d pixels, every %d", window, stride)
            cells = _classify_cells(model, file, window, stride)
            with output(out) as partial:
                _write_map(model, file, cells, stride, partial)
        for stale in (f"{out}.ovr", f"{out}.aux.xml"):  # a GIS's overviews and statistics of the earlier map
            Path(stale).unlink(missing_ok=True)
        _draw_preview(model, out, preview, set(np.unique(cells).tolist()))
    return preview


def _read(model: Model, file: Any, window: Any) -> tuple[Any, NDArray[np.bool_]]:
    """The values, and where there are data."""
    raster, bands = model.reader.read_window(file, window)
    valid = file.read_masks(bands, window=window).any(axis=0)
    if any(flag.name == "alpha" for flag in file.mask_flag_enums[0]):
        # GDAL takes a fourth band for opacity, but it is as often near infrared, which is 0 over water.
        valid |= ~((raster.values == 0).all(axis=-1) | (raster.values == np.iinfo(file.dtypes[0]).max).all(axis=-1))
    return raster, valid & np.isfinite(raster.values).any(axis=-1)


def _classify_cells(model: Model, file: Any, window: int, stride: int) -> NDArray[Any]:
    from rasterio.windows import Window

    shape = [math.ceil(side / stride) for side in file.shape]
    cells = np.full(shape, NO_DATA, np.min_scalar_type(len(model.labels)))
    height, width = (min(window, side) for side in file.shape)
    waiting: list[tuple[int, int]] = []

    def start(cell: int, size: int, whole: int) -> int:
        """At the scene's edge a window moves inward."""
        return min(max(0, cell * stride - (size - stride) // 2), whole - size)

    def pictures() -> Iterator[Image.Image]:
        for row, column in progress(product(*map(range, shape)), "Mapping", "windows", cells.size):
            place = Window(start(column, width, file.width), start(row, height, file.height), width, height)
            raster, valid = _read(model, file, place)
            if valid.any():
                pixels = np.array(model.reader.to_image(raster, file.name))
                if not valid.all():
                    pixels[~valid] = pixels[valid].mean(axis=0)  # black would look like water
                waiting.append((row, column))
                yield Image.fromarray(pixels)

    numbers = {label: number for number, label in enumerate(model.labels, start=1)}
    for prediction in model.for_pictures().stream(pictures(), top=1):
        cells[waiting.pop(0)] = numbers[prediction.ranking[0][0]]
    return cells


def _write_map(model: Model, file: Any, cells: NDArray[Any], stride: int, path: Path) -> None:
    import rasterio

    points, points_crs = file.gcps
    place = {"gcps": points, "crs": points_crs} if points else {"transform": file.transform, "crs": file.crs}
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate", "bigtiff": "if_safer"}
    grid = {"width": file.width, "height": file.height, "count": 1, "dtype": cells.dtype, "nodata": NO_DATA}
    with rasterio.open(path.absolute(), "w", "GTiff", rpcs=file.rpcs, **grid, **place, **layout) as out:
        out.write_colormap(1, dict(enumerate(map(tuple, _colours(len(model.labels))))))
        out.update_tags(**_MARK, **{f"CLASS_{number}": label for number, label in enumerate(model.labels, start=1)})
        for _, block in out.block_windows(1):
            rows, columns = (np.arange(*ends) // stride for ends in block.toranges())
            out.write(np.where(_read(model, file, block)[1], cells[np.ix_(rows, columns)], NO_DATA), 1, window=block)


def _colours(classes: int) -> NDArray[np.uint8]:
    """RGBA for no data, and for each class."""
    if classes <= 60:
        paired = [colormaps[name](np.arange(20), bytes=True) for name in ("tab20", "tab20b", "tab20c")]
        colours = np.concatenate([paired[0][::2], paired[0][1::2], *paired[1:]])[:classes]
    else:
        colours = colormaps["turbo"].resampled(classes)(np.arange(classes), bytes=True)
    return np.concatenate([np.zeros((1, 4), np.uint8), colours])


def _draw_preview(model: Model, path: Path, preview: Path, present: set[int]) -> None:
    import rasterio

    with rasterio.open(path.absolute()) as file:
        step = math.ceil(max(file.shape) / PREVIEW_SIDE)
        small = file.read(1, out_shape=tuple(math.ceil(side / step) for side in file.shape))
    colours, shown = _colours(len(model.labels)), sorted(present - {NO_DATA})[:MOST_IN_LEGEND]
    columns = math.ceil(len(shown) / 20) or 1
    with drawing(preview) as figure:
        height = np.clip(0.75 * PAGE * small.shape[0] / small.shape[1], 0.17 * min(len(shown), 20) + 0.4, PAGE)
        axes = panels(figure, 1, 1, (0.75 * PAGE + 1.7 * columns, height))[0, 0]
        axes.imshow(colours[small], interpolation="nearest")
        axes.set_axis_off()
        patches = [Patch(color=tuple(colours[number] / 255)) for number in shown]
        labels = [wrapped(f"{number} {model.labels[number - 1]}", 28) for number in shown]
        figure.legend(patches, labels, loc="outside right upper", ncols=columns)
