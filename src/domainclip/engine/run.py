"""A run: a learner with an output folder. The project's loop and Dassl's both drive this."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor
from yacs.config import CfgNode

from domainclip.config import anchored, flatten
from domainclip.data import range_check
from domainclip.data.batches import Batch
from domainclip.data.ground import typical_ground_side
from domainclip.data.images import ImageReader
from domainclip.data.splits import Sample, Split
from domainclip.engine import descriptions, identity, leaks
from domainclip.engine.building import build_trainer, load_trainer
from domainclip.engine.episodes import EpisodicLearner
from domainclip.engine.evaluation import Evaluation
from domainclip.engine.folder import RunFolder
from domainclip.engine.learner import Learner
from domainclip.engine.model_file import SavedModel, epoch_model, read_model, write_model
from domainclip.engine.trainer import Trainer
from domainclip.errors import require
from domainclip.files import write_csv, write_json
from domainclip.registry import TRAINERS
from domainclip.tensors import fingerprint

logger = logging.getLogger(__name__)

_IMAGES_FOR_VALUE_RANGE = 200


def reader_for(cfg: CfgNode, split: Split) -> ImageReader:
    """The reader for a run that trains nothing, for which some of the training images give the value range."""
    some = split.train[:: 1 + len(split.train) // _IMAGES_FOR_VALUE_RANGE]
    return ImageReader.fit(cfg, [split.source(sample) for sample in some])


def _require_in_range(reader: ImageReader, split: Split, samples: Sequence[Sample], facts: Mapping[str, Any]) -> None:
    verdicts = range_check.sample_outliers(reader, [split.source(sample) for sample in samples])
    range_check.require_some_inside(verdicts, facts.get("usual_sides", ()))


class Run:
    def __init__(self, trainer: Trainer, guard: leaks.Guard, reader: ImageReader, data_fingerprint: str) -> None:
        self.cfg = cfg = trainer.cfg
        self.learner = (EpisodicLearner if cfg.EPISODES.WAYS else Learner)(cfg, trainer, guard.split, reader)
        self.folder = RunFolder(cfg.OUTPUT_DIR)
        self.identity = identity.identity_of(trainer, data_fingerprint)
        self.former_fingerprints = {guard.split.fingerprint}
        """How a run folder of format 1 would have identified the same data."""
        self.training: dict[str, Any] = {}
        """What the model was trained on, and for how long. Empty until there is a trained model."""
        self.evaluation: Evaluation | None = None
        self.results: dict[str, Any] | None = None
        """The content of results.json, once the run has been tested."""
        self._guard = guard
        self._image_facts: dict[str, Any] = {}
        self._best: dict[str, Any] = {}
        self._started = self._saved = time.monotonic()

    @classmethod
    def for_training(cls, cfg: CfgNode, split: Split, needs_test: bool = True) -> Self:
        """Every image that the run will use is decoded first, so that a damaged one costs no training time."""
        chooses = TRAINERS.get(cfg.TRAINER.NAME).chooses_on_validation
        tested = () if cfg.TEST.NO_TEST else split.part(cfg.TEST.SPLIT)
        require(split.train, f"{cfg.DATASET.NAME} has no training images.")
        require(split.val or cfg.TEST.FINAL_MODEL != "best_val", "TEST.FINAL_MODEL best_val needs validation images.")
        require(
            split.val or not chooses,
            f"{cfg.TRAINER.NAME} makes its choices on validation images, and none are left for that.",
        )
        require(tested or cfg.TEST.NO_TEST or not needs_test, f"TEST.SPLIT is {cfg.TEST.SPLIT}, which has no images.")
        sources = [split.source(sample) for sample in split.train]
        reader, facts = ImageReader.survey(cfg, sources)
        verdicts = range_check.sample_outliers(reader, sources)
        range_check.require_some_inside(verdicts)
        facts |= {"ground_side": typical_ground_side(sources), "usual_sides": range_check.usual_sides(verdicts)}
        guard = leaks.Guard(cfg, split, reader)
        guard.require_readable([*tested, *(split.val if identity.uses_validation(cfg) else ())])
        _require_in_range(reader, split, tested, facts)
        trainer = build_trainer(cfg, split.classes)
        if trainer.state_dict():
            guard.train_on([*split.train, *split.val] if chooses else split.train)
        if tested and needs_test:
            guard.require_some(cfg.TEST.SPLIT)
        run = cls(trainer, guard, reader, identity.training_fingerprint(cfg, split))
        run._image_facts = facts
        return run

    @classmethod
    def for_evaluation(cls, cfg: CfgNode, split: Split, model: SavedModel | None) -> Self:
        reader = ImageReader.from_dict(model.reader, cfg) if model and model.reader else reader_for(cfg, split)
        if model and split.labels == model.labels and not cfg.DATASET.CLASS_NAMES:
            split = replace(split, classes=model.classes)  # under the names that it was trained with
        guard = leaks.Guard(cfg, split, reader)
        if model:
            guard.recall(model.seen, model.training.get("split_fingerprint"), model.path)
        guard.require_readable(split.part(cfg.TEST.SPLIT))
        _require_in_range(reader, split, split.part(cfg.TEST.SPLIT), model.training if model else {})
        trainer = load_trainer(cfg, split.classes, model) if model else build_trainer(cfg, split.classes)
        require(
            model or not trainer.state_dict(),
            f"{cfg.TRAINER.NAME} has to be trained, so --eval-only needs the --model-dir of a finished run.",
        )
        # A model that is evaluated in its own folder, or that needs no training, continues the run of that folder.
        is_foreign = model is not None and model.path.resolve() != RunFolder(cfg.OUTPUT_DIR).model.resolve()
        require(
            is_foreign or not (model and cfg.OVERWRITE),
            f"--overwrite could delete the model to evaluate, as {cfg.OUTPUT_DIR} is its own folder.",
        )
        run = cls(
            trainer, guard, reader, split.fingerprint if is_foreign else identity.training_fingerprint(cfg, split)
        )
        run.training = dict(model.training) if model else {}
        if model and is_foreign:
            run.identity[identity.MODEL] = fingerprint(model.values)
        return run

    @property
    def is_tested(self) -> bool:
        """Whether the training ends in a test."""
        return not self.cfg.TEST.NO_TEST and bool(self._guard.scored(self.cfg.TEST.SPLIT).samples)

    def claimed(self) -> AbstractContextManager[None]:
        return self.folder.claimed(self.identity, self.former_fingerprints, self.cfg.OVERWRITE)

    def summary(self, trains: bool) -> str:
        return descriptions.summary(self.learner, trains)

    def begin(self) -> None:
        """Get ready for the next step, going on from where an earlier attempt stopped."""
        learner, source = self.learner, self.folder
        if self.cfg.RESUME and not (source.model.exists() or source.resume.exists()):
            source = RunFolder(self.cfg.RESUME)
            require(
                source.model.exists() or source.resume.exists(),
                f"There is no run to resume in {source.path}.",
            )
            difference = source.difference(self.identity, self.former_fingerprints)
            require(not difference, f"{source.path} holds another run: {difference}.")
        if source.model.exists():
            logger.info("Training has already finished: loading %s", source.model)
            model = read_model(source.model)
            learner.trainer.load_values(model.values, str(model.path))
            learner.steps_done, self.training = learner.total_steps, dict(model.training)
            return
        self._started = self._saved = time.monotonic()
        learner.prepare()
        if source.resume.exists():
            state = source.read_resume()
            learner.restore(state["learner"])
            self._best = state["best"]
            self._started -= state["seconds"]
            logger.info("Resuming after step %d of %d", learner.steps_done, learner.total_steps)

    def step(self, batch: Batch) -> dict[str, Tensor]:
        learner = self.learner
        terms = learner.step(batch)
        if learner.is_between_epochs:
            self._end_epoch()
        if time.monotonic() - self._saved >= self.cfg.TRAIN.RESUME_SECONDS:
            learner.require_finite()
            seconds = time.monotonic() - self._started
            self.folder.write_resume({"learner": learner.state(), "best": self._best, "seconds": seconds})
            self._saved = time.monotonic()
        return terms

    def end(self) -> None:
        """Save the final model, and only then delete the file to resume from."""
        learner = self.learner
        if not self.training:
            learner.require_finite()
            if self._best:
                logger.info("Keeping the model of epoch %d, the best on validation", self._best["epoch"])
                learner.trainer.load_values(self._best["values"], "The best epoch")
            else:
                learner.finish()
            self.training = self._describe_training(self._best.get("epoch", learner.epochs_done))
        if not self.folder.model.exists():
            self._save_model(self.folder.model, self.training)
        self.folder.resume.unlink(missing_ok=True)

    def test(self, part: str | None = None) -> Evaluation:
        """Evaluate, log the result lines, and write the predictions and then the results."""
        part, started = part or self.cfg.TEST.SPLIT, time.monotonic()
        logger.info("Evaluate on the *%s* set", part)
        self._guard.require_some(part)
        samples, left_out = self._guard.scored(part)
        evaluation = replace(self.learner.evaluate(part, samples), left_out=left_out)
        seconds = time.monotonic() - started
        logger.info("\n".join([*evaluation.lines(self.cfg.TEST.PER_CLASS_RESULT), *self.learner.trainer.notes]))
        self.evaluation = evaluation
        self.results = descriptions.results(self.learner, evaluation, part, seconds, self.training)
        self.results["model_fingerprint"] = self.identity.get(identity.MODEL)
        write_csv(self.folder.predictions, evaluation.rows())
        write_json(self.folder.results, self.results)
        return evaluation

    def _end_epoch(self) -> None:
        learner, epoch, every = self.learner, self.learner.epochs_done, self.cfg.TRAIN.CHECKPOINT_FREQ
        validates, saves = self.cfg.TEST.FINAL_MODEL == "best_val", every > 0 and epoch % every == 0
        if validates or saves:
            learner.require_finite()
            learner.finish()
        if saves:
            self._save_model(self.folder.path / epoch_model(epoch), self._describe_training(epoch))
        if validates:
            accuracy = learner.evaluate("val").accuracy
            logger.info("epoch [%d/%d] validation accuracy %.2f%%", epoch, learner.epochs, accuracy)
            if accuracy > self._best.get("accuracy", -1):
                values = {key: value.clone() for key, value in learner.trainer.state_dict().items()}
                self._best = {"accuracy": accuracy, "epoch": epoch, "values": values}

    def _describe_training(self, epoch: int) -> dict[str, Any]:
        return {
            "dataset": self.cfg.DATASET.NAME,
            "classes": self.cfg.DATASET.SUBSAMPLE_CLASSES,
            "shots": descriptions.shots(self.learner),
            "seed": self.cfg.SEED,
            "split_fingerprint": self.learner.split.fingerprint,
            **self._image_facts,
            "epoch": epoch,
            "seconds": round(time.monotonic() - self._started, 2),
        }

    def saved_model(self, path: Path, training: dict[str, Any]) -> SavedModel:
        """The trainer as it is now, with all that is needed to load it again."""
        trainer, split = self.learner.trainer, self.learner.split
        return SavedModel(
            path,
            trainer.state_dict(),
            anchored(flatten(self.cfg), Path.cwd()),
            trainer.classes,
            split.labels,
            trainer.frozen,
            self.learner.batches.reader.to_dict(),
            training,
            self._guard.seen,
            trainer.clip.traits,
        )

    def _save_model(self, path: Path, training: dict[str, Any]) -> None:
        write_model(self.saved_model(path, training))
        logger.info("Model saved to %s", path)
