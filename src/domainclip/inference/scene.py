"""Classifying a large raster window by window."""

import logging
import math
from collections import deque
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from PIL import Image
from rasterio.windows import Window

from domainclip.data import range_check
from domainclip.data.decoders.raster import MAX_PIXELS, Raster
from domainclip.data.ground import open_georeferenced, pixel_size
from domainclip.errors import require
from domainclip.files import require_replaceable
from domainclip.inference.class_map import NO_DATA, creating_map, draw_preview
from domainclip.inference.model import Model
from domainclip.progress import progress

logger = logging.getLogger(__name__)

LEAST_WINDOW, MOST_WINDOW, MOST_CELLS = 8, math.isqrt(MAX_PIXELS), 100_000_000
_GDAL_CACHE_MB = 128  # by default it grows to 5% of the memory


def classify(model: Model, scene: Path, out: Path, window: int = 0, stride: int = 0) -> Path:
    """Write the class map, and return the path of its preview.

    The scene is cut into cells of `stride` pixels. Each gets the class of the `window` around it. By default a window
    covers as much ground as a training image did.
    """
    preview = out.with_suffix(".png")
    require_replaceable(out, preview)
    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_MB * 2**20), open_georeferenced(scene) as file:
        if not (file.crs or file.gcps[1] or file.rpcs):
            logger.warning("%s has no coordinate system, so the map has none.", scene)
        window = _choose_window(model, file, window)
        windows = _Windows(model, file, window, stride or window)
        windows.require_in_range()
        with creating_map(out, file, model.labels) as class_map:
            cells = windows.classify()
            for _, block in class_map.block_windows(1):
                rows, columns = (np.arange(*ends) // windows.stride for ends in block.toranges())
                class_map.write(
                    np.where(windows.read(block)[1], cells[np.ix_(rows, columns)], NO_DATA), 1, window=block
                )
        draw_preview(out, preview, model.labels, np.unique(cells).tolist())
    return preview


def _choose_window(model: Model, file: Any, asked: int) -> int:
    metres, trained = pixel_size(file), model.training.get("ground_side")
    matching = trained / metres if trained and metres else model.image_side
    # A projection stretches distances slightly from place to place, which is no reason for another window.
    window = asked or (model.image_side if math.isclose(matching, model.image_side, rel_tol=0.01) else round(matching))
    covered = f"{trained:.4g} m" if trained else "an unknown size on the ground"
    training = f"The training images had {model.image_side} pixels and covered {covered}."
    require(
        LEAST_WINDOW <= window <= MOST_WINDOW,
        f"The window would be {window} pixels, but --window must be {LEAST_WINDOW} to {MOST_WINDOW}. {training}",
    )
    logger.info("Windows of %d pixels%s. %s", window, f" ({window * metres:.4g} m)" if metres else "", training)
    return window


class _Windows:
    """The cells of a scene, and the window around each."""

    def __init__(self, model: Model, file: Any, side: int, stride: int) -> None:
        require(1 <= stride <= side, f"--stride is {stride}, but must be 1 to the window's {side}.")
        self._model, self._file, self._side, self.stride = model, file, side, stride
        self._shape = [math.ceil(length / stride) for length in file.shape]
        self._count = math.prod(self._shape)
        require(
            self._count <= MOST_CELLS,
            f"With --stride {stride}, {file.name} has {self._count:,} cells, and the limit is {MOST_CELLS:,}. "
            "Use a larger stride, or a part of the scene.",
        )

    def require_in_range(self) -> None:
        reader, verdicts = self._model.reader, []
        count = min(self._count, range_check.MOST_SAMPLED) if reader.value_range else 0
        for number in np.random.default_rng(0).choice(self._count, count, replace=False).tolist():
            raster, valid = self.read(self._around(*divmod(number, self._shape[1])))
            if raster.values[valid].any():
                picture = reader.to_image(raster, self._file.name)
                verdicts.append(range_check.find_outlier(reader, picture, raster, self._file.name))
        range_check.require_some_inside(verdicts, self._model.usual_magnitudes)

    def classify(self) -> NDArray[Any]:
        """The class number of each cell."""
        model, waiting = self._model, deque[tuple[int, int]]()
        cells = np.full(self._shape, NO_DATA, np.min_scalar_type(len(model.labels)))

        def pictures() -> Iterator[Image.Image]:
            for cell in progress(product(*map(range, self._shape)), "Mapping", "windows", self._count):
                raster, valid = self.read(self._around(*cell))
                if valid.any():
                    pixels = np.array(model.reader.to_image(raster, self._file.name))
                    if not valid.all():
                        pixels[~valid] = pixels[valid].mean(axis=0)  # black would look like water
                    waiting.append(cell)
                    yield Image.fromarray(pixels)

        numbers = {label: number for number, label in enumerate(model.labels, start=1)}
        for prediction in model.for_pictures().stream(pictures(), top=1):
            require(not prediction.error, f"Cannot classify a window of {self._file.name}. {prediction.error}")
            cells[waiting.popleft()] = numbers[prediction.ranking[0][0]]
        return cells

    def read(self, window: Window) -> tuple[Raster, NDArray[np.bool_]]:
        """The values, and where there are data."""
        file = self._file
        raster, bands = self._model.reader.read_window(file, window)
        valid = file.read_masks(bands, window=window).any(axis=0)
        if any(flag.name == "alpha" for flag in file.mask_flag_enums[0]):
            # GDAL takes a fourth band for opacity, but it is as often near infrared, which is 0 over water.
            black, white = ((raster.values == level).all(axis=-1) for level in (0, np.iinfo(file.dtypes[0]).max))
            valid |= ~(black | white)
        return raster, valid & np.isfinite(raster.values).any(axis=-1)

    def _around(self, row: int, column: int) -> Window:
        """At the scene's edge, a window moves inward."""
        height, width = sizes = [min(self._side, length) for length in self._file.shape]
        top, left = (
            min(max(0, cell * self.stride - (size - self.stride) // 2), length - size)
            for cell, size, length in zip((row, column), sizes, self._file.shape, strict=True)
        )
        return Window(left, top, width, height)
