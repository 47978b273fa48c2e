"""A run: a learner with an output folder. The project's loop and Dassl's both drive this."""

import logging
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor
from yacs.config import CfgNode

from domainclip.config import anchored, flatten
from domainclip.data.batches import Batch
from domainclip.data.images import ImageReader
from domainclip.data.listing import examples, report
from domainclip.data.splits import Split
from domainclip.engine import descriptions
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
    """Where nothing is trained, some of the training images are enough to find the value range."""
    some = split.train[:: 1 + len(split.train) // _IMAGES_FOR_VALUE_RANGE]
    return ImageReader.fit(cfg, [split.source(sample) for sample in some])


def _require_unseen(cfg: CfgNode, split: Split, model: SavedModel) -> None:
    seen = [sample.path for sample in split.part(cfg.TEST.SPLIT) if split.digests[sample.path] in model.seen]
    if seen and split.fingerprint != model.training["split_fingerprint"]:
        leak = f"{model.path} was trained on {len(seen)} of the images to evaluate: {examples(seen)}."
        require(cfg.DATASET.SPLIT_BY == "file", f"{leak} Use its own split, or DATASET.SPLIT_BY file to allow this.")
        logger.warning(leak)


class Run:
    def __init__(self, cfg: CfgNode, trainer: Trainer, split: Split, reader: ImageReader) -> None:
        self.cfg = cfg
        self.learner = (EpisodicLearner if cfg.EPISODES.WAYS else Learner)(cfg, trainer, split, reader)
        self.folder = RunFolder(cfg.OUTPUT_DIR)
        self.identity = {
            **flatten(cfg),
            "the data's fingerprint": split.fingerprint,
            "the precision": trainer.clip.precision.name,
            **{f"the {role}'s fingerprint": digest for role, digest in trainer.frozen.items()},
        }
        self.training: dict[str, Any] = {}
        """What the model was trained on, and for how long. Empty until there is a trained model."""
        self.evaluation: Evaluation | None = None
        self.results: dict[str, Any] | None = None
        """The content of results.json, once the run has been tested."""
        self._image_facts: dict[str, Any] = {}
        self._best: dict[str, Any] = {}
        self._started = self._saved = time.monotonic()

    @classmethod
    def for_training(cls, cfg: CfgNode, split: Split, needs_test: bool = True) -> Self:
        require(split.train, f"{cfg.DATASET.NAME} has no training images.")
        require(
            split.val or cfg.TEST.FINAL_MODEL != "best_val",
            "TEST.FINAL_MODEL best_val needs validation images.",
        )
        require(
            split.val or not TRAINERS.get(cfg.TRAINER.NAME).chooses_on_validation,
            f"{cfg.TRAINER.NAME} makes its choices on validation images, and none are left for that.",
        )
        may_skip_test = cfg.TEST.NO_TEST or not needs_test
        require(split.part(cfg.TEST.SPLIT) or may_skip_test, f"TEST.SPLIT is {cfg.TEST.SPLIT}, which has no images.")
        reader, facts = ImageReader.survey(cfg, [split.source(sample) for sample in split.train])
        report(reader.problems([split.source(sample) for sample in (*split.val, *split.test)]))
        run = cls(cfg, build_trainer(cfg, split.classes), split, reader)
        run._image_facts = facts
        return run

    @classmethod
    def for_evaluation(cls, cfg: CfgNode, split: Split, model: SavedModel | None) -> Self:
        if model and model.reader is not None:
            reader = ImageReader.from_dict(model.reader, cfg)
        else:
            reader = reader_for(cfg, split)
        if model is None:
            trainer = build_trainer(cfg, split.classes)
            require(
                not trainer.state_dict(),
                f"{cfg.TRAINER.NAME} has to be trained, so --eval-only needs the --model-dir of a finished run.",
            )
            return cls(cfg, trainer, split, reader)
        _require_unseen(cfg, split, model)
        if split.labels == model.labels and not cfg.DATASET.CLASS_NAMES:
            split = replace(split, classes=model.classes)  # under the names that it was trained with
        run = cls(cfg, load_trainer(cfg, split.classes, model), split, reader)
        run.training = dict(model.training)
        if model.path.resolve() != run.folder.model.resolve():
            run.identity["the evaluated model's fingerprint"] = fingerprint(model.values)
        return run

    @property
    def is_tested(self) -> bool:
        """Whether the training ends in a test."""
        return not self.cfg.TEST.NO_TEST and bool(self.learner.split.part(self.cfg.TEST.SPLIT))

    def claimed(self) -> AbstractContextManager[None]:
        return self.folder.claimed(self.identity)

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
            source.require_same_run(self.identity)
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
        """Save the final model. Only then may the file to resume from go."""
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
        evaluation = self.learner.evaluate(part)
        seconds = time.monotonic() - started
        logger.info("\n".join([*evaluation.lines(self.cfg.TEST.PER_CLASS_RESULT), *self.learner.trainer.notes]))
        self.evaluation = evaluation
        self.results = descriptions.results(self.learner, evaluation, part, seconds, self.training)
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
        values = trainer.state_dict()
        seen = (*split.train, *split.val) if trainer.chooses_on_validation else split.train
        return SavedModel(
            path,
            values,
            anchored(flatten(self.cfg), Path.cwd()),
            trainer.classes,
            split.labels,
            trainer.frozen,
            self.learner.batches.reader.to_dict(),
            training,
            frozenset(split.digests[sample.path] for sample in seen if values),
        )

    def _save_model(self, path: Path, training: dict[str, Any]) -> None:
        write_model(self.saved_model(path, training))
        logger.info("Model saved to %s", path)
