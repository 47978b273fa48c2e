"""Fitting a model to a user's own images, holding out those that can be spared to measure its accuracy."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from domainclip.api.training import folder_or_temporary
from domainclip.config import build_config, flatten
from domainclip.data.in_memory import list_images
from domainclip.data.listing import examples
from domainclip.engine.building import build_trainer
from domainclip.engine.evaluation import Evaluation
from domainclip.engine.folder import RunFolder
from domainclip.engine.launch import launch
from domainclip.engine.learner import Learner
from domainclip.engine.run import Run
from domainclip.engine.spec import RunSpec
from domainclip.errors import require
from domainclip.files import write_text
from domainclip.inference.model import Model
from domainclip.inference.sources import Images, single_images
from domainclip.registry import TRAINERS
from domainclip.settings import GENERAL

DEFAULT_TRAINER, BASELINE = "Blend", "ZeroshotCLIP"
DEFAULT_RECIPE = "Blend/siglip2"
SHOTS, LEAST_SHOTS, MOST_HELD_OUT = 32, 8, 50  # images per class


def fit(
    data: str | os.PathLike[str] | Iterable[Any],
    labels: Iterable[Any] | None = None,
    groups: Iterable[Any] | None = None,
    *,
    unlabelled: Images | None = None,
    trainer: str | None = None,
    backbone: str | None = None,
    shots: int | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
) -> Model:
    """Fit a classifier to labelled images, as `domainclip fit` does.

    Args:
        data: a folder of class folders, a table of paths and labels, or images. Images are paths, PIL images, or
            arrays of height x width (x bands).
        labels: the class of each image, for images only. CLIP reads these, so names work better than numbers.
        groups: the patient or scene of each image. A group is never divided between training and testing.
        unlabelled: further images of the same kind to learn from: files, folders, PIL images or arrays.
        trainer: the method. The default is Blend.
        backbone: the pretrained model, such as "BiomedCLIP". The default is SigLIP2 for Blend, and otherwise ViT-B/16.
        shots: training images per class. By default up to 32 are used.
        seed: decides which images those are.
        out: a new folder for the model. Without it, nothing is left on disk until `Model.save` is called.
        settings: any other settings by their key, such as `{"INPUT.BANDS": (4, 3, 2)}`.

    Returns:
        The model. Its `accuracy` is that on the held-out images, or None if none could be spared.
    """
    require(shots is None or shots >= 1, f"shots is {shots}, but must be at least 1.")
    method = TRAINERS.get(str((settings or {}).get("TRAINER.NAME") or trainer or DEFAULT_TRAINER))
    own = {"TRAINER.NAME": method.__name__, "SEED": seed, **_holding_out(shots, method.chooses_on_validation)}
    if backbone:
        own["MODEL.BACKBONE.NAME"] = backbone
    listing = None
    if isinstance(data, str | os.PathLike):
        require(labels is None and groups is None, f"{data} has its own labels and groups, so give none beside it.")
        _require_data(Path(data).expanduser(), out)
        own["DATASET.PATH"] = data
    else:
        require(labels is not None, "Images need labels, one for each.")
        listing = list_images(data, () if labels is None else labels, groups)

    with folder_or_temporary(out) as folder:
        is_empty = not folder.exists() or (folder.is_dir() and not any(folder.glob("[!.]*")))
        require(is_empty or RunFolder(folder).identity.exists(), f"{folder} holds other files. Choose a new folder.")
        recipe = DEFAULT_RECIPE if method.__name__ == DEFAULT_TRAINER else ""
        spec = RunSpec({**own, "OUTPUT_DIR": folder, **(settings or {})}, "custom", recipe)
        pool = None if unlabelled is None else single_images(unlabelled)
        run = launch(spec, listing, needs_test=False, unlabelled=pool)
        model = Model.of_run(run)
        model.zero_shot_accuracy = _zero_shot_accuracy(run, run.evaluation) if run.evaluation else None
        model.summary = _summary(run, model.zero_shot_accuracy)
        write_text(run.folder.about, f"{model.summary}\n")
    return model


def _require_data(data: Path, out: str | Path | None) -> None:
    require(data.exists(), f"There is no folder or file {data}.")
    is_inside = out is not None and Path(out).expanduser().resolve().is_relative_to(data.resolve())
    require(not is_inside, f"{out} is inside {data}, where it would be taken for a class. Choose a folder outside.")


def _holding_out(shots: int | None, needs_validation: bool) -> dict[str, object]:
    """The settings of the split. A class gives images to validation and test only once it has enough to train on."""
    share = 0.5 if shots else 0.8
    val = (1 - share) / 2 if needs_validation else 0
    return {
        "DATASET.NUM_SHOTS": shots or SHOTS,
        "DATASET.SPLIT": tuple(round(part, 2) for part in (share, val, 1 - share - val)),
        "DATASET.LEAST_TRAIN_IMAGES": shots or LEAST_SHOTS,
        "DATASET.MOST_TEST_IMAGES": MOST_HELD_OUT,
    }


def _zero_shot_accuracy(run: Run, held_out: Evaluation) -> float:
    general = {key: value for key, value in flatten(run.cfg).items() if key in GENERAL}
    cfg, learner = build_config([("", {**general, "TRAINER.NAME": BASELINE})]), run.learner
    clip = learner.trainer.clip
    baseline = build_trainer(cfg, learner.split.classes, clip=clip if clip.frozen else None)
    zero_shot = Learner(cfg, baseline, learner.split, learner.batches.reader)
    return zero_shot.evaluate(cfg.TEST.SPLIT, held_out.samples).accuracy


def _why_untested(run: Run) -> str:
    split = run.learner.split
    if run.cfg.TEST.NO_TEST:
        return "TEST.NO_TEST is set, so the accuracy is unknown."
    if split.part(run.cfg.TEST.SPLIT):
        return "Every held-out image is a near-copy of a training image, so the accuracy is unknown. Remove the copies."
    remedy = "more patients or scenes per class" if split.groups else "more images, or fewer shots"
    return f"No image was held out, so the accuracy is unknown. A test needs {remedy}."


def _summary(run: Run, zero_shot_accuracy: float | None) -> str:
    trainer, split, evaluation = run.learner.trainer, run.learner.split, run.evaluation
    pool = f" and {len(split.unlabelled):,} unlabelled ones" if split.unlabelled else ""
    lines = [
        f"{run.cfg.TRAINER.NAME} on {trainer.clip.name}, fitted to {len(split.train):,} images{pool}.",
        *(f"{name.capitalize()}: {value}" for name, value in trainer.facts.items()),
        f"Classes: {', '.join(split.labels)}",
    ]
    if evaluation is None:
        return "\n".join([*lines, _why_untested(run)])
    lines += [
        f"Accuracy on {len(evaluation.samples):,} held-out images: {evaluation.accuracy:.1f}%",
        f"Zero-shot CLIP on the same images: {zero_shot_accuracy:.1f}%",
    ]
    if left_out := sum(evaluation.left_out.values()):
        lines.append(f"Not scored, as copies of training images: {left_out:,} further held-out image(s)")
    if untested := [label for number, label in enumerate(split.labels) if number not in evaluation.totals]:
        lines.append(f"No image could be spared of: {examples(untested, most=20)}")
    return "\n".join(lines)
