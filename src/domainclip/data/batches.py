"""Batches of images on the device. A batch depends only on its plan, not on the worker that loads it."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from PIL.Image import Image
from torch import Tensor
from yacs.config import CfgNode

from domainclip.clip.image import ImageTower
from domainclip.clip.traits import agree
from domainclip.data import loading, workers
from domainclip.data.images import ImageReader
from domainclip.data.other_bands import STATISTICS
from domainclip.data.splits import Sample, Split
from domainclip.data.transforms import training_transform
from domainclip.errors import require
from domainclip.features import ImageFiles
from domainclip.randomness import derive_seed

_PIXELS_KEPT = 2**29  # by all workers together


def _by_place(batch: tuple[Any, ...], key: Any) -> Any:
    require(
        not isinstance(key, str),
        f"A batch has no key {key!r}, as Dassl's has. Its fields are batch.images, batch.labels and batch.indices.",
    )
    return tuple.__getitem__(batch, key)


class Batch(NamedTuple):
    """What a training step gets. All of it is on the device."""

    images: Tensor  # [batch, 3, height, width], normalised for CLIP
    labels: Tensor
    indices: Tensor  # of these images in their part of the split

    def __getitem__(self, key: Any) -> Any:
        return _by_place(self, key)


class FileBatch(NamedTuple):
    """A batch outside the training steps. Its files are decoded only when `images` is read."""

    files: ImageFiles
    labels: Tensor
    indices: Tensor

    @property
    def images(self) -> Tensor:
        return self.files.pixels

    def __getitem__(self, key: Any) -> Any:
        return _by_place(self, key)


class Plan(NamedTuple):
    """Which samples a batch holds, and how they are augmented."""

    indices: Sequence[int]
    seed: int | None = None  # of the augmentation
    view: int | None = None  # in place of a seed: an augmentation that depends on the image's content alone


class Batches:
    def __init__(self, cfg: CfgNode, tower: ImageTower, reader: ImageReader, split: Split) -> None:
        for key, own in (("SIZE", tower.size), ("PIXEL_MEAN", tower.mean), ("PIXEL_STD", tower.std)):
            stated = cfg.INPUT[key]
            require(
                not stated or agree(stated, own),
                f"INPUT.{key} is {stated}, but the backbone {tower.name} takes {own}. Leave the key out. "
                "It corrects only a weights file, and OpenAI's values only one that is given with a bare architecture.",
            )
        self.reader, self.split = reader, split
        self.training = training_transform(cfg.INPUT, tower.size)
        self._cfg, self._tower = cfg, tower
        self._batch_size = cfg.DATALOADER.TEST.BATCH_SIZE
        self._workers = workers.count(cfg, tower.precision.device)
        self._augmentation = (sorted(cfg.INPUT.TRANSFORMS), list(cfg.INPUT.RRCROP_SCALE))

    def planned(self, samples: Sequence[Sample], plans: Sequence[Plan]) -> Iterator[Batch]:
        """Augmented batches. The transforms draw from a global generator, so the workers are processes."""
        if not plans:
            return
        device = self._tower.precision.device
        sizes = [len(plan.indices) for plan in plans]
        processes = workers.startable(min(self._workers, len(plans) - 1), max(sizes), self._tower.size)
        # A few-shot run reads the same few images many times, so they are kept decoded and the GPU waits less.
        room = _PIXELS_KEPT // max(1, processes) if self._workers and sum(sizes) > len(samples) else 0
        for loaded in workers.in_processes(_Augmenter(samples, self, room), plans, processes, device):
            pixels, labels, indices = (tensor.to(device, non_blocking=True) for tensor in loaded)
            yield Batch(self._tower.normalize(pixels), labels, indices)

    def in_order(
        self, samples: Sequence[Sample], seed: int | None = None, view: int | None = None
    ) -> Iterator[FileBatch]:
        """Every sample once, augmented if there is a seed or a view.

        No file is opened until some batch's pixels are needed. From that batch on, the workers read ahead.
        """
        everything, size = range(len(samples)), self._batch_size
        plans = [Plan(everything[at : at + size], seed, view) for at in everything[::size]]
        loader: Iterator[Tensor] = iter(())
        next_loaded = len(plans)

        def load(number: int) -> Tensor:
            nonlocal loader, next_loaded
            if number < next_loaded:
                loader, next_loaded = self._decoded(samples, plans[number:]), number
            skipped, next_loaded = number - next_loaded, number + 1
            return next(islice(loader, skipped, None))

        key_of = loading.cache_keys(
            self.reader, self._cfg, self._tower, None if view is None else (self._augmentation, view)
        )
        for number, plan in enumerate(plans):
            chosen = [samples[index] for index in plan.indices]
            # A randomly augmented image never comes again, so it gets no key and is not cached.
            keys = [key_of(self.split.digests[sample.path]) for sample in chosen if seed is None]
            numbers = [[sample.label for sample in chosen], list(plan.indices)]
            labels, indices = torch.tensor(numbers, device=self._tower.precision.device)
            measure = partial(self._band_statistics, chosen) if self.reader.other_bands else None
            yield FileBatch(ImageFiles(keys, partial(load, number), measure), labels, indices)

    def _band_statistics(self, samples: Sequence[Sample]) -> Tensor:
        rows = [torch.from_numpy(self.reader(self.split.source(sample)).info[STATISTICS]) for sample in samples]
        return torch.stack(rows).to(self._tower.precision.device)

    def _decoded(self, samples: Sequence[Sample], plans: Sequence[Plan]) -> Iterator[Tensor]:
        if plans[0].seed is not None or plans[0].view is not None:
            yield from (batch.images for batch in self.planned(samples, plans))
            return
        sources = (self.split.source(samples[index]) for plan in plans for index in plan.indices)
        for batch in loading.read_batches(sources, self.reader, self._cfg, self._tower):
            if error := next((attempt.error for attempt in batch.attempts if attempt.error), None):
                raise error
            yield batch.images


class _Augmenter:
    def __init__(self, samples: Sequence[Sample], batches: Batches, room: int) -> None:
        self.samples, self.reader, self.split, self.training = samples, batches.reader, batches.split, batches.training
        self.kept: dict[str, Image] = {}
        self.room = room  # in pixels

    def __call__(self, plan: Plan) -> Batch:
        pixels = torch.stack([self._pixels(index, plan) for index in plan.indices])
        labels = [self.samples[index].label for index in plan.indices]
        return Batch(pixels, torch.tensor(labels), torch.tensor(plan.indices))

    def _pixels(self, index: int, plan: Plan) -> Tensor:
        sample = self.samples[index]
        purpose = (plan.seed, index) if plan.view is None else ("view", plan.view, self.split.digests[sample.path])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(*purpose))
            return self.training(self._image(sample))

    def _image(self, sample: Sample) -> Image:
        image = self.kept.get(sample.path) or self.reader(self.split.source(sample))
        if sample.path not in self.kept and image.width * image.height <= self.room:
            self.kept[sample.path] = image
            self.room -= image.width * image.height
        return image
