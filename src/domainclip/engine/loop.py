"""The project's own loop: a progress bar, log lines and curves around a run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

from torch import Tensor

from domainclip import log
from domainclip.engine.curves import Curves
from domainclip.engine.run import Run
from domainclip.progress import progress

logger = logging.getLogger(__name__)


def train(run: Run) -> None:
    with _reporting(run, trains=True):
        run.begin()
        learner = run.learner
        curves = Curves(run.folder.tensorboard, learner.steps_done + 1)
        recent: list[dict[str, Tensor]] = []
        for batch in progress(
            learner.remaining_batches(), "Training", "steps", learner.total_steps, learner.steps_done
        ):
            recent.append(run.step(batch))
            in_epoch = learner.steps_done % learner.steps_per_epoch
            if in_epoch % run.cfg.TRAIN.PRINT_FREQ == 0 or learner.is_between_epochs:
                _report(run, recent, curves)
                recent.clear()
        run.end()
        logger.info("Finish training")
        if run.is_tested:
            curves.add([(f"{run.cfg.TEST.SPLIT}/accuracy", learner.steps_done, run.test().accuracy)])


def evaluate(run: Run) -> None:
    with _reporting(run, trains=False):
        run.test()


@contextmanager
def _reporting(run: Run, trains: bool) -> Iterator[None]:
    with run.claimed(), log.file(run.folder.log):
        logger.info(run.summary(trains))
        yield


def _report(run: Run, recent: list[dict[str, Tensor]], curves: Curves) -> None:
    learner = run.learner
    learner.require_finite()
    for step, terms in enumerate(recent, start=learner.steps_done - len(recent) + 1):
        points: dict[str, Tensor | float] = {**terms, "lr": learner.rate_at(step - 1)}
        curves.add((f"train/{name}", step, float(value)) for name, value in points.items())
    epoch, batch = divmod(learner.steps_done - 1, learner.steps_per_epoch)
    means = " ".join(f"{name} {fmean(float(terms[name]) for terms in recent):.4f}" for name in recent[-1])
    logger.info(
        f"epoch [{epoch + 1}/{learner.epochs}] batch [{batch + 1}/{learner.steps_per_epoch}] "
        f"{means} lr {learner.rate_at(learner.steps_done - 1):.4e}"
    )
