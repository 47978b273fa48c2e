"""A run: a learner with an output folder. The project's loop and Dassl's both drive this."""

import logging
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor
from yacs.config import CfgNode

from domainclip.config import anchored, flatten
from domainclip.data.batches import Batch
from domainclip.data.images import ImageReader
from domainclip.data.splits import Split
from domainclip.engine import descriptions, identity, inputs
from domainclip.engine.building import build_trainer, load_trainer
from domainclip.engine.episodes import EpisodicLearner
from domainclip.engine.evaluation import Evaluation
from domainclip.engine.folder import RunFolder
from domainclip.engine.learner import Learner
from domainclip.engine.model_file import SavedModel, epoch_model, read_model, write_model
from domainclip.engine.trainer import Trainer
from domainclip.engine.trust import Trust
from domainclip.errors import require
from domainclip.files import write_csv, write_json
from domainclip.tensors import fingerprint

logger = logging.getLogger(__name__)


def _of_training(cfg: CfgNode, split: Split, unlabelled: str | None) -> dict[str, str | None]:
    return {
        identity.DATA: identity.training_fingerprint(cfg, split),
        identity.NAMES: identity.names_fingerprint(split),
        identity.UNLABELLED: unlabelled,
    }


class Run:
    needs_test = True
    """Whether a training whose split has no test images is refused."""

    def __init__(self, trainer: Trainer, images: inputs.Inputs, fingerprints: Mapping[str, Any]) -> None:
        self.cfg = cfg = trainer.cfg
        kind = EpisodicLearner if cfg.EPISODES.WAYS else Learner
        self.learner = kind(cfg, trainer, images.split, images.reader, images.guard.families)
        self.folder = RunFolder(cfg.OUTPUT_DIR)
        self._fingerprints = {identity.MODEL: None, **fingerprints, **identity.fingerprints_of(trainer)}
        self.identity = flatten(cfg) | self._fingerprints
        self.former_fingerprints = {images.split.fingerprint}
        """How a run folder of format 1 would have identified the same data."""
        self.training: dict[str, Any] = {}
        """What the model was trained on, and for how long. Empty until there is a trained model."""
        self.trust, self._fitted_classes = Trust(), trainer.classes
        self.evaluation: Evaluation | None = None
        self.results: dict[str, Any] | None = None
        """The content of results.json, once the run has been tested."""
        self.guard, self._image_facts = images.guard, images.facts
        self._best: dict[str, Any] = {}
        self._started = self._saved = time.monotonic()

    @classmethod
    def for_training(cls, cfg: CfgNode, split: Split) -> Self:
        images = inputs.for_training(cfg, split, cls.needs_test)
        trainer = build_trainer(cfg, split.classes)
        data = _of_training(cfg, split, identity.unlabelled_fingerprint(images.split))
        run = cls(trainer, images, data)
        # A later version may read images in another way, and a run has to go on as it began.
        if (earlier := run._earlier_reader()) not in (None, images.reader):
            run = cls(trainer, inputs.for_training(cfg, split, cls.needs_test, earlier), data)
        if trainer.state_dict():
            run.guard.train_on([*split.train, *split.val] if trainer.chooses_on_validation else split.train)
        if cls.needs_test and not cfg.TEST.NO_TEST:
            run.guard.require_some(cfg.TEST.SPLIT)
        return run

    @classmethod
    def for_evaluation(cls, cfg: CfgNode, split: Split, model: SavedModel | None) -> Self:
        images = inputs.for_evaluation(cfg, split, model)
        if model is None:
            trainer = build_trainer(cfg, split.classes)
            require(
                not trainer.state_dict(),
                f"{cfg.TRAINER.NAME} has to be trained, so --eval-only needs the --model-dir of a finished run.",
            )
        else:
            trainer = load_trainer(cfg, images.split.classes, model)
        if model and model.path.resolve() != RunFolder(cfg.OUTPUT_DIR).model.resolve():
            tested = {identity.DATA: split.fingerprint, identity.MODEL: fingerprint(model.values)}
            run = cls(trainer, images, {**tested, identity.NAMES: identity.names_fingerprint(split)})
        else:  # without a model, or in the model's own folder, this continues the training's run
            require(
                not (model and cfg.OVERWRITE),
                f"--overwrite could delete the model to evaluate, as {cfg.OUTPUT_DIR} is its own folder.",
            )
            run = cls(trainer, images, _of_training(cfg, split, model.training.get("unlabelled") if model else None))
        if model:
            run.training, run.trust, run._fitted_classes = dict(model.training), model.trust, model.classes
        return run

    @property
    def is_tested(self) -> bool:
        """Whether the training ends in a test."""
        return not self.cfg.TEST.NO_TEST and bool(self.guard.scored(self.cfg.TEST.SPLIT).samples)

    def claimed(self) -> AbstractContextManager[None]:
        return self.folder.claimed(self.identity, self.former_fingerprints, self.cfg.OVERWRITE)

    def summary(self, trains: bool) -> str:
        return descriptions.summary(self.learner, trains)

    def begin(self) -> None:
        """Get ready for the next step, going on from where an earlier attempt stopped."""
        learner, source = self.learner, self._source()
        if source is not self.folder:
            require(source.holds_training, f"There is no run to resume in {source.path}.")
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
            state = {"learner": learner.state(), "reader": learner.batches.reader.to_dict(), "best": self._best}
            self.folder.write_resume({**state, "seconds": seconds})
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
            logger.info("Model saved to %s", self.folder.model)
        self.folder.resume.unlink(missing_ok=True)

    def test(self, part: str | None = None) -> Evaluation:
        """Evaluate, log the result lines, and write the predictions and then the results."""
        part, started = part or self.cfg.TEST.SPLIT, time.monotonic()
        evaluation = self._evaluate(part)
        if not self.cfg.EPISODES.WAYS:
            logits = self.trust.calibrated(evaluation.logits, self.learner.trainer.classes, self._fitted_classes)
            evaluation = replace(evaluation, logits=logits, families=self.guard.families(evaluation.samples))
        seconds = time.monotonic() - started
        logger.info("\n".join([*evaluation.lines(self.cfg.TEST.PER_CLASS_RESULT), *self.learner.trainer.notes]))
        self.evaluation = evaluation
        self.results = descriptions.results(self.learner, evaluation, part, seconds, self.training)
        self.results |= {"temperature": self.trust.temperature, "fingerprints": self._fingerprints}
        write_csv(self.folder.predictions, evaluation.rows())
        write_json(self.folder.results, self.results)
        return evaluation

    def _evaluate(self, part: str) -> Evaluation:
        logger.info("Evaluate on the *%s* set", part)
        self.guard.require_some(part)
        samples, left_out = self.guard.scored(part)
        return replace(self.learner.evaluate(part, samples), left_out=left_out)

    def _source(self) -> RunFolder:
        """The folder to continue from."""
        return RunFolder(self.cfg.RESUME) if self.cfg.RESUME and not self.folder.holds_training else self.folder

    def _earlier_reader(self) -> ImageReader | None:
        """How an earlier attempt at this same run read its images. None if there was no such attempt."""
        source = self._source()
        if not source.holds_training or source.difference(self.identity, self.former_fingerprints):
            return None
        stored = read_model(source.model).reader if source.model.exists() else source.read_resume().get("reader")
        return (
            ImageReader.from_dict(stored, self.cfg)
            if stored
            else inputs.reader_of_format_1(self.cfg, self.learner.split)
        )

    def _end_epoch(self) -> None:
        learner, epoch, every = self.learner, self.learner.epochs_done, self.cfg.TRAIN.CHECKPOINT_FREQ
        validates, saves = self.cfg.TEST.FINAL_MODEL == "best_val", every > 0 and epoch % every == 0
        if validates or saves:
            learner.require_finite()
            learner.finish()
        if saves:
            self._save_model(path := self.folder.path / epoch_model(epoch), self._describe_training(epoch))
            logger.info("Model saved to %s", path)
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
            "unlabelled": identity.unlabelled_fingerprint(self.learner.split),
            **self._image_facts,
            "code": identity.code_of(type(self.learner.trainer)),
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
            self.guard.seen,
            trainer.clip.traits,
            self.trust,
        )

    def _save_model(self, path: Path, training: dict[str, Any]) -> None:
        write_model(self.saved_model(path, training))
