"""Reading images in batches as a model is to see them in evaluation and prediction, without augmentation."""

import logging
import math
import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from itertools import batched, islice, takewhile, tee
from typing import NamedTuple, TypeIs

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor
from yacs.config import CfgNode

from domainclip.clip.image import ImageTower
from domainclip.data import workers
from domainclip.data.decoding import Source
from domainclip.data.digests import file_digest
from domainclip.data.formats import Library, head, library_for
from domainclip.data.images import ImageReader
from domainclip.data.in_memory import digest_of
from domainclip.data.listing import examples
from domainclip.data.other_bands import STATISTICS
from domainclip.data.range_check import Outlier, find_outlier
from domainclip.data.transforms import evaluation_transform
from domainclip.errors import DomainClipError
from domainclip.features import ImageFiles

logger = logging.getLogger(__name__)

MANY_FILES = 256
_NEIGHBOURS, _MOST_SHARE_OF_OUTLIERS = 256, 0.1
# These turn a file into pixels, so cached features hold for their versions only.
_DECODERS = ("domainclip", "imagecodecs", "pillow", "pydicom", "rasterio", "torch", "torchvision")


@cache
def decoder_versions() -> tuple[str, ...]:
    return tuple(map(version, _DECODERS))


def cache_keys(reader: ImageReader, cfg: CfgNode, tower: ImageTower, view: object = None) -> Callable[[str], str]:
    """The function from an image's digest to its key in the feature cache. `view` describes a fixed augmentation."""
    reading = (decoder_versions(), reader, cfg.INPUT.INTERPOLATION, tower.size, tower.mean, tower.std)
    transform = repr((reading, view or tower.resize_mode))
    return lambda digest: sha256((transform + digest).encode()).hexdigest()[:32]


class Attempt(NamedTuple):
    path: str | None  # None for an image in memory
    error: DomainClipError | None = None
    outlier: Outlier | None = None  # for an image that was read, but lies outside the value range
    key: str = ""  # in the feature cache
    band_statistics: NDArray[np.float32] | None = None


class _Read(NamedTuple):
    attempt: Attempt
    pixels: Tensor | None


class ReadBatch(NamedTuple):
    attempts: list[Attempt]  # one for each source
    images: Tensor  # one for each attempt without an error, normalised and on the device

    @property
    def files(self) -> ImageFiles:
        """The images with their keys, so that the feature cache knows them."""
        rows = [attempt.band_statistics for attempt in self.attempts if attempt.band_statistics is not None]
        measure = (lambda: torch.tensor(np.array(rows), device=self.images.device)) if rows else None
        return ImageFiles([attempt.key for attempt in self.attempts if attempt.key], lambda: self.images, measure)


def read_batches(
    sources: Iterable[Source], reader: ImageReader, cfg: CfgNode, tower: ImageTower, with_keys: bool = False
) -> Iterator[ReadBatch]:
    """Only a few batches are read ahead, so memory does not grow with the number of sources."""
    transform, device = evaluation_transform(cfg.INPUT, tower.size, tower.resize_mode), tower.precision.device
    count, size = workers.count(cfg, device), cfg.DATALOADER.TEST.BATCH_SIZE
    key_of = cache_keys(reader, cfg, tower)

    def read(source: Source) -> _Read:
        path = os.fspath(source) if _is_file(source) else None
        try:
            picture = reader(source)
            outlier = find_outlier(reader, picture, source, path or "an image")
            key = key_of(_digest(source, picture)) if with_keys else ""
            return _Read(Attempt(path, None, outlier, key, picture.info.get(STATISTICS)), transform(picture))
        except DomainClipError as error:
            return _Read(Attempt(path, error), None)

    def stacked(done: Sequence[_Read]) -> tuple[list[Attempt], Tensor]:
        pixels = [own.pixels for own in done if own.pixels is not None]
        return [own.attempt for own in done], torch.stack(pixels) if pixels else torch.empty(0, 3, *tower.size)

    def read_paths(task: Sequence[str | _Read]) -> tuple[list[Attempt], Tensor]:
        return stacked([read(own) if isinstance(own, str) else own for own in task])

    startable = workers.startable(count, size, tower.size) if workers.ARE_FORKED else 0
    sources, processes = _with_process_count(sources, startable, size) if startable else (sources, 0)
    if processes:
        # Threads would compete with the model for the interpreter.
        # An image in memory is read here, as a copy of it may lack its file and its format.
        items = (os.fspath(own) if _is_file(own) else read(own) for own in sources)
        batches = workers.in_processes(read_paths, batched(items, size, strict=False), processes, device)
    else:
        batches = map(stacked, workers.in_threads(read, sources, count, size))
    for attempts, pixels in batches:
        yield ReadBatch(attempts, tower.normalize(pixels.to(device, non_blocking=True)))


def _with_process_count(sources: Iterable[Source], most: int, batch_size: int) -> tuple[Iterable[Source], int]:
    """The same sources, and a process for each batch of the files that they begin with. A few files repay none."""
    sources, ahead = tee(sources)
    files = len(list(takewhile(_is_file, islice(ahead, max(MANY_FILES, most * batch_size)))))
    return sources, min(most, math.ceil(files / batch_size)) if files >= MANY_FILES else 0


def _is_file(source: Source) -> TypeIs[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def _digest(source: Source, picture: Image) -> str:
    """The digest that a split has for the same image, except where GDAL may have read further files beside it."""
    if not _is_file(source):
        return digest_of(source)
    path = os.fspath(source)
    return digest_of(picture) if library_for(path, head(path)) is Library.RASTERIO else file_digest(path)


def without_other_scales(batches: Iterable[ReadBatch], usual: Collection[float]) -> Iterator[ReadBatch]:
    """Turn images outside the value range into errors, unless they are a few among ordinary ones.

    A batch with too many of them is held back until enough of the following images have been seen to tell.
    """
    recent: deque[bool] = deque(maxlen=_NEIGHBOURS)
    held: list[ReadBatch] = []
    tolerated: list[str] = []

    def is_outlier(attempt: Attempt) -> bool:
        return attempt.outlier is not None and not attempt.outlier.is_like_any(usual)

    def refusing(batch: ReadBatch) -> ReadBatch:
        kept = [not is_outlier(attempt) for attempt in batch.attempts if not attempt.error]
        attempts = [
            Attempt(own.path, own.outlier.error) if own.outlier and is_outlier(own) else own for own in batch.attempts
        ]
        return ReadBatch(attempts, batch.images[torch.tensor(kept, dtype=torch.bool)])

    for batch in batches:
        held.append(batch)
        recent.extend(is_outlier(attempt) for attempt in batch.attempts if not attempt.error)
        are_few = sum(recent) <= max(1, _MOST_SHARE_OF_OUTLIERS * len(recent)) and not all(recent)
        if are_few or not any(is_outlier(attempt) for own in held for attempt in own.attempts):
            tolerated += [attempt.path or "an image" for own in held for attempt in own.attempts if is_outlier(attempt)]
            yield from held
            held.clear()
        elif sum(len(own.attempts) for own in held) >= _NEIGHBOURS:
            yield from map(refusing, held)
            held.clear()
    yield from map(refusing, held)
    if tolerated:
        message = "%d image(s) are blank in the model's value range, and were taken for night or cloud: %s"
        logger.warning(message, len(tolerated), examples(tolerated))
