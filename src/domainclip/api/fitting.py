"""Fitting a model to a user's own images, and saying how far it can be trusted."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from yacs.config import CfgNode

from domainclip.api.training import folder_or_temporary
from domainclip.config import build_config, flatten
from domainclip.data.images import ImageReader
from domainclip.data.labels.columns import TableOptions
from domainclip.data.listing import Listing, examples
from domainclip.data.splits import load_split
from domainclip.data.unlabelled import with_unlabelled
from domainclip.engine import loop
from domainclip.engine.building import build_trainer
from domainclip.engine.evaluation import Evaluation
from domainclip.engine.fit_run import FitRun
from domainclip.engine.folder import RunFolder
from domainclip.engine.launch import gradients_on
from domainclip.engine.spec import RunSpec
from domainclip.engine.trainer import Trainer, TrainingData
from domainclip.errors import require
from domainclip.files import write_text
from domainclip.inference.labelled import Data, Labelled, Paths
from domainclip.inference.model import Model
from domainclip.inference.report_page import write_page
from domainclip.inference.sources import Images, single_images
from domainclip.inference.verdict import verdict
from domainclip.registry import TRAINERS
from domainclip.settings import GENERAL

DEFAULT_TRAINER, BASELINE = "Blend", "ZeroshotCLIP"
DEFAULT_RECIPE, DEFAULT_BACKBONE = "Blend/siglip2", "SigLIP2"
SHOTS, MOST_HELD_OUT = 32, 50  # images per class, for a method that is not cross-validated
WINDOW = 64  # pixels


def fit(
    data: Data,
    labels: Iterable[Any] | None = None,
    groups: Iterable[Any] | None = None,
    *,
    scenes: Paths | None = None,
    window: int | str | None = None,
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
        data: a folder of class folders, a table of paths and labels, one or several files of labelled points and
            polygons, or images. Images are paths, PIL images, or arrays of height x width (x bands).
        labels: the class of each image, for images only. CLIP reads these, so names work better than numbers.
        groups: the patient or scene of each image. A group is never divided between training and testing.
        scenes: for points and polygons, the rasters that they were drawn on, or folders of them.
        window: the side of the windows around those, in pixels or as in "640m". The default is 64 pixels.
        unlabelled: further images of the same kind to learn from: files, folders, PIL images or arrays.
        trainer: the method. The default is Blend.
        backbone: the pretrained model, such as "BiomedCLIP". The default is SigLIP2 for Blend, and otherwise ViT-B/16.
        shots: training images per class. By default Blend takes all, and the other methods up to 32.
        seed: decides which images those are, and the folds of the cross-validation.
        out: a new folder for the model and its report. Without it, nothing is on disk until `Model.save` is called.
        settings: any other settings by their key, such as `{"INPUT.BANDS": (4, 3, 2)}`.

    Returns:
        The model. Its `accuracy` is an estimate for new images, or None if there are too few for one.
    """
    require(shots is None or shots >= 1, f"shots is {shots}, but must be at least 1.")
    method = TRAINERS.get(str((settings or {}).get("TRAINER.NAME") or trainer or DEFAULT_TRAINER))
    own = {"TRAINER.NAME": method.__name__, "SEED": seed, **_holding_out(shots, method)}
    if backbone:
        own["MODEL.BACKBONE.NAME"] = backbone
    labelled, settings = Labelled(data, labels, groups, scenes, window), dict(settings or {})
    labelled.check(out)
    require(
        unlabelled is None or not labelled.vector_files,
        "Unlabelled images do not go with points and polygons, as a scene would be taken for one image.",
    )
    # A folder or a table is listed by its settings, so that the model's folder says where it was.
    own |= {"DATASET.PATH": data} if labelled.path else {}
    columns = {} if labelled.path else {key: settings.pop(key) for key in TableOptions.KEYS if key in settings}

    with folder_or_temporary(out) as folder:
        is_empty = not folder.exists() or (folder.is_dir() and not any(folder.glob("[!.]*")))
        require(is_empty or RunFolder(folder).identity.exists(), f"{folder} holds other files. Choose a new folder.")
        recipe = DEFAULT_RECIPE if method.__name__ == DEFAULT_TRAINER else ""
        own |= _shortcuts(own | settings) if recipe else {}
        own |= {"TRAINER.BLEND.DOMAIN": "overhead"} if recipe and labelled.vector_files else {}
        cfg = RunSpec({**own, "OUTPUT_DIR": folder, **settings}, "custom", recipe).configure()
        listing = None if labelled.path else labelled.listing(columns, ImageReader.from_dict({}, cfg), WINDOW)
        run = _train(cfg, listing, unlabelled)
        model = Model.of_run(run)
        model.zero_shot_accuracy = _zero_shot_accuracy(run, run.evaluation) if run.evaluation else None
        model.summary = "\n".join(_summary(run, model.zero_shot_accuracy))
        if out is not None:
            write_text(run.folder.about, f"{model.summary}\n")
            write_page(run.folder.report, model.summary, run.learner.split, model, run.evaluation)
    return model


