"""The learner trains and evaluates a trainer on a split. Folders, logs and the loop are left to its callers."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor
from yacs.config import CfgNode

from domainclip.data.batches import Batch, Batches, FileBatch, Plan
from domainclip.data.folds import Fold, folds
from domainclip.data.images import ImageReader
from domainclip.data.splits import Sample, Split
from domainclip.engine.cuda_graph import Gradients, Graphed
from domainclip.engine.evaluation import Evaluation
from domainclip.engine.optimizer import build_optimizer, learning_rate, restart_step
from domainclip.engine.scoring import require_no_nan
from domainclip.engine.trainer import Progress, Trainer, TrainingData
from domainclip.errors import Diverged, require
from domainclip.features import argument_for
from domainclip.progress import progress
from domainclip.randomness import derive_seed, permutation, reproducible

# With float16, steps are skipped until the loss scale is low enough. A few-shot run has no steps to spare.
_FIRST_LOSS_SCALE = 2.0**10

Families = Callable[[Sequence[Sample]], Sequence[int]]
"""Gives a number for each image, shared by those that may not be divided between fitting and scoring."""


class Learner:
    """Its batches, random draws and learning rate depend only on the seed and `steps_done`, so it resumes exactly."""

    def __init__(
        self, cfg: CfgNode, trainer: Trainer, split: Split, reader: ImageReader, families: Families | None = None
    ) -> None:
        self.cfg = cfg
        self.trainer = trainer
        self.split = split
        self.steps_done = 0
        precision = trainer.clip.precision
        self.batches = Batches(cfg, trainer.clip.image, reader, split)
        self.folds = cache(partial(_folds, split.train, families, cfg.SEED))
        self._data = TrainingData(split, self.batches, precision.device, self.folds)
        self._parameters = [parameter for parameter in trainer.parameters() if parameter.requires_grad]
        self._scaler = torch.GradScaler(
            precision.device.type, _FIRST_LOSS_SCALE, enabled=precision.dtype == torch.float16
        )
        # Kept on the device, so that a step never waits for it.
        self._finite = torch.tensor(True, device=precision.device)
        is_graphed = cfg.TRAIN.CUDA_GRAPH and precision.device.type == "cuda"
        self._graphed = Graphed(self._differentiate, trainer) if is_graphed else None

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        return build_optimizer(self._parameters, self.cfg.OPTIM)

    @property
    def steps_per_epoch(self) -> int:
        options = self.cfg.DATALOADER.TRAIN_X
        batches = len(self.split.train) / options.BATCH_SIZE
        return max(1, math.floor(batches) if options.DROP_LAST else math.ceil(batches))

    @property
    def total_steps(self) -> int:
        options = self.cfg.OPTIM
        if not self._parameters:
            return 0
        return options.STEPS_PER_SHOT * self._most_shots or options.MAX_EPOCH * self.steps_per_epoch

    @cached_property
    def _most_shots(self) -> int:
        return max(self.shots(), default=0)

    @property
    def epochs(self) -> int:
        return math.ceil(self.total_steps / self.steps_per_epoch)

    @property
    def epochs_done(self) -> int:
        return self.epochs if self.steps_done == self.total_steps else self.steps_done // self.steps_per_epoch

    @property
    def is_between_epochs(self) -> bool:
        return self._is_between_epochs(self.steps_done)

    def _is_between_epochs(self, steps: int) -> bool:
        return steps % self.steps_per_epoch == 0 or steps == self.total_steps

    @property
    def progress(self) -> Progress:
        restart = restart_step(self.cfg.OPTIM, self.total_steps)
        ends_epoch = self._is_between_epochs(self.steps_done + 1)
        return Progress(self.steps_done, self.total_steps, self.epochs_done, self.epochs, restart, ends_epoch)

    def shots(self) -> list[int]:
        """How many training images each class really has."""
        return list(Counter(sample.label for sample in self.split.train).values())

    def rate_at(self, step: int) -> float:
        return learning_rate(self.cfg.OPTIM, step, self.steps_per_epoch, self.total_steps)

    def prepare(self) -> None:
        with self._evaluating("prepare"):
            self.trainer.prepare(self._data)

    def remaining_batches(self) -> Iterator[Batch]:
        plans = [plan for epoch in range(self.epochs) for plan in self._plans(epoch)]
        return self.batches.planned(self.split.train, plans[self.steps_done : self.total_steps])

    def step(self, batch: Batch) -> dict[str, Tensor]:
        """Update the parameters once, and return the terms of the loss."""
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate_at(self.steps_done)
        self.trainer.train()
        with reproducible(self.cfg.SEED, "step", self.steps_done):
            with torch.no_grad():
                self.trainer.before_step(self.progress)
            terms, gradients = (self._graphed or self._differentiate)(batch)
            for parameter, gradient in zip(self._parameters, gradients, strict=True):
                parameter.grad = gradient
            self._scaler.step(self.optimizer)
            self._scaler.update()
            self.optimizer.zero_grad()
            with torch.no_grad():
                self._after_step(batch)
        self._finite &= terms["loss"].isfinite()
        self.steps_done += 1
        return dict(terms)

    def require_finite(self) -> None:
        require(
            torch.stack([self._finite, *(parameter.isfinite().all() for parameter in self._parameters)]).all(),
            f"The loss or a parameter became NaN or infinite within {self.steps_done} steps. "
            f"Try an OPTIM.LR below {self.cfg.OPTIM.LR}.",
            Diverged,
        )

    def finish(self) -> None:
        self._data.has_ended = self.steps_done == self.total_steps
        with self._evaluating("finish"):
            self.trainer.finish(self._data)

    def evaluate(self, part: str, samples: Sequence[Sample] | None = None) -> Evaluation:
        """Evaluate on the validation or the test part, or on only those `samples` of it."""
        samples = self.split.part(part) if samples is None else samples
        require(samples, f"The {part} part of {self.cfg.DATASET.NAME} has no images.")
        with self._evaluating("evaluate"):
            return self._evaluate(part, samples)

    def logits_and_embeddings(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
        """The results of `Trainer.logits_and_embedding` for these images, on the CPU."""
        trainer = self.trainer
        parts = [(torch.empty(0, len(trainer.classes)), torch.empty(0, trainer.clip.embed_dim))]
        with self._evaluating("evaluate"):
            for batch in self._with_progress(samples):
                logits, embedding = trainer.logits_and_embedding(argument_for(trainer.logits, batch.files))
                parts.append((_checked(logits, samples, batch), embedding.cpu()))
        logits, embeddings = map(torch.cat, zip(*parts, strict=True))
        return logits, embeddings

    def frozen_features(self, samples: Sequence[Sample]) -> Tensor:
        with self._evaluating("evaluate"):
            return self._data.features(self.trainer.frozen_features, self.batches.in_order(samples))[0].cpu()

    def held_out_logits(self, held_out: Sequence[int]) -> Tensor:
        """The logits of the training images at these places, under a model that is fitted to the others."""
        with self._evaluating("cross-validate"):
            places = torch.tensor(held_out, device=self._data.labels.device)
            logits = self.trainer.held_out_logits(self._data, places)
        require_no_nan(logits, [self.split.train[place].path for place in held_out])
        return logits.cpu()

    def state(self) -> dict[str, Any]:
        """What an exact resume needs."""
        return {
            "steps_done": self.steps_done,
            "values": {**self.trainer.state_dict(), **dict(self.trainer.named_buffers())},
            "optimizer": self.optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.steps_done = state["steps_done"]
        self.trainer.load_values(state["values"], "The file to resume from")
        self.optimizer.load_state_dict(state["optimizer"])
        self._scaler.load_state_dict(state["scaler"])

    def _plans(self, epoch: int) -> list[Plan]:
        order = permutation(len(self.split.train), self.cfg.SEED, "order", epoch)
        size, seed = self.cfg.DATALOADER.TRAIN_X.BATCH_SIZE, derive_seed(self.cfg.SEED, "augment", epoch)
        return [Plan(order[step * size : (step + 1) * size], seed) for step in range(self.steps_per_epoch)]

    def _differentiate(self, batch: Batch) -> Gradients:
        loss = self._loss(batch)
        terms = {"loss": loss} if isinstance(loss, Tensor) else loss
        self._scaler.scale(terms["loss"]).backward()
        return {name: term.detach() for name, term in terms.items()}, [p.grad for p in self._parameters]

    def _loss(self, batch: Batch) -> Tensor | Mapping[str, Tensor]:
        return self.trainer.loss(batch)

    def _after_step(self, batch: Batch) -> None:
        self.trainer.after_step(batch)

    def _evaluate(self, part: str, samples: Sequence[Sample]) -> Evaluation:
        logits = [
            _checked(self.trainer.logits(argument_for(self.trainer.logits, batch.files)), samples, batch)
            for batch in self._with_progress(samples)
        ]
        return Evaluation(self.split, samples, torch.cat(logits))

    def _with_progress(self, samples: Sequence[Sample]) -> Iterator[FileBatch]:
        with progress(None, "Evaluating", "images", len(samples)) as bar:
            for batch in self.batches.in_order(samples):
                yield batch
                bar.update(len(batch.labels))

    @contextmanager
    def _evaluating(self, purpose: str) -> Iterator[None]:
        self.trainer.eval()
        with reproducible(self.cfg.SEED, purpose), torch.no_grad():
            yield


def _folds(samples: Sequence[Sample], families: Families | None, seed: int) -> list[Fold]:
    return folds([sample.label for sample in samples], families(samples) if families else range(len(samples)), seed)


def _checked(logits: Tensor, samples: Sequence[Sample], batch: FileBatch) -> Tensor:
    require_no_nan(logits, [samples[index].path for index in batch.indices.tolist()])
    return logits.float().cpu()
