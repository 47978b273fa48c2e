"""Choosing among a row's candidate settings on validation images. Only the winner is ever tested."""

import logging
from collections.abc import Callable
from dataclasses import replace

from domainclip.engine.folder import RunFolder
from domainclip.errors import Diverged, require
from domainclip.experiments.job import Candidate, Job
from domainclip.experiments.staleness import Staleness
from domainclip.files import write_json

logger = logging.getLogger(__name__)

SEARCH_FORMAT = 1


def decided(job: Job, carry_out: Callable[[Job], object]) -> Job:
    """Train and validate the job's candidates, record the choice, and return the job that tests the best of them."""
    if not job.candidates:
        return job
    accuracies = [_accuracy(candidate, carry_out) for candidate in job.candidates]
    require(any(own is not None for own in accuracies), "The training of every candidate diverged.")
    best = job.candidates[accuracies.index(max(own for own in accuracies if own is not None))]
    tried = [
        {"settings": own.values, "validation_accuracy": accuracy, "folder": str(own.training.folder)}
        for own, accuracy in zip(job.candidates, accuracies, strict=True)
    ]
    write_json(RunFolder(job.folder).search, {"format": SEARCH_FORMAT, "chosen": best.values, "candidates": tried})
    # Resuming a finished training takes over its model.
    return replace(job, spec=job.spec.with_settings({**best.values, "RESUME": str(best.training.folder)}))


def _accuracy(candidate: Candidate, carry_out: Callable[[Job], object]) -> float | None:
    """None if the training diverged, as it may at a learning rate that is too high."""
    validation = candidate.validation
    if not validation.is_finished(Staleness(validation.cfg.DATASET.ROOT)):
        try:
            carry_out(candidate.training)
        except Diverged as error:
            logger.warning("%s is out of the search. %s", candidate.training.folder, error)
            return None
        carry_out(validation.redone())
    results = RunFolder(validation.folder).read_results()
    assert results
    return results["accuracy"]
