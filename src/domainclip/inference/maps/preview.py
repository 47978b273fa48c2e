"""A picture of a scene beside its map, with a legend and a scale bar."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.patches import Patch
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from numpy.typing import NDArray
from rasterio.windows import Window

from domainclip.data.decoders.raster import Raster
from domainclip.drawing import PAGE, drawing, panels, shortened, wrapped
from domainclip.inference.maps.cells import Grid

PREVIEW_SIDE, MOST_IN_LEGEND, _LEGEND_ROWS = 1000, 60, 20


class Overview:
    """Every n-th pixel of a scene and of its map. They are taken from the blocks, so that no block is read again."""

    def __init__(self, grid: Grid) -> None:
        self._reader, self._name = replace(grid.model.reader, other_bands=()), str(grid.scene.path)
        self._step = math.ceil(max(grid.scene.file.shape) / PREVIEW_SIDE)
        shape = [math.ceil(side / self._step) for side in grid.scene.file.shape]
        self.picture, self.numbers = np.zeros((*shape, 3), np.uint8), np.zeros(shape, int)

    def add(self, block: Window, raster: Raster, numbers: NDArray[Any]) -> None:
        step, ranges = self._step, block.toranges()
        taken = tuple(slice(-first % step, None, step) for first, _ in ranges)
        place = tuple(slice(math.ceil(first / step), math.ceil(end / step)) for first, end in ranges)
        if numbers[taken].size:
            small = raster._replace(values=raster.values[taken], valid=raster.valid[taken])
            self.picture[place], self.numbers[place] = (
                np.asarray(self._reader.to_image(small, self._name)),
                numbers[taken],
            )


def draw_preview(path: Path, grid: Grid, overview: Overview, colours: NDArray[np.uint8], shares: NDArray[Any]) -> None:
    scene, model = grid.scene, grid.model
    (height, width), (across, down) = scene.file.shape, scene.pixel_sides or (1, 1)
    classes = colours[overview.numbers]
    picture = np.dstack([overview.picture, classes[..., 3]])
    shown = np.sort(np.argsort(-shares)[: min(MOST_IN_LEGEND, np.count_nonzero(shares))]).tolist()
    columns, ratio = math.ceil(len(shown) / _LEGEND_ROWS) or 1, height * down / (width * across)
    is_wide = ratio < 0.4
    tall = np.clip(PAGE * ratio * (2 if is_wide else 0.5) + 0.5, 0.17 * min(len(shown), _LEGEND_ROWS) + 0.4, PAGE)
    with drawing(path) as figure:
        both = panels(figure, *((2, 1) if is_wide else (1, 2)), (PAGE + 1.9 * columns, tall)).ravel()
        for axes, image, title in zip(both, (picture, classes), (scene.path.name, "Map"), strict=True):
            axes.imshow(
                image,
                extent=(0, width * across, height * down, 0),
                interpolation="nearest" if image is classes else "auto",
            )
            axes.set_title(shortened(title, 50))
            axes.set_axis_off()
        length = _round_length(width * across / 4)
        unit = "pixels" if scene.pixel_sides is None else "m"
        text = f"{length / 1000:g} km" if unit == "m" and length >= 1000 else f"{length:g} {unit}"
        both[0].add_artist(
            AnchoredSizeBar(both[0].transData, length, text, "lower left", 0.3, 0.5, 3, size_vertical=length / 30)
        )
        patches = [Patch(facecolor=tuple(colours[at + 1] / 255), edgecolor="0.6", linewidth=0.4) for at in shown]
        names = [wrapped(f"{model.labels[at]} ({shares[at]:.1%})", 32) for at in shown]
        figure.legend(patches, names, loc="outside right upper", ncols=columns)


def _round_length(most: float) -> float:
    power = 10.0 ** math.floor(math.log10(most))
    return max(factor * power for factor in (1, 2, 5) if factor == 1 or factor * power <= most)
