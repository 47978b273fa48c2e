"""Batches on the device. What a batch holds depends on its plan alone, not on the worker that loads it."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from hashlib import sha256
from importlib.metadata import version
from itertools import islice
from typing import NamedTuple

import torch
from PIL.Image import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from yacs.config import CfgNode

from domainclip.clip.image import ImageTower
from domainclip.data.images import ImageReader
from domainclip.data.splits import Sample
from domainclip.data.transforms import evaluation_transform, training_transform
from domainclip.errors import DomainClipError, require
from domainclip.features import KeyedImages
from domainclip.randomness import derive_seed

# These turn a file into pixels, so cached features hold for their versions only.
_DECODERS = ("domainclip", "pillow", "torch", "torchvision")
_PIXELS_KEPT_BY_A_WORKER = 2**27


class Batch(NamedTuple):
    images: Tensor  # [batch, 3, height, width], normalised for CLIP
    labels: Tensor
    indices: Tensor  # of these images in their part of the split


class Plan(NamedTuple):
    indices: Sequence[int]
    seed: int | None = None  # of the augmentation; None for the evaluation transform
    view: int | None = None  # in place of a seed: an augmentation that depends on the image's content alone


class Batches:
    def __init__(self, cfg: CfgNode, tower: ImageTower, reader: ImageReader, digests: Mapping[str, str]) -> None:
        for key, own in (("SIZE", tower.size), ("PIXEL_MEAN", tower.mean), ("PIXEL_STD", tower.std)):
            stated = cfg.INPUT[key]
            require(
                not stated or _agree(stated, own),
                f"INPUT.{key} is {stated}, but the backbone {tower.name} takes {own}. Leave the key out.",
            )
        self.reader, self.digests = reader, digests
        self.evaluation = evaluation_transform(cfg.INPUT, tower.size)
        self.training = training_transform(cfg.INPUT, tower.size)
        self._tower = tower
        self._batch_size = cfg.DATALOADER.TEST.BATCH_SIZE
        self._workers = workers(cfg, tower.precision.device)
        self._reading = (*map(version, _DECODERS), reader, cfg.INPUT.INTERPOLATION, tower.size, tower.mean, tower.std)
        self._augmentation = (sorted(cfg.INPUT.TRANSFORMS), list(cfg.INPUT.RRCROP_SCALE))

    def planned(self, samples: Sequence[Sample], plans: Sequence[Plan]) -> Iterator[Batch]:
        device = self._tower.precision.device
        # Workers are what a GPU waits for, and a few-shot run reads the same few images again and again.
        repeats = self._workers and sum(len(plan.indices) for plan in plans) > len(samples)
        processes = min(self._workers, len(plans) - 1) if plans else 0
        loader = DataLoader(
            _PlannedBatches(samples, plans, self, _PIXELS_KEPT_BY_A_WORKER if repeats else 0),
            batch_size=None,
            num_workers=processes,
            # Within a sweep's process the default is to spawn, which imports torch again for every pass.
            multiprocessing_context="fork" if processes and sys.platform == "linux" else None,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # or starting would draw from the trainer's generator
        )
        for loaded in loader:
            if isinstance(loaded, DomainClipError):
                raise loaded
            pixels, labels, indices = (tensor.to(device, non_blocking=True) for tensor in loaded)
            yield Batch(self._tower.normalize(pixels), labels, indices)

    def in_order(self, samples: Sequence[Sample], seed: int | None = None, view: int | None = None) -> Iterator[Batch]:
        """Every sample once: augmented if there is a seed or a view."""
        everything, size = range(len(samples)), self._batch_size
        plans = [Plan(everything[at : at + size], seed, view) for at in everything[::size]]
        return self._keyed(samples, plans, view) if seed is None else self.planned(samples, plans)

    def _keyed(self, samples: Sequence[Sample], plans: Sequence[Plan], view: int | None) -> Iterator[Batch]:
        """No file is opened until some batch's pixels are needed. From that batch on, the workers read ahead."""
        loader: Iterator[Batch] = iter(())
        next_loaded = len(plans)

        def load(number: int) -> Tensor:
            nonlocal loader, next_loaded
            if number < next_loaded:
                loader, next_loaded = self.planned(samples, plans[number:]), number
            skipped, next_loaded = number - next_loaded, number + 1
            return next(islice(loader, skipped, None)).images

        transform = repr(self._reading if view is None else (self._reading, self._augmentation, view))
        for number, plan in enumerate(plans):
            chosen = [samples[index] for index in plan.indices]
            keys = [sha256((transform + self.digests[sample.path]).encode()).hexdigest()[:32] for sample in chosen]
            numbers = [[sample.label for sample in chosen], list(plan.indices)]
            labels, indices = torch.tensor(numbers, device=self._tower.precision.device)
            yield Batch(KeyedImages.deferred(keys, partial(load, number)), labels, indices)


def workers(cfg: CfgNode, device: torch.device) -> int:
    """On a CPU, workers would only take cores from the towers."""
    return 0 if device.type == "cpu" else min(cfg.DATALOADER.NUM_WORKERS, os.cpu_count() or 1)


class _PlannedBatches(Dataset[Batch | DomainClipError]):
    def __init__(self, samples: Sequence[Sample], plans: Sequence[Plan], batches: Batches, room: int) -> None:
        self.samples, self.plans, self.reader, self.digests = samples, plans, batches.reader, batches.digests
        self.evaluation, self.training = batches.evaluation, batches.training
        self.kept: dict[str, Image] = {}
        self.room = room  # in pixels

    def __len__(self) -> int:
        return len(self.plans)

    def __getitem__(self, number: int) -> Batch | DomainClipError:
        plan = self.plans[number]
        try:
            pixels = torch.stack([self._pixels(index, plan) for index in plan.indices])
        except DomainClipError as error:
            return error  # raised in a worker, it would reach the user wrapped in a traceback
        labels = [self.samples[index].label for index in plan.indices]
        return Batch(pixels, torch.tensor(labels), torch.tensor(plan.indices))

    def _pixels(self, index: int, plan: Plan) -> Tensor:
        path = self.samples[index].path
        if plan.seed is None and plan.view is None:
            return self.evaluation(self._image(path))
        purpose = (plan.seed, index) if plan.view is None else ("view", plan.view, self.digests[path])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(*purpose))
            return self.training(self._image(path))

    def _image(self, path: str) -> Image:
        image = self.kept.get(path) or self.reader(path)
        if path not in self.kept and image.width * image.height <= self.room:
            self.kept[path] = image
            self.room -= image.width * image.height
        return image


def _agree(stated: Sequence[object], own: Sequence[float]) -> bool:
    return len(stated) == len(own) and all(
        isinstance(value, int | float) and abs(value - true) < 1e-3 for value, true in zip(stated, own, strict=True)
    )
