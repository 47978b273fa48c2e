"""What `domainclip.load` returns."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from domainclip import settings as all_settings
from domainclip.config import build_config, flatten
from domainclip.data.batches import workers
from domainclip.data.decoding import Source
from domainclip.data.formats import is_image
from domainclip.data.images import ImageReader
from domainclip.data.listing import examples, walk
from domainclip.data.names import name_key, readable
from domainclip.data.transforms import evaluation_transform
from domainclip.engine.building import load_trainer
from domainclip.engine.model_file import find_model
from domainclip.errors import DomainClipError, require
from domainclip.inference.transductive import refine

logger = logging.getLogger(__name__)

Images = Source | Iterable[Source]
"""Files, folders, PIL images, and arrays of height x width (x bands): one, or many."""


@dataclass(frozen=True)
class Prediction:
    path: str | None  # None for an image that was given in memory
    ranking: tuple[tuple[str, float], ...] = ()  # labels with their probabilities, the likeliest first
    error: str | None = None  # why the image could not be read

    @property
    def label(self) -> str | None:
        return self.ranking[0][0] if self.ranking else None

    @property
    def probability(self) -> float | None:
        return self.ranking[0][1] if self.ranking else None


class _Scored(NamedTuple):
    unranked: list[Prediction]  # one for each image of a batch
    logits: Tensor  # a row for each that could be read
    features: Tensor


class Model:
    def __init__(self, folder: str | Path, classes: Sequence[str] | None, settings: Mapping[str, object]) -> None:
        saved = find_model(folder)
        require(
            saved.settings,
            f"{saved.path} is a checkpoint of Dassl's, which says neither its method nor its classes. "
            "Evaluate it with domainclip train --eval-only.",
        )
        stored = all_settings.of_saved_model(saved.settings, left_out=("USE_CUDA",))
        self.cfg = cfg = build_config([("the saved model", stored), ("the settings", settings)])
        require(settings.keys() <= flatten(cfg).keys(), f"A setting is not one of {cfg.TRAINER.NAME}'s: {settings}.")
        self.labels: tuple[str, ...] = saved.labels if classes is None else _checked(classes)
        """The classes, as the user wrote them."""
        known = {name_key(label): name for label, name in zip(saved.labels, saved.classes, strict=True)}
        names = (
            saved.classes if classes is None else [known.get(name_key(name), readable(name)) for name in self.labels]
        )
        # Some of its own classes, in whatever order, are scored with all that the model has learned about them.
        is_subset = set(names) <= set(saved.classes)
        self._columns = [saved.classes.index(name) for name in names] if is_subset else slice(None)
        self.trainer = load_trainer(cfg, saved.classes if is_subset else names, saved).eval()
        if not is_subset:
            logger.warning("The model has seen no images of: %s", examples(sorted({*names} - {*saved.classes})))
        self.reader = ImageReader.from_dict(saved.reader or {}, cfg)
        self.image_side: int = saved.training.get("image_side") or max(self.trainer.clip.image.size)
        """Of a typical training image, in pixels."""
        self._transform = evaluation_transform(cfg.INPUT, self.trainer.clip.image.size)

    def predict(self, images: Images, top: int = 3, transductive: bool = False) -> list[Prediction]:
        """A prediction for each image, in order. That of an unreadable one has an `error` and no label.

        Args:
            top: how many labels to rank.
            transductive: let the images inform each other, so that a prediction depends on the whole list.
        """
        return list(self.stream(images, top, transductive))

    def stream(self, images: Images, top: int = 3, transductive: bool = False) -> Iterator[Prediction]:
        """The same, one by one. Unless it is transductive, memory does not grow with the number of images."""
        require(top >= 1, f"top is {top}, but must be at least 1.")
        batches: Iterable[_Scored] = self._scored(images, transductive)
        if transductive and (batches := list(batches)):
            unranked, logits, features = zip(*batches, strict=True)
            refined = refine(torch.cat(logits), torch.cat(features))
            batches = [_Scored(list(chain(*unranked)), refined, torch.empty(0))]
        for batch in batches:
            best = batch.logits.softmax(dim=-1).topk(min(top, len(self.labels)))
            rankings = zip(best.indices.tolist(), best.values.tolist(), strict=True)
            for prediction in batch.unranked:
                if prediction.error:
                    logger.warning("%s", prediction.error)
                    yield prediction
                else:
                    numbers, probabilities = next(rankings)
                    labels = (self.labels[number] for number in numbers)
                    yield Prediction(prediction.path, tuple(zip(labels, probabilities, strict=True)))

    def for_pictures(self) -> Self:
        """The model for images that have been through its `reader`, whose bands must not be picked again."""
        model = copy(self)
        model.reader = ImageReader()
        return model

    def _scored(self, images: Images, with_features: bool) -> Iterator[_Scored]:
        sources, device = _sources(images), self.trainer.clip.precision.device
        threads, size = workers(self.cfg, device), self.cfg.DATALOADER.TEST.BATCH_SIZE
        with ThreadPoolExecutor(max(1, threads)) as pool:
            # Without threads, each image is cut down as it arrives, so a batch never holds many large ones.
            reading = (pool.map if threads else map)(self._read, islice(sources, size))
            while read := list(reading):
                reading = (pool.map if threads else map)(self._read, islice(sources, size))
                pixels = [own for _, own in read if own is not None]
                yield _Scored([prediction for prediction, _ in read], *self._score(pixels, with_features))

    def _read(self, source: Source) -> tuple[Prediction, Tensor | None]:
        path = fspath(source) if isinstance(source, str | PathLike) else None
        try:
            return Prediction(path), self._transform(self.reader(source))
        except DomainClipError as error:
            return Prediction(path, error=str(error)), None

    @torch.no_grad()
    def _score(self, pixels: list[Tensor], with_features: bool) -> tuple[Tensor, Tensor]:
        if not pixels:
            return torch.empty(0, len(self.labels)), torch.empty(0)
        clip = self.trainer.clip
        images = clip.image.normalize(torch.stack(pixels).to(clip.precision.device))
        logits, features = (
            self.trainer.logits_and_features(images) if with_features else (self.trainer.logits(images), torch.empty(0))
        )
        require(not logits.softmax(dim=-1).isnan().any(), "The model gives NaN logits. Its values may be damaged.")
        return logits[:, self._columns].cpu(), features.cpu()


def _checked(classes: Sequence[str]) -> tuple[str, ...]:
    names = () if isinstance(classes, str) else tuple(classes)
    keys = {name_key(name) for name in names if isinstance(name, str)} - {""}
    require(len(keys) == len(names) >= 2, f"The classes are {classes!r}, but must be two or more different names.")
    return names


def _sources(images: Any) -> Iterator[Source]:
    if isinstance(images, str | PathLike):
        path = Path(images).expanduser()
        if not path.is_dir():
            yield str(path) if str(images).startswith("~") else images
            return
        found = (file for folder, names in walk(path) for name in names if is_image(file := str(folder / name)))
        yield next(found, str(path))  # a folder without images is reported like an unreadable file
        yield from found
    elif isinstance(images, Image.Image):
        yield images
    elif hasattr(images, "__array__") and np.ndim(images) in (2, 3):
        yield np.asarray(images)
    else:
        require(
            isinstance(images, Iterable) and not isinstance(images, bytes),
            f"An image is given as {type(images).__name__}, but must be a path, a PIL image or an array.",
        )
        for image in images:
            yield from _sources(image)
