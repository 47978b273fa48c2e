"""The one image reader: any supported file to 8-bit RGB, the same way in training and in prediction."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from statistics import median_low
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from yacs.config import CfgNode

from domainclip.data.decoders.raster import Raster
from domainclip.data.decoding import Source, decode
from domainclip.data.listing import examples, report
from domainclip.data.other_bands import STATISTICS, BandFinder, band_statistics, require_bands
from domainclip.data.value_range import RangeFinder
from domainclip.errors import DomainClipError, SettingNeeded, require
from domainclip.progress import progress

logger = logging.getLogger(__name__)

REVISION = 2
_NO_RANGE = (
    "it has more than 8 bits per value and does not say which values are black and white; "
    'give them in INPUT.VALUE_RANGE, such as "(0, 10000)"'
)


@dataclass(frozen=True)
class ImageReader:
    bands: tuple[int, ...] = ()  # INPUT.BANDS
    value_range: tuple[float, ...] = ()  # INPUT.VALUE_RANGE
    logarithmic: bool = False  # whether brightness follows the logarithm of the values in that range
    fitted: bool = False  # whether the range, if any, came from the training images; a file's window then comes first
    revision: int = REVISION  # of the decoders: a model goes on reading images as it did in training
    # These two leave the picture as it is, so they stay out of the `repr` by which its features are cached.
    other_bands: tuple[int, ...] = field(default=(), repr=False)  # INPUT.OTHER_BANDS
    band_count: int = field(default=0, repr=False)  # of the training images, if `other_bands` came from them

    def __post_init__(self) -> None:
        bands, ends = self.bands, self.value_range
        require(
            len(bands) in (0, 1, 3) and all(isinstance(band, int) and band >= 1 for band in bands),
            f"INPUT.BANDS is {bands}, but must be one or three band numbers, counted from 1.",
        )
        require(
            all(isinstance(band, int) and band >= 1 for band in self.other_bands),
            f"INPUT.OTHER_BANDS is {self.other_bands}, but must be band numbers, counted from 1.",
        )
        numbers = all(isinstance(end, int | float) and math.isfinite(end) for end in ends)
        require(
            not ends or (numbers and len(ends) == 2 and ends[0] < ends[1]),
            f"INPUT.VALUE_RANGE is {ends}, but must be two rising numbers, such as (0, 10000).",
        )
        require(self.revision <= REVISION, "The model was saved by a newer domainclip, which reads images differently.")

    @classmethod
    def fit(cls, cfg: CfgNode, sources: Iterable[Source]) -> ImageReader:
        return cls.survey(cfg, sources).reader

    @classmethod
    def survey(cls, cfg: CfgNode, sources: Iterable[Source], every_band: bool = False) -> Survey:
        """Check that every training image decodes, and find their value range and, if asked, their other bands."""
        reader, finder, failures, sides = cls.from_dict({}, cfg), RangeFinder(), _Failures(), []
        require(every_band or not reader.other_bands, f"{cfg.TRAINER.NAME} makes no use of INPUT.OTHER_BANDS here.")
        stale, deep, bands = [], 0, BandFinder()
        for source, pixels in reader._decode_all(sources, failures, every_band):
            bands.add(pixels)
            sides.append(min(pixels.values.shape[:2] if isinstance(pixels, Raster) else pixels.size))
            if isinstance(pixels, Raster) and pixels.has_stale_window:
                stale.append(_name(source))
            if isinstance(pixels, Raster) and pixels.values.dtype != np.uint8:
                deep += 1
                if not reader.value_range:
                    finder.add(pixels, _name(source))
        report(failures.messages())
        if stale:
            logger.warning("The DICOM windows of these files miss their values, and are not used: %s", examples(stale))
        if reader.value_range and sides and not deep:
            logger.warning("INPUT.VALUE_RANGE has no effect on the training images, as they have 8 bits per value.")
        if not reader.value_range:
            ends, logarithmic = finder.scale()
            reader = replace(reader, value_range=ends, logarithmic=logarithmic, fitted=True)
        if every_band and not reader.other_bands:
            others, count = bands.others()
            reader = replace(reader, other_bands=others, band_count=count)
        return Survey(
            reader, {"image_side": median_low(sides or [0]), **({"shown_bands": bands.shown} if bands.shown else {})}
        )

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any], cfg: CfgNode) -> Self:
        """The reader that `to_dict` described, but with the values that `cfg` gives."""
        reader = cls(
            tuple(cfg.INPUT.BANDS or saved.get("bands", ())),
            tuple(cfg.INPUT.VALUE_RANGE or saved.get("value_range", ())),
            fitted=saved.get("fitted", False) and not cfg.INPUT.VALUE_RANGE,
            revision=saved.get("revision", 1) if saved else REVISION,
            other_bands=tuple(cfg.INPUT.OTHER_BANDS or saved.get("other_bands", ())),
            band_count=0 if cfg.INPUT.OTHER_BANDS else saved.get("band_count", 0),
        )
        fitted_to = len(saved.get("other_bands", ())) if saved else len(reader.other_bands)
        require(
            len(reader.other_bands) == fitted_to,
            f"INPUT.OTHER_BANDS names {len(reader.other_bands)} band(s), but the model was fitted to {fitted_to}.",
        )
        # A range that is given later, such as one in decibels, may have no logarithm.
        return replace(reader, logarithmic=saved.get("logarithmic", False) and reader.value_range[0] > 0)

    def to_dict(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}

    def __call__(self, source: Source) -> Image.Image:
        try:
            pixels = decode(source, self.bands, self.revision, bool(self.other_bands))
        except Exception as error:  # on a damaged file, the decoders raise errors of any type
            kind = type(error) if isinstance(error, DomainClipError) else DomainClipError
            raise kind(f"Cannot read {_name(source)}: {_cause(error)}.") from error
        if not isinstance(pixels, Image.Image):
            return self.to_image(pixels, _name(source))
        if self.other_bands:
            require_bands(pixels, self.other_bands, self.band_count, _name(source))
        return pixels

    def read_window(self, file: Any, window: Any, every_band: bool | None = None) -> Raster:
        """Part of a scene that rasterio has open. By default, every band is read if the model uses them."""
        from domainclip.data.decoders.gis import read_window

        try:
            every_band = bool(self.other_bands) if every_band is None else every_band
            return read_window(file, self.bands, self.revision, every_band, window)
        except DomainClipError as error:
            raise type(error)(f"Cannot read {file.name}: {_cause(error)}.") from error

    def uses_range(self, pixels: Raster) -> bool:
        """Whether `value_range` scales these values, rather than their 8 bits or the file's own window."""
        own_window = pixels.window and (self.fitted or not self.value_range)
        return pixels.values.dtype != np.uint8 and not own_window

    def to_image(self, pixels: Raster, name: str) -> Image.Image:
        require(self.value_range or not self.uses_range(pixels), f"Cannot read {name}: {_NO_RANGE}.", SettingNeeded)
        levels = pixels.values
        if levels.dtype != np.uint8 or pixels.window or pixels.inverted:
            with np.errstate(over="ignore"):  # fill values lie at the limits of float32
                levels = np.rint(np.nan_to_num(np.clip(self._brightness(pixels, pixels.values), 0, 255))).astype(
                    np.uint8
                )
        if pixels.valid.any() and not pixels.valid.all():  # black would look like water
            levels = np.where(pixels.valid[..., None], levels, levels[pixels.valid].mean(axis=0).astype(np.uint8))
        planes = [Image.fromarray(plane) for plane in np.moveaxis(levels, -1, 0)]
        picture = Image.merge("RGB", planes * (3 // len(planes)))
        if self.other_bands:
            require_bands(pixels, self.other_bands, self.band_count, name)
            picture.info[STATISTICS] = band_statistics(
                pixels, self.other_bands, lambda values: self._brightness(pixels, values) / 255
            )
        return picture

    def _brightness(self, pixels: Raster, values: NDArray[Any]) -> NDArray[Any]:
        """0 for black and 255 for white, not yet clipped."""
        values, ends = values.astype(np.float32), pixels.window or (0, 255)
        if self.uses_range(pixels):
            ends = self.value_range
            if self.logarithmic:
                values, ends = np.log(np.maximum(values, ends[0])), tuple(map(math.log, ends))
        elif pixels.curve:
            values, ends = pixels.curve(values), (0, 1)
        black, white = ends[::-1] if pixels.inverted else ends
        return (values - black) * (255 / (white - black))

    def problems(self, sources: Iterable[Source]) -> list[str]:
        """One message for each cause that keeps images from being read."""
        failures = _Failures()
        for source, pixels in self._decode_all(sources, failures):
            if self.fitted and not self.value_range and isinstance(pixels, Raster) and self.uses_range(pixels):
                failures.add(source, _NO_RANGE)
        return failures.messages()

    def _decode_all(
        self, sources: Iterable[Source], failures: _Failures, every_band: bool = False
    ) -> Iterator[tuple[Source, Image.Image | Raster]]:
        for source in progress(sources, "Checking", "images"):
            try:
                yield source, decode(source, self.bands, self.revision, every_band)
            except Exception as error:  # of any type, as in __call__
                failures.add(source, _cause(error))


class Survey(NamedTuple):
    """What one pass over the training images finds."""

    reader: ImageReader
    facts: dict[str, Any]  # saved with the model, in `training`


class _Failures:
    """The images that cannot be read, grouped by cause."""

    def __init__(self) -> None:
        self._groups: dict[str, tuple[str, list[str]]] = {}

    def add(self, source: Source, cause: str) -> None:
        kind = re.split(r": | \((?=\d)", cause)[0]  # without one file's details, such as its size or an offset
        self._groups.setdefault(kind, (cause, []))[1].append(_name(source))

    def messages(self) -> list[str]:
        return [
            f"Cannot read {first}: {cause}."
            + (f" The same goes for {len(others):,} more: {examples(others, 5)}." if others else "")
            for cause, (first, *others) in self._groups.values()
        ]


def _cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).rstrip(".")


def _name(source: Source) -> str:
    if isinstance(source, np.ndarray):
        return f"an array of {source.dtype}"
    return "a PIL image" if isinstance(source, Image.Image) else str(source)
