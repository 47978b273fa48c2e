"""The one image reader: any supported file to 8-bit RGB, the same way in training and in prediction."""

import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image
from yacs.config import CfgNode

from domainclip.data.decoding import Raster, Source, decode
from domainclip.data.listing import report
from domainclip.errors import DomainClipError, SettingNeeded, require
from domainclip.progress import progress

logger = logging.getLogger(__name__)

# A few dead or saturated pixels must not decide the contrast of every image.
RANGE_PERCENTILES = (0.1, 99.9)


@dataclass(frozen=True)
class ImageReader:
    bands: tuple[int, ...] = ()  # INPUT.BANDS
    value_range: tuple[float, ...] = ()  # INPUT.VALUE_RANGE

    def __post_init__(self) -> None:
        bands, ends = self.bands, self.value_range
        require(
            len(bands) in (0, 1, 3) and all(isinstance(band, int) and band >= 1 for band in bands),
            f"INPUT.BANDS is {bands}, but must be one or three band numbers, counted from 1.",
        )
        numbers = all(isinstance(end, int | float) and math.isfinite(end) for end in ends)
        require(
            not ends or (numbers and len(ends) == 2 and ends[0] < ends[1]),
            f"INPUT.VALUE_RANGE is {ends}, but must be two rising numbers, such as (0, 10000).",
        )

    @classmethod
    def fit(cls, cfg: CfgNode, sources: Iterable[Source]) -> "ImageReader":
        return cls.survey(cfg, sources).reader

    @classmethod
    def survey(cls, cfg: CfgNode, sources: Iterable[Source]) -> "Survey":
        """Check that every training image decodes, and take the value range from them unless it is given."""
        reader = cls.from_dict({}, cfg)
        problems: list[str] = []
        ends, sides, needs_range = [], [], False
        for pixels in reader._decode_all(sources, problems):
            sides.append(min(pixels.values.shape[:2] if isinstance(pixels, Raster) else pixels.size))
            if isinstance(pixels, Raster) and pixels.values.dtype != np.uint8 and not reader.value_range:
                needs_range |= not pixels.window
                if (finite := pixels.values[np.isfinite(pixels.values)]).size:
                    ends += np.percentile(finite.astype(np.float64), RANGE_PERCENTILES).tolist()
        report(problems)
        facts = {"image_side": median_low(sides or [0])}
        if not needs_range:
            return Survey(reader, facts)
        require(len(set(ends)) > 1, "The training images are blank, so give INPUT.VALUE_RANGE.")
        logger.info("INPUT.VALUE_RANGE, taken from the training images: (%g, %g)", min(ends), max(ends))
        if flat := int(np.sum(np.ptp(np.reshape(ends, (-1, 2)), axis=1) < np.ptp(ends) / 255)):
            logger.warning("%d training image(s) are blank in that range. Are all on one scale?", flat)
        return Survey(replace(reader, value_range=(min(ends), max(ends))), facts)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any], cfg: CfgNode) -> Self:
        """The reader that `to_dict` described, but with the values that `cfg` gives."""
        return cls(
            tuple(cfg.INPUT.BANDS or saved.get("bands", ())),
            tuple(cfg.INPUT.VALUE_RANGE or saved.get("value_range", ())),
        )

    def to_dict(self) -> dict[str, Any]:
        return {"bands": list(self.bands), "value_range": list(self.value_range)}

    def __call__(self, source: Source) -> Image.Image:
        pixels = self._decode(source)
        return pixels if isinstance(pixels, Image.Image) else self.to_image(pixels, _name(source))

    def to_image(self, pixels: Raster, name: str) -> Image.Image:
        shallow = pixels.values.dtype == np.uint8
        ends = (pixels.window or (0, 255)) if shallow else (self.value_range or pixels.window)
        require(
            ends,
            f"{name} has more than 8 bits per value and does not say which values are black and white. "
            'Give them in INPUT.VALUE_RANGE, such as "(0, 10000)".',
            SettingNeeded,
        )
        low, high = ends[::-1] if pixels.inverted else ends
        scaled = np.clip((pixels.values.astype(np.float32) - low) * (255 / (high - low)), 0, 255)
        levels = np.rint(np.nan_to_num(scaled)).astype(np.uint8)
        return Image.fromarray(np.broadcast_to(levels, (*levels.shape[:2], 3)))

    def problems(self, sources: Iterable[Source]) -> list[str]:
        """A message for each of the images that cannot be read."""
        problems: list[str] = []
        deque(self._decode_all(sources, problems), maxlen=0)
        return problems

    def _decode_all(self, sources: Iterable[Source], problems: list[str]) -> Iterator[Image.Image | Raster]:
        for source in progress(sources, "Checking", "images"):
            try:
                yield self._decode(source)
            except DomainClipError as error:
                problems.append(str(error))

    def _decode(self, source: Source) -> Image.Image | Raster:
        try:
            return decode(source, self.bands)
        except Exception as error:  # on a damaged file, the decoders raise errors of any type
            cause = getattr(error, "strerror", None) or error
            kind = type(error) if isinstance(error, DomainClipError) else DomainClipError
            raise kind(f"Cannot read {_name(source)}: {str(cause).rstrip('.')}.") from error


class Survey(NamedTuple):
    """What one pass over the training images finds."""

    reader: ImageReader
    facts: dict[str, Any]  # saved with the model, in `training`


def _name(source: Source) -> str:
    if isinstance(source, np.ndarray):
        return f"an array of {source.dtype}"
    return "a PIL image" if isinstance(source, Image.Image) else str(source)
