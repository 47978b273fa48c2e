"""How much of a map each class covers, in pixels and on the Earth's ellipsoid."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from domainclip.data.scenes import Scene

# The pixels of a patch count as equally large. It has up to so many pixels and metres a side.
_MOST_PIXELS, _MOST_METRES = 64, 5000


class Areas:
    def __init__(self, scene: Scene, labels: Sequence[str]) -> None:
        self._scene, self._labels = scene, labels
        metres = scene.pixel_size()
        self._patch = int(np.clip(_MOST_METRES / metres, 1, _MOST_PIXELS)) if metres else 0
        self.pixels, self._square_metres = np.zeros(len(labels) + 1, int), np.zeros(len(labels) + 1)

    def add(self, block: Window, numbers: NDArray[Any]) -> None:
        """Count a block of the map, whose pixels are class numbers."""
        self.pixels += np.bincount(numbers.ravel(), minlength=len(self.pixels))
        if self._patch:
            self._square_metres += np.bincount(numbers.ravel(), self._of_pixels(block).ravel(), len(self.pixels))

    @property
    def shares(self) -> NDArray[np.float64]:
        """Each class's share of the mapped area or, without a coordinate system, of the mapped pixels."""
        sizes = (self._square_metres if self._patch else self.pixels)[1:]
        return sizes / (sizes.sum() or 1)

    def rows(self) -> Iterator[Sequence[object]]:
        yield "number", "label", "pixels", "share", "area_m2", "area_km2"
        for number, (label, share) in enumerate(zip(self._labels, self.shares.tolist(), strict=True), start=1):
            area = float(self._square_metres[number])
            areas = (f"{area:.2f}", f"{area / 1e6:.6f}") if self._patch else ("", "")
            yield number, label, int(self.pixels[number]), f"{share:.6f}", *areas

    def _of_pixels(self, block: Window) -> NDArray[np.float64]:
        rows, columns = (np.append(np.arange(first, end, self._patch), end) for first, end in block.toranges())
        corners = self._scene.on_earth(np.stack(np.meshgrid(columns, rows), axis=-1))
        if corners is None:  # the block lies beyond the Earth's edge
            return np.zeros((block.height, block.width))
        diagonals = corners[1:, 1:] - corners[:-1, :-1], corners[1:, :-1] - corners[:-1, 1:]
        heights, widths = np.diff(rows), np.diff(columns)
        areas = np.nan_to_num(np.linalg.norm(np.cross(*diagonals), axis=-1)) / 2 / np.outer(heights, widths)
        return areas.repeat(heights, axis=0).repeat(widths, axis=1)
