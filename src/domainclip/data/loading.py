"""Reading images in batches as a model is to see them in evaluation and prediction, without augmentation."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor
from yacs.config import CfgNode

from domainclip.clip.image import ImageTower
from domainclip.data.decoding import Source
from domainclip.data.images import ImageReader
from domainclip.data.transforms import evaluation_transform
from domainclip.errors import DomainClipError


class Attempt(NamedTuple):
    path: str | None  # None for an image in memory
    error: DomainClipError | None = None


class ReadBatch(NamedTuple):
    attempts: list[Attempt]  # one for each source
    images: Tensor  # one for each attempt without an error, normalised and on the device


def read_batches(
    sources: Iterable[Source], reader: ImageReader, cfg: CfgNode, tower: ImageTower
) -> Iterator[ReadBatch]:
    """At most one batch is read ahead, so memory does not grow with the number of sources."""
    transform, device = evaluation_transform(cfg.INPUT, tower.size), tower.precision.device
    remaining, threads, size = iter(sources), workers(cfg, device), cfg.DATALOADER.TEST.BATCH_SIZE

    def read(source: Source) -> tuple[Attempt, Tensor | None]:
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        try:
            return Attempt(path), transform(reader(source))
        except DomainClipError as error:
            return Attempt(path, error), None

    with ThreadPoolExecutor(max(1, threads)) as pool:
        # The built-in map shrinks each image before it takes the next, so a batch never holds many large ones.
        start_reading = pool.map if threads else map
        reading = start_reading(read, islice(remaining, size))
        while done := list(reading):
            reading = start_reading(read, islice(remaining, size))
            pixels = [own for _, own in done if own is not None]
            stacked = torch.stack(pixels) if pixels else torch.empty(0, 3, *tower.size)
            yield ReadBatch([attempt for attempt, _ in done], tower.normalize(stacked.to(device)))


def workers(cfg: CfgNode, device: torch.device) -> int:
    """How many workers read images. On a CPU there are none, as they would only take cores from the model."""
    return 0 if device.type == "cpu" else min(cfg.DATALOADER.NUM_WORKERS, os.cpu_count() or 1)
