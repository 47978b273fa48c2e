"""Batches on the device. What a batch holds depends on its plan alone, not on the worker that loads it."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from yacs.config import CfgNode

from domainclip.clip.image import ImageTower
from domainclip.data.images import ImageReader
from domainclip.data.splits import Sample
from domainclip.data.transforms import Transform, evaluation_transform, training_transform
from domainclip.errors import DomainClipError, require
from domainclip.randomness import derive_seed


class Batch(NamedTuple):
    images: Tensor  # [batch, 3, height, width], normalised for CLIP
    labels: Tensor
    indices: Tensor  # of these images in their part of the split


class Plan(NamedTuple):
    indices: Sequence[int]
    seed: int | None = None  # of the augmentation; None for the evaluation transform


class Batches:
    def __init__(self, cfg: CfgNode, tower: ImageTower, reader: ImageReader) -> None:
        for key, own in (("SIZE", tower.size), ("PIXEL_MEAN", tower.mean), ("PIXEL_STD", tower.std)):
            stated = cfg.INPUT[key]
            require(
                not stated or _agree(stated, own),
                f"INPUT.{key} is {stated}, but the backbone {tower.name} takes {own}. Leave the key out.",
            )
        self.reader = reader
        self._tower = tower
        self._transforms = (
            evaluation_transform(cfg.INPUT, tower.size),
            training_transform(cfg.INPUT, tower.size),
        )
        self._batch_size = cfg.DATALOADER.TEST.BATCH_SIZE
        self._most_workers = min(cfg.DATALOADER.NUM_WORKERS, os.cpu_count() or 1)

    @property
    def _workers(self) -> int:
        """On a CPU, workers would only take cores from the towers."""
        return 0 if self._tower.precision.device.type == "cpu" else self._most_workers

    def planned(self, samples: Sequence[Sample], plans: Sequence[Plan]) -> Iterator[Batch]:
        device = self._tower.precision.device
        loader = DataLoader(
            _PlannedBatches(samples, plans, self.reader, *self._transforms),
            batch_size=None,
            num_workers=min(self._workers, len(plans) - 1) if plans else 0,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # or starting would draw from the trainer's generator
        )
        for loaded in loader:
            if isinstance(loaded, DomainClipError):
                raise loaded
            pixels, labels, indices = (tensor.to(device, non_blocking=True) for tensor in loaded)
            yield Batch(self._tower.normalize(pixels), labels, indices)

    def in_order(self, samples: Sequence[Sample], seed: int | None = None) -> Iterator[Batch]:
        """Every sample once: augmented if there is a seed."""
        everything, size = range(len(samples)), self._batch_size
        return self.planned(samples, [Plan(everything[at : at + size], seed) for at in everything[::size]])


class _PlannedBatches(Dataset[Batch | DomainClipError]):
    def __init__(
        self,
        samples: Sequence[Sample],
        plans: Sequence[Plan],
        reader: ImageReader,
        evaluation: Transform,
        training: Transform,
    ) -> None:
        self.samples, self.plans, self.reader = samples, plans, reader
        self.evaluation, self.training = evaluation, training

    def __len__(self) -> int:
        return len(self.plans)

    def __getitem__(self, number: int) -> Batch | DomainClipError:
        indices, seed = self.plans[number]
        try:
            pixels = torch.stack([self._pixels(index, seed) for index in indices])
        except DomainClipError as error:
            return error  # raised in a worker, it would reach the user wrapped in a traceback
        return Batch(pixels, torch.tensor([self.samples[index].label for index in indices]), torch.tensor(indices))

    def _pixels(self, index: int, seed: int | None) -> Tensor:
        image = self.reader(self.samples[index].path)
        if seed is None:
            return self.evaluation(image)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(seed, index))
            return self.training(image)


def _agree(stated: Sequence[object], own: Sequence[float]) -> bool:
    return len(stated) == len(own) and all(
        isinstance(value, int | float) and abs(value - true) < 1e-3 for value, true in zip(stated, own, strict=True)
    )
