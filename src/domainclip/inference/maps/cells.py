"""Classifying a scene cell by cell. The results go straight to a file, from which a killed run goes on."""

import json
import logging
import math
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from PIL import Image
from rasterio.windows import Window

from domainclip import files
from domainclip.data import range_check
from domainclip.data.loading import decoder_versions
from domainclip.data.other_bands import empty_bands
from domainclip.data.scenes import Scene
from domainclip.errors import DomainClipError, require
from domainclip.inference.maps.recognition import matching_side
from domainclip.progress import progress

if TYPE_CHECKING:
    from domainclip.inference.model import Model

logger = logging.getLogger(__name__)

NO_DATA, MOST_CELLS, PROGRESS_FORMAT = 0, 100_000_000, 1
RECORD = np.dtype([("number", "<u4"), ("probability", "<f4"), ("margin", "<f4"), ("familiar", "i1")])
"""A cell's class, counted from 1; its probability, and its lead over the second class's; 1, 0, or -1 if unknown."""


@contextmanager
def progress_folder(out: Path) -> Iterator[Path]:
    """The folder for the records behind `out`. It is deleted if the block ends without an error."""
    folder = out.parent / files.RECORDS / f"{out.name}.cells"
    with files.writing(out):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(f"{folder}.lock").acquire(timeout=0)
        except Timeout:
            raise DomainClipError(f"Another process is writing {out}.") from None
    with lock:
        yield folder
        shutil.rmtree(folder, ignore_errors=True)  # Windows keeps a file that is still mapped


class Grid:
    """The cells of a scene, which have `stride` pixels a side, and the window around each."""

    def __init__(self, model: Model, scene: Scene, window: int | str | None, stride: int | str | None) -> None:
        self.model, self.scene = model, scene
        self.side = scene.window_side(matching_side(model, scene) if window is None else window)
        self.stride = self.side if stride is None else scene.pixels(stride, "--stride")
        require(1 <= self.stride <= self.side, f"--stride is {stride}, but must be 1 to the window's {self.side}.")
        self.shape = tuple(math.ceil(length / self.stride) for length in scene.file.shape)
        self.count = math.prod(self.shape)
        require(
            self.count <= MOST_CELLS,
            f"With --stride {self.stride}, {scene.path} has {self.count:,} cells, and the limit is {MOST_CELLS:,}. "
            "Use a larger stride, or a part of the scene.",
        )
        metres, trained = scene.pixel_size(), model.training.get("ground_side")
        logger.info(
            "Windows of %d pixels%s. The training images had %d pixels and covered %s.",
            self.side,
            f" ({self.side * metres:.4g} m)" if metres else "",
            model.image_side,
            f"{trained:.4g} m" if trained else "an unknown size on the ground",
        )

    def window(self, number: int) -> Window:
        row, column = divmod(number, self.shape[1])
        return self.scene.window_around((column + 0.5) * self.stride, (row + 0.5) * self.stride, self.side)

    def outlines(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """[cells, 4, 2]: the places of the cells' corners."""
        rows, columns = np.divmod(numbers, self.shape[1])
        corners = np.stack([columns, rows], axis=-1)[:, None] + np.array([[0, 0], [0, 1], [1, 1], [1, 0]])
        return np.minimum(corners * self.stride, self.scene.file.shape[::-1])

    def classified(self, folder: Path) -> NDArray[Any]:
        """A `RECORD` for each cell, as [rows, columns], mapped from a file in the `progress_folder`."""
        self._require_in_range()
        scene = sha256(bytes(self.scene.path.absolute())).hexdigest()[:16]
        path = folder / f"{scene}-{self._fingerprint()}"
        with files.writing(path):
            for stale in set(folder.glob(f"{scene}-*")) - {path}:
                logger.info("The model, the scene or the cells have changed, so the unfinished map is begun again.")
                stale.unlink()
            self._classify_into(path)
        return np.memmap(path, RECORD, "r", shape=self.shape)

    def _classify_into(self, path: Path) -> None:
        with path.open("ab", buffering=0) as file:
            done = file.tell() // RECORD.itemsize
            file.truncate(done * RECORD.itemsize)
            if done:
                logger.info(f"Going on after {done:,} of {self.count:,} cells.")
            for number, record in self._records(done):
                for skipped in range(done, number, 2**16):  # cells without data
                    file.write(bytes(RECORD.itemsize * min(2**16, number - skipped)))
                file.write(np.array(record, RECORD).tobytes())
                done = number + 1
            file.truncate(self.count * RECORD.itemsize)

    def _records(self, first: int) -> Iterator[tuple[int, tuple[float, ...]]]:
        model, name, waiting = self.model, str(self.scene.path), deque[int]()

        def pictures() -> Iterator[Image.Image]:
            for number in progress(range(first, self.count), "Mapping", "windows", self.count, first):
                raster = model.reader.read_window(self.scene.file, self.window(number))
                if raster.valid.any() and not empty_bands(raster, model.reader.other_bands):
                    waiting.append(number)
                    yield model.reader.to_image(raster, name)

        numbers = {label: number for number, label in enumerate(model.labels, start=1)}
        for prediction in model.for_pictures().stream(pictures(), top=2):
            require(not prediction.error, f"Cannot classify a window of {name}. {prediction.error}")
            (label, best), (_, second) = prediction.ranking
            familiar = -1 if prediction.familiar is None else prediction.familiar
            yield waiting.popleft(), (numbers[label], best, best - second, familiar)

    def _require_in_range(self) -> None:
        reader, name, verdicts = self.model.reader, str(self.scene.path), []
        count = min(self.count, range_check.MOST_SAMPLED) if reader.value_range else 0
        for number in np.random.default_rng(0).choice(self.count, count, replace=False).tolist():
            raster = reader.read_window(self.scene.file, self.window(number))
            if raster.values[raster.valid].any() and not empty_bands(raster, reader.other_bands):
                verdicts.append(range_check.find_outlier(reader, reader.to_image(raster, name), raster, name))
        range_check.require_some_inside(verdicts, self.model.usual_magnitudes)

    def _fingerprint(self) -> str:
        """Of all that the records depend on. A large scene is known by its files' sizes and times."""
        file = self.scene.file
        # A GIS writes overviews and statistics beside a scene that it shows.
        paths = [Path(name) for name in file.files if not name.endswith((".ovr", ".aux.xml"))]
        states = [(path.name, path.stat().st_size, path.stat().st_ctime_ns) for path in paths if path.exists()]
        bands = repr((file.nodatavals, file.descriptions, file.colorinterp))
        parts = PROGRESS_FORMAT, decoder_versions(), self.model.fingerprint, states, bands, self.side, self.stride
        return sha256(json.dumps(parts).encode()).hexdigest()[:32]
