"""From the description of a run to the finished run."""

from collections.abc import Iterable

import torch

from domainclip.data.decoding import Source
from domainclip.data.listing import Listing
from domainclip.data.splits import load_split
from domainclip.data.unlabelled import with_unlabelled
from domainclip.engine import loop
from domainclip.engine.model_file import find_model
from domainclip.engine.run import Run
from domainclip.engine.spec import RunSpec
from domainclip.errors import require
from domainclip.registry import TRAINERS


def prepare(
    spec: RunSpec, listing: Listing | None = None, needs_test: bool = True, unlabelled: Iterable[Source] | None = None
) -> Run:
    """Check the settings and load the data and the weights. Nothing is written to the run's folder yet.

    Args:
        listing: the images, in place of the data set that the settings name.
        needs_test: if False, a training whose split has no test images goes ahead without a test.
        unlabelled: further images for a training to learn from.
    """
    require(spec.eval_only or not spec.model_dir, "--model-dir goes with --eval-only. To train on, use --resume.")
    require(spec.model_dir or spec.load_epoch is None, "--load-epoch goes with --model-dir.")
    model = find_model(spec.model_dir, spec.load_epoch) if spec.model_dir else None
    cfg = spec.configure(model.settings if model else None)
    method = TRAINERS.get(cfg.TRAINER.NAME)
    method.require_files(cfg)
    require(
        unlabelled is None or method.learns_from_unlabelled,
        f"{cfg.TRAINER.NAME} does not learn from unlabelled images. Leave them out, or use Blend.",
    )
    split = load_split(cfg, listing)
    if unlabelled is not None:
        split = with_unlabelled(split, unlabelled, cfg.DATASET.MOST_UNLABELLED)
    return Run.for_evaluation(cfg, split, model) if spec.eval_only else Run.for_training(cfg, split, needs_test)


def launch(
    spec: RunSpec, listing: Listing | None = None, needs_test: bool = True, unlabelled: Iterable[Source] | None = None
) -> Run:
    """Prepare the run and carry it out in the project's own loop."""
    with torch.inference_mode(False), torch.enable_grad():  # a caller may have turned gradients off
        run = prepare(spec, listing, needs_test, unlabelled)
        (loop.evaluate if spec.eval_only else loop.train)(run)
    return run
