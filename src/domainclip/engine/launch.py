"""From the description of a run to the finished run."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from domainclip.data.splits import load_split
from domainclip.engine import loop
from domainclip.engine.model_file import find_model
from domainclip.engine.run import Run
from domainclip.engine.spec import RunSpec
from domainclip.errors import require
from domainclip.registry import TRAINERS


def prepare(spec: RunSpec) -> Run:
    """Check the settings and load the data and the weights. Nothing is written to the run's folder yet."""
    require(spec.eval_only or not spec.model_dir, "--model-dir goes with --eval-only. To train on, use --resume.")
    require(spec.model_dir or spec.load_epoch is None, "--load-epoch goes with --model-dir.")
    model = find_model(spec.model_dir, spec.load_epoch) if spec.model_dir else None
    cfg = spec.configure(model.settings if model else None)
    TRAINERS.get(cfg.TRAINER.NAME).require_files(cfg)
    split = load_split(cfg)
    return Run.for_evaluation(cfg, split, model) if spec.eval_only else Run.for_training(cfg, split)


def launch(spec: RunSpec) -> Run:
    """Prepare the run and carry it out in the project's own loop."""
    with gradients_on():
        run = prepare(spec)
        (loop.evaluate if spec.eval_only else loop.train)(run)
    return run


@contextmanager
def gradients_on() -> Iterator[None]:
    """A caller may have turned gradients off."""
    with torch.inference_mode(False), torch.enable_grad():
        yield
