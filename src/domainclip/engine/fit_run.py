"""The run behind `fit`. After its training, it finds out how far the model can be trusted."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from domainclip.data.folds import spread_over_classes
from domainclip.data.splits import Sample
from domainclip.engine.evaluation import Evaluation
from domainclip.engine.run import Run
from domainclip.engine.trust import MOST_REFERENCES, Trust, familiarity_limit, fitted_temperature
from domainclip.progress import progress


class _Unseen(NamedTuple):
    """Images, with their logits under a model that was not fitted to them."""

    samples: list[Sample]
    logits: Tensor

    def joined(self, other: _Unseen) -> _Unseen:
        return _Unseen(self.samples + other.samples, torch.cat([self.logits, other.logits]))


class FitRun(Run):
    """It needs no test part. A test part that came with the data is scored, but never used to calibrate."""

    needs_test = False
    _fold_count: int
    _out_of_fold: _Unseen
    _spare: _Unseen  # the images that were held out and may calibrate

    @property
    def is_tested(self) -> bool:
        return not self.cfg.TEST.NO_TEST and bool(self._held_out() or self._out_of_fold.samples)

    def end(self) -> None:
        super().end()  # from here on, a failure loses no training
        self._out_of_fold, self._fold_count = self._cross_validate()
        if not self.learner.split.parts_are_given:
            spare = self._held_out()
        else:
            spare = () if self._fold_count else self.guard.scored("val").samples
        logits, embeddings = self._logits_and_embeddings(spare)
        self._spare = _Unseen(list(spare), logits)
        self.trust = Trust(self._temperature(self._out_of_fold.joined(self._spare)), *self._familiar(embeddings))
        self._save_model(self.folder.model, self.training)

    def _held_out(self) -> Sequence[Sample]:
        return () if self.cfg.TEST.NO_TEST else self.guard.scored(self.cfg.TEST.SPLIT).samples

    def _cross_validate(self) -> tuple[_Unseen, int]:
        learner, train = self.learner, self.learner.split.train
        found = learner.folds() if learner.trainer.cross_validates() else []
        logits = torch.empty(len(train), len(learner.split.classes))
        for fold in progress(found, "Cross-validating", "folds"):
            logits[fold.held_out] = learner.held_out_logits(fold.held_out)
        scored = sorted(place for fold in found for place in fold.scored)
        return _Unseen([train[place] for place in scored], logits[scored]), len(found)

    def _temperature(self, unseen: _Unseen) -> float:
        if not unseen.samples:
            return 1.0
        labels = torch.tensor([sample.label for sample in unseen.samples])
        return fitted_temperature(unseen.logits, labels, len(set(self.guard.families(unseen.samples))))

    def _familiar(self, unseen_embeddings: Tensor) -> tuple[Tensor, float]:
        """The references and the limit."""
        train = self.learner.split.train
        samples = [train[at] for at in spread_over_classes([sample.label for sample in train], MOST_REFERENCES)]
        references = self._logits_and_embeddings(samples)[1]
        references = F.normalize(references, dim=-1).half()
        return references, familiarity_limit(references, self.guard.families(samples), unseen_embeddings)

    def _logits_and_embeddings(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
        """With the embeddings also of the images that left the tower early."""
        logits, embeddings = self.learner.logits_and_embeddings(samples)
        return logits, embeddings if embeddings.any(dim=1).all() else self.learner.frozen_features(samples)

    def _evaluate(self, part: str) -> Evaluation:
        split, held_out = self.learner.split, self._held_out()
        if held_out and split.parts_are_given:
            return super()._evaluate(part)
        has_every_class = len({sample.label for sample in held_out}) == len(split.classes)
        is_enough = has_every_class and len(held_out) >= len(split.train)
        unseen, count = (self._spare, 0) if is_enough else (self._out_of_fold.joined(self._spare), self._fold_count)
        return Evaluation(split, *unseen, left_out=self.guard.scored(part).left_out, folds=count)