def _shortcuts(given: Mapping[str, object]) -> dict[str, object]:
    """The settings that make Blend fast. They are not in its recipe, which the papers' protocols use too."""
    # Other backbones lose more to the rounding, and their accuracy with it has not been measured.
    name, weights = given.get("MODEL.BACKBONE.NAME", DEFAULT_BACKBONE), given.get("MODEL.BACKBONE.WEIGHTS")
    is_default = name == DEFAULT_BACKBONE and not weights
    return {
        "TRAINER.BLEND.TRAIN_VIEWS": 2,
        "TRAINER.BLEND.EARLY_EXIT": True,
        "TRAINER.BLEND.PREC": "int8" if is_default else "auto",
    }


def _holding_out(shots: int | None, method: type[Trainer]) -> dict[str, object]:
    """The settings of the split. A class gives images to validation and test only once it has enough to train on."""
    if method.cross_validates() and not method.chooses_on_validation and not shots:
        return {"DATASET.NUM_SHOTS": -1, "DATASET.SPLIT": (1.0, 0.0, 0.0)}
    share = 0.5 if shots else 0.7
    val = (1 - share) / 2 if method.chooses_on_validation else 0
    return {
        "DATASET.NUM_SHOTS": shots or SHOTS,
        "DATASET.SPLIT": tuple(round(part, 2) for part in (share, val, 1 - share - val)),
        "DATASET.LEAST_TRAIN_IMAGES": shots or 1,
        "DATASET.MOST_TEST_IMAGES": MOST_HELD_OUT,
    }


def _train(cfg: CfgNode, listing: Listing | None, unlabelled: Images | None) -> FitRun:
    method = TRAINERS.get(cfg.TRAINER.NAME)
    method.require_files(cfg)
    require(
        unlabelled is None or method.learns_from_unlabelled,
        f"{cfg.TRAINER.NAME} does not learn from unlabelled images. Leave them out, or use Blend.",
    )
    split = load_split(cfg, listing)
    if unlabelled is not None:
        split = with_unlabelled(split, single_images(unlabelled), cfg.DATASET.MOST_UNLABELLED)
    with gradients_on():
        loop.train(run := FitRun.for_training(cfg, split))
    return run


@torch.no_grad()
def _zero_shot_accuracy(run: FitRun, scored: Evaluation) -> float:
    general = {key: value for key, value in flatten(run.cfg).items() if key in GENERAL}
    cfg, trainer = build_config([("", {**general, "TRAINER.NAME": BASELINE})]), run.learner.trainer
    baseline: Any = build_trainer(cfg, scored.split.classes, clip=trainer.clip if trainer.clip.frozen else None)
    extract = (trainer if trainer.clip.frozen else baseline).frozen_features
    features, _ = TrainingData.features(extract, run.learner.batches.in_order(scored.samples))
    return Evaluation(
        scored.split, scored.samples, baseline.clip.logits(features, baseline.text_features()).cpu()
    ).accuracy


def _why_no_estimate(run: FitRun) -> str:
    split = run.learner.split
    if run.cfg.TEST.NO_TEST:
        return "TEST.NO_TEST is set"
    if split.part(run.cfg.TEST.SPLIT):
        return "every held-out image is a near-copy of a training image. Remove the copies"
    unit = "patients, scenes or separate places" if split.groups else "different images"
    if run.learner.trainer.cross_validates():
        return f"it needs at least two {unit} of a class"
    return f"no image could be held out. It needs more {unit} of each class, fewer shots, or the trainer Blend"


def _summary(run: FitRun, zero_shot_accuracy: float | None) -> Iterator[str]:
    trainer, split = run.learner.trainer, run.learner.split
    pool = f" and {len(split.unlabelled):,} unlabelled ones" if split.unlabelled else ""
    yield f"{run.cfg.TRAINER.NAME} on {trainer.clip.name}, fitted to {len(split.train):,} images{pool}."
    yield from (f"{name.capitalize()}: {value}" for name, value in trainer.facts.items())
    yield f"Classes: {examples(split.labels, most=60)}"
    if run.evaluation is None:
        yield f"There is no estimate of the accuracy: {_why_no_estimate(run)}."
        return
    yield from verdict(run.evaluation, "held-out")
    yield f"Zero-shot CLIP on the same images: {zero_shot_accuracy:.1f}%"
