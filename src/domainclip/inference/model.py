"""A trained model that classifies new images."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from PIL import Image
from torch import Tensor

from domainclip.config import anchored, declared, flatten
from domainclip.data.images import ImageReader
from domainclip.data.listing import examples
from domainclip.data.loading import Attempt, ReadBatch, read_batches, without_other_scales
from domainclip.data.names import name_key, readable
from domainclip.data.range_check import find_outlier, require_some_inside
from domainclip.data.transforms import Transform, evaluation_transform
from domainclip.engine.building import load_trainer
from domainclip.engine.folder import RunFolder
from domainclip.engine.identity import code_of
from domainclip.engine.model_file import SavedModel, write_model
from domainclip.engine.run import Run
from domainclip.engine.scoring import require_no_nan
from domainclip.engine.spec import RunSpec
from domainclip.engine.trainer import Trainer
from domainclip.errors import SettingNeeded, require, require_choice
from domainclip.features import ImageFiles, argument_for
from domainclip.files import require_replaceable
from domainclip.inference.evaluating import Report, evaluate
from domainclip.inference.export import export
from domainclip.inference.labelled import Data, Labelled, Paths
from domainclip.inference.sources import Images, single_images
from domainclip.precision import Precision
from domainclip.tensors import fingerprint
from domainclip.transductive import refine

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    path: str | None  # None for an image that was given in memory
    ranking: tuple[tuple[str, float], ...] = ()  # labels with their probabilities, the likeliest first
    error: str | None = None  # why the image could not be read
    needs_setting: bool = False  # whether the error names a setting with which it could be read
    familiar: bool | None = None  # whether it is like the training images; None if the model cannot tell

    @property
    def label(self) -> str | None:
        return self.ranking[0][0] if self.ranking else None

    @property
    def probability(self) -> float | None:
        return self.ranking[0][1] if self.ranking else None


class _Scored(NamedTuple):
    attempts: list[Attempt]  # one for each image of a batch
    logits: Tensor  # a row for each that could be read
    familiar: Sequence[bool | None]
    features: Tensor


class Model:
    """What `domainclip.fit`, `domainclip.train` and `domainclip.load` return.

    Attributes:
        labels: the classes, as the user wrote them.
        results: after `fit` or `train`, the figures and settings that results.json holds. None without an estimate.
        zero_shot_accuracy: after `fit`, the accuracy of zero-shot CLIP on the images of the estimate, in percent.
        summary: after `fit`, a few lines that describe the model and its accuracy.
    """

    def __init__(self, saved: SavedModel, trainer: Trainer, labels: Sequence[str], names: Sequence[str]) -> None:
        self.trainer, self.cfg, self.labels = trainer.eval(), trainer.cfg, tuple(labels)
        self.reader = ImageReader.from_dict(saved.reader or {}, self.cfg)
        self.training = saved.training
        self.results: Mapping[str, Any] | None = None
        self.zero_shot_accuracy: float | None = None
        self.summary = ""
        self.saved, self.names = saved, tuple(names)
        self._uses_cache = True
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
        """After `fit` or `train`, the accuracy on unseen images in percent. None if there is no estimate."""
        return self.results["accuracy"] if self.results else None

    @property
    def image_side(self) -> int:
        """The shorter side of a typical training image, in pixels."""
        return self.training.get("image_side") or max(self.trainer.clip.image.size)

    @property
    def shown_bands(self) -> Sequence[int]:
        """The bands that make the picture. Empty for ordinary pictures, or if they differ between files."""
        return self.reader.bands or self.training.get("shown_bands", ())

    @property
    def usual_magnitudes(self) -> Sequence[float]:
        """How large the values were in training images outside the value range. Similar new images are no error."""
        return self.training.get("usual_magnitudes", ())

    @property
    def temperature(self) -> float:
        """The divisor of the logits that `fit` found. It is 1 for a model that is not calibrated."""
        return self.saved.trust.temperature

    @property
    def fingerprint(self) -> str:
        """A digest of all that the predictions depend on."""
        saved, known = self.saved, declared()
        settings = {key: known[key].effect(value) for key, value in flatten(self.cfg).items() if key in known}
        trust = saved.trust.temperature, saved.trust.limit
        parts = fingerprint(saved.values), code_of(type(self.trainer)), self.trainer.frozen, trust, self.names, settings
        return sha256(repr((*parts, self.reader.to_dict(), self.trainer.clip.precision.name)).encode()).hexdigest()

    @property
    def transform(self) -> Transform:
        """The function that resizes a picture for this model."""
        tower = self.trainer.clip.image
        return evaluation_transform(self.cfg.INPUT, tower.size, tower.resize_mode)

    @property
    def _shots(self) -> int:
        """The mean number of labelled images behind each class that is scored, or 0 if some class had none."""
        has_learnt = self.saved.values and self.trainer.classes == self.saved.classes
        return self.training["shots"]["images"] // len(self.saved.classes) if has_learnt else 0

    def save(self, folder: str | Path) -> None:
        """Write the model, with its present settings, into a folder that `domainclip.load` and the commands take."""
        target = RunFolder(folder)
        require(not target.identity.exists(), f"{target.path} holds a run, whose model is not replaced.")
        require(
            self.labels == self.saved.labels,
            "A model that was loaded with a list of classes cannot be saved. Give the list whenever you load it.",
        )
        write_model(replace(self.saved, path=target.model, settings=anchored(flatten(self.cfg), Path.cwd())))

    def evaluate(
        self,
        data: Data,
        labels: Iterable[Any] | None = None,
        groups: Iterable[Any] | None = None,
        *,
        scenes: Paths | None = None,
        window: int | str | None = None,
        out: str | Path | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> Report:
        """Measure the accuracy on new labelled images, as `domainclip evaluate` does.

        Training images, their near-copies and their patients are left out.

        Args:
            data, labels, groups, scenes: as for `domainclip.fit`. Of data that has a test part, only that is scored.
            window: by default, it covers as much ground as a training image did.
            out: a folder for report.html, results.json and predictions.csv.
            settings: those that describe a table, such as `{"DATASET.LABEL_COLUMN": "finding"}`.
        """
        return evaluate(
            self,
            Labelled(data, labels, groups, scenes, window),
            None if out is None else Path(out).expanduser(),
            settings or {},
        )

    def map(
        self,
        scene: Paths,
        out: str | Path,
        *,
        window: int | str | None = None,
        stride: int | str | None = None,
        colours: Mapping[str, str] | None = None,
    ) -> list[Path]:
        """Classify a large raster cell by cell, as `domainclip predict` does, and return the files that are written.

        Args:
            out: a .tif file for a map, or a .gpkg or .csv file for a row for each cell. A .csv takes several scenes.
            window: pixels, or metres as in "640m". By default, it covers as much ground as a training image did.
            stride: the side of a cell, likewise. The default is the window's.
            colours: for some labels, a colour such as "#1e7a34" or "darkgreen".
        """
        from domainclip.inference.maps.outputs import classify  # its libraries are slow to import

        scenes = [Path(path).expanduser() for path in ([scene] if isinstance(scene, str | PathLike) else scene)]
        return classify(self, scenes, Path(out).expanduser(), window, stride, colours or {})

    def export(self, path: str | Path) -> None:
        """Write the model as an ONNX file, as `domainclip export` does."""
        path = Path(path).expanduser()
        require_choice("The extension of the exported file", path.suffix.lower(), (".onnx",))
        require_replaceable(path)
        precisions = [key for key in self.trainer.settings() if key.endswith(".PREC")]
        spec = RunSpec({**flatten(self.cfg), **dict.fromkeys(precisions, "fp32"), "USE_CUDA": False})
        is_ready = self.trainer.clip.precision == Precision.choose("fp32", use_cuda=False)
        trainer = self.trainer if is_ready else load_trainer(spec.configure(), self.trainer.classes, self.saved)
        export(Model(self.saved, trainer, self.labels, self.names), path)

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
        read = read_batches(single_images(images), self.reader, self.cfg, self.trainer.clip.image, self._uses_cache)
        read = without_other_scales(read, self.usual_magnitudes)
        batches: Iterable[_Scored] = (self._score(batch, transductive) for batch in read)
        if transductive and (batches := list(batches)):
            attempts, logits, familiar, features = zip(*batches, strict=True)
            refined = refine(torch.cat(logits), torch.cat(features), self._shots)
            batches = [_Scored(list(chain(*attempts)), refined, list(chain(*familiar)), torch.empty(0))]
        for batch in batches:
            best = batch.logits.softmax(dim=-1).topk(min(top, len(self.labels)))
            rankings = zip(best.indices.tolist(), best.values.tolist(), batch.familiar, strict=True)
            for path, error, *_ in batch.attempts:
                if error:
                    yield Prediction(path, error=str(error), needs_setting=isinstance(error, SettingNeeded))
                else:
                    numbers, probabilities, is_familiar = next(rankings)
                    labels = (self.labels[number] for number in numbers)
                    yield Prediction(path, tuple(zip(labels, probabilities, strict=True)), familiar=is_familiar)

    def picture_of(self, path: Path) -> Image.Image:
        """One file as the model sees it before resizing. An image outside the model's value range is an error."""
        picture = self.reader(path)
        require_some_inside([find_outlier(self.reader, picture, path, str(path))], self.usual_magnitudes)
        return picture

    def for_pictures(self) -> Self:
        """A copy for images that `reader` has already turned into RGB, so that their bands are not chosen twice.

        These are parts of larger images, which would only push others out of the feature cache.
        """
        model = copy(self)
        model.reader, model._uses_cache = ImageReader(), False
        return model

    def calibrated(self, logits: Tensor) -> Tensor:
        """The model's logits, one for each of its labels, from the trainer's."""
        return self.saved.trust.calibrated(logits, self.trainer.classes, self.saved.classes)[:, self._columns]

    def outputs(self, files: ImageFiles) -> tuple[Tensor, Tensor | None]:
        """The calibrated logits and, if the model can tell, whether each is familiar."""
        trust, images = self.saved.trust, argument_for(self.trainer.logits, files)
        if not trust.knows_familiar:
            return self.calibrated(self.trainer.logits(images)), None
        logits, embeddings = self.trainer.logits_and_embedding(images)
        return self.calibrated(logits), trust.is_familiar(embeddings)

    @torch.no_grad()
    def _score(self, batch: ReadBatch, with_features: bool) -> _Scored:
        if not len(batch.images):
            return _Scored(batch.attempts, torch.empty(0, len(self.labels)), [], torch.empty(0))
        files, features = batch.files, torch.empty(0)
        if with_features:  # this comes first, because it leaves whole descriptions in the feature cache
            logits, features = self.trainer.logits_and_features(argument_for(self.trainer.logits, files))
            logits, familiar = self.calibrated(logits), self.outputs(files)[1]
        else:
            logits, familiar = self.outputs(files)
        require_no_nan(logits, [attempt.path for attempt in batch.attempts if not attempt.error])
        flags = [None] * len(logits) if familiar is None else familiar.tolist()
        return _Scored(batch.attempts, logits.cpu(), flags, features.cpu())


def _checked(classes: Sequence[str]) -> tuple[str, ...]:
    names = () if isinstance(classes, str) else tuple(classes)
    keys = {name_key(name) for name in names if isinstance(name, str)} - {""}
    require(len(keys) == len(names) >= 2, f"The classes are {classes!r}, but must be two or more different names.")
    return names
