"""A trained model that classifies new images."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from PIL import Image
from torch import Tensor

from domainclip.config import anchored, flatten
from domainclip.data.images import ImageReader
from domainclip.data.listing import examples
from domainclip.data.loading import Attempt, read_batches, without_other_scales
from domainclip.data.names import name_key, readable
from domainclip.data.range_check import find_outlier, require_some_inside
from domainclip.engine.building import load_trainer
from domainclip.engine.folder import RunFolder
from domainclip.engine.model_file import SavedModel, write_model
from domainclip.engine.run import Run
from domainclip.engine.scoring import require_no_nan
from domainclip.engine.spec import RunSpec
from domainclip.engine.trainer import Trainer
from domainclip.errors import SettingNeeded, require
from domainclip.inference.sources import Images, single_images
from domainclip.transductive import refine

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    path: str | None  # None for an image that was given in memory
    ranking: tuple[tuple[str, float], ...] = ()  # labels with their probabilities, the likeliest first
    error: str | None = None  # why the image could not be read
    needs_setting: bool = False  # whether the error names a setting with which it could be read

    @property
    def label(self) -> str | None:
        return self.ranking[0][0] if self.ranking else None

    @property
    def probability(self) -> float | None:
        return self.ranking[0][1] if self.ranking else None


class _Scored(NamedTuple):
    attempts: list[Attempt]  # one for each image of a batch
    logits: Tensor  # a row for each that could be read
    features: Tensor


class Model:
    """What `domainclip.fit`, `domainclip.train` and `domainclip.load` return.

    Attributes:
        labels: the classes, as the user wrote them.
        results: after `fit` or `train`, the figures and settings that results.json holds. None without a test.
        zero_shot_accuracy: after `fit`, the accuracy of zero-shot CLIP on the held-out images, in percent.
        summary: after `fit`, a few lines that describe the model and its accuracy.
    """

    def __init__(self, saved: SavedModel, trainer: Trainer, labels: Sequence[str], names: Sequence[str]) -> None:
        self.trainer, self.cfg, self.labels = trainer.eval(), trainer.cfg, tuple(labels)
        self.reader = ImageReader.from_dict(saved.reader or {}, self.cfg)
        self.training = saved.training
        self.results: Mapping[str, Any] | None = None
        self.zero_shot_accuracy: float | None = None
        self.summary = ""
        self._saved = saved
        # A model that was narrowed to some of its own classes scores all of them, and drops the other columns.
        is_narrowed = tuple(names) != trainer.classes and set(names) <= set(trainer.classes)
        self._columns = [trainer.classes.index(name) for name in names] if is_narrowed else slice(None)

    @classmethod
    def of_run(cls, run: Run) -> Self:
        """The model of a run that has just finished, without loading it again."""
        saved = run.saved_model(run.folder.model, run.training)
        model = cls(saved, run.learner.trainer, saved.labels, saved.classes)
        model.results = run.results
        return model

    @classmethod
    def of_saved(cls, saved: SavedModel, classes: Sequence[str] | None, spec: RunSpec) -> Self:
        require(
            saved.settings or (classes and "TRAINER.NAME" in spec.settings),
            f"{saved.path} is a checkpoint of Dassl's, which records neither its method nor its classes. Give the "
            "classes, the setting TRAINER.NAME, and the config file and any other settings that it was trained with.",
            SettingNeeded,
        )
        labels = saved.labels if classes is None else _checked(classes)
        known = {name_key(label): name for label, name in zip(saved.labels, saved.classes, strict=True)}
        names = saved.classes if classes is None else [known.get(name_key(name), readable(name)) for name in labels]
        unseen = sorted({*names} - {*saved.classes})
        trainer = load_trainer(spec.configure(saved.settings), names if unseen else saved.classes, saved)
        if unseen and saved.classes:
            logger.warning("The model has seen no images of: %s", examples(unseen))
        return cls(saved, trainer, labels, names)

    @property
    def accuracy(self) -> float | None:
        """After `fit` or `train`, the accuracy on the test images in percent. None if there was no test."""
        return self.results["accuracy"] if self.results else None

    @property
    def image_side(self) -> int:
        """The shorter side of a typical training image, in pixels."""
        return self.training.get("image_side") or max(self.trainer.clip.image.size)

    @property
    def usual_magnitudes(self) -> Sequence[float]:
        """How large the values were in training images outside the value range. Similar new images are no error."""
        return self.training.get("usual_magnitudes", ())

    @property
    def _shots(self) -> int:
        """The mean number of labelled images behind each class that is scored, or 0 if some class had none."""
        has_learnt = self._saved.values and self.trainer.classes == self._saved.classes
        return self.training["shots"]["images"] // len(self._saved.classes) if has_learnt else 0

    def save(self, folder: str | Path) -> None:
        """Write the model, with its present settings, into a folder that `domainclip.load` and the commands take."""
        target = RunFolder(folder)
        require(not target.identity.exists(), f"{target.path} holds a run, whose model is not replaced.")
        require(
            self.labels == self._saved.labels,
            "A model that was loaded with a list of classes cannot be saved. Give the list whenever you load it.",
        )
        write_model(replace(self._saved, path=target.model, settings=anchored(flatten(self.cfg), Path.cwd())))

    def __repr__(self) -> str:
        return f"<Model {self.cfg.TRAINER.NAME} on {self.trainer.clip.name}: {examples(self.labels, most=5)}>"

    def predict(self, images: Images, top: int = 3, transductive: bool = False) -> list[Prediction]:
        """A prediction for each image, in order. That of an unreadable one has an `error` and no label.

        Args:
            top: how many labels to rank.
            transductive: let the images inform each other, so that a prediction depends on the whole list.
        """
        predictions = list(self.stream(images, top, transductive))
        if errors := [prediction.error for prediction in predictions if prediction.error]:
            logger.warning("%d of %d images have no label. The first: %s", len(errors), len(predictions), errors[0])
        return predictions

    def stream(self, images: Images, top: int = 3, transductive: bool = False) -> Iterator[Prediction]:
        """Like `predict`, but one by one. Unless it is transductive, memory does not grow with the number of images."""
        require(top >= 1, f"top is {top}, but must be at least 1.")
        read = read_batches(single_images(images), self.reader, self.cfg, self.trainer.clip.image)
        read = without_other_scales(read, self.usual_magnitudes)
        batches: Iterable[_Scored] = (self._score(*batch, transductive) for batch in read)
        if transductive and (batches := list(batches)):
            attempts, logits, features = zip(*batches, strict=True)
            refined = refine(torch.cat(logits), torch.cat(features), self._shots)
            batches = [_Scored(list(chain(*attempts)), refined, torch.empty(0))]
        for batch in batches:
            best = batch.logits.softmax(dim=-1).topk(min(top, len(self.labels)))
            rankings = zip(best.indices.tolist(), best.values.tolist(), strict=True)
            for path, error, _ in batch.attempts:
                if error:
                    yield Prediction(path, error=str(error), needs_setting=isinstance(error, SettingNeeded))
                else:
                    numbers, probabilities = next(rankings)
                    labels = (self.labels[number] for number in numbers)
                    yield Prediction(path, tuple(zip(labels, probabilities, strict=True)))

    def picture_of(self, path: Path) -> Image.Image:
        """One file as the model sees it before resizing. An image outside the model's value range is an error."""
        picture = self.reader(path)
        require_some_inside([find_outlier(self.reader, picture, path, str(path))], self.usual_magnitudes)
        return picture

    def for_pictures(self) -> Self:
        """A copy for images that `reader` has already turned into RGB, so that their bands are not chosen twice."""
        model = copy(self)
        model.reader = ImageReader()
        return model

    @torch.no_grad()
    def _score(self, attempts: list[Attempt], images: Tensor, with_features: bool) -> _Scored:
        if not len(images):
            return _Scored(attempts, torch.empty(0, len(self.labels)), torch.empty(0))
        trainer = self.trainer
        logits, features = trainer.logits_and_features(images) if with_features else (trainer.logits(images), None)
        require_no_nan(logits, [attempt.path for attempt in attempts if not attempt.error])
        return _Scored(attempts, logits[:, self._columns].cpu(), torch.empty(0) if features is None else features.cpu())


def _checked(classes: Sequence[str]) -> tuple[str, ...]:
    names = () if isinstance(classes, str) else tuple(classes)
    keys = {name_key(name) for name in names if isinstance(name, str)} - {""}
    require(len(keys) == len(names) >= 2, f"The classes are {classes!r}, but must be two or more different names.")
    return names
