"""From what a caller gives to `fit` or `evaluate` to a listing of labelled images."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, cast

from domainclip.data.formats import is_vector
from domainclip.data.images import ImageReader
from domainclip.data.in_memory import list_images
from domainclip.data.labels.columns import TableOptions
from domainclip.data.listing import Listing
from domainclip.data.own import absolute, read_own_data
from domainclip.errors import require

logger = logging.getLogger(__name__)

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]
Data = str | PathLike[str] | Iterable[Any]
"""A folder of class folders, a table, files of points and polygons, or images whose labels are given beside them."""


@dataclass(frozen=True)
class Labelled:
    """The arguments of `fit` and `evaluate` that describe the data."""

    data: Data
    labels: Iterable[Any] | None
    groups: Iterable[Any] | None
    scenes: Paths | None
    window: int | str | None

    def check(self, out: str | Path | None) -> None:
        require(
            self.vector_files or (self.scenes is None and self.window is None),
            "Scenes and a window go with points or polygons, in a .gpkg, .geojson or .shp file.",
        )
        if not (paths := self.vector_files or ([self.path] if self.path else [])):
            require(self.labels is not None, "Images need labels, one for each.")
            return
        is_alone = self.labels is None and self.groups is None
        require(is_alone, f"{paths[0]} has its own labels and groups, so give none beside it.")
        for path in paths:
            require(path.exists(), f"There is no folder or file {path}.")
            is_inside = out is not None and Path(out).expanduser().resolve().is_relative_to(path.resolve())
            require(
                not is_inside, f"{out} is inside {path}, where it would be taken for a class. Choose a folder outside."
            )

    @property
    def path(self) -> Path | None:
        """The folder or the table, if that is what the data is."""
        is_path = isinstance(self.data, str | PathLike) and not self.vector_files
        return Path(str(self.data)).expanduser() if is_path else None

    @property
    def vector_files(self) -> list[Path]:
        given = self.data if isinstance(self.data, list | tuple) else [self.data]
        are_vectors = all(isinstance(own, str | PathLike) and is_vector(str(own)) for own in given)
        return _paths(given) if are_vectors else []

    def listing(self, settings: Mapping[str, object], reader: ImageReader, default_window: int | str) -> Listing:
        """`settings` may describe a table's or a layer's columns."""
        options = TableOptions(*(str(settings.get(key, "")) for key in TableOptions.KEYS))
        if self.path:
            return read_own_data(absolute(self.path), options)
        if not self.vector_files:
            require(not options, "The DATASET settings describe a table, but these labels come from no table.")
            return list_images(cast(Iterable[Any], self.data), () if self.labels is None else self.labels, self.groups)
        # These modules are imported only when needed, because their libraries are slow to import.
        from domainclip.data.labels.vectors import read_layers
        from domainclip.data.labels.windows import list_windows

        scenes = _paths(self.scenes or options.images or [])
        require(
            scenes, f"{self.vector_files[0]} needs the scenes that it was drawn on: --images, or scenes= in Python."
        )
        layers = [own for path in self.vector_files for own in read_layers(path, options.label, options.group)]
        if self.window is None:
            logger.info("No --window is given, so it is %s.", default_window)
        return list_windows(layers, scenes, default_window if self.window is None else self.window, reader)


def _paths(given: Any) -> list[Path]:
    return list(dict.fromkeys(map(absolute, [given] if isinstance(given, str | PathLike) else given)))
