"""Getting a run's images ready: how they are read, and the checks that come before any weights are loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from yacs.config import CfgNode

from domainclip.data import range_check
from domainclip.data.decoders.raster import Raster
from domainclip.data.decoding import decode
from domainclip.data.ground import typical_ground_side
from domainclip.data.images import ImageReader
from domainclip.data.listing import spread_sample
from domainclip.data.splits import Sample, Split
from domainclip.engine.identity import uses_validation
from domainclip.engine.leaks import Guard
from domainclip.engine.model_file import SavedModel
from domainclip.errors import require
from domainclip.registry import TRAINERS

_IMAGES_FOR_VALUE_RANGE = 200


class Inputs(NamedTuple):
    split: Split
    reader: ImageReader
    guard: Guard
    facts: Mapping[str, Any]  # about the training images, to be saved with the model


def for_training(cfg: CfgNode, split: Split, needs_test: bool, reader: ImageReader | None = None) -> Inputs:
    """Decode every image that the run will use, so that a damaged one costs no training time.

    Args:
        reader: that of an earlier attempt, in place of one that is fitted to the training images.
    """
    tested = () if cfg.TEST.NO_TEST else split.part(cfg.TEST.SPLIT)
    require(split.train, f"{cfg.DATASET.NAME} has no training images.")
    require(split.val or cfg.TEST.FINAL_MODEL != "best_val", "TEST.FINAL_MODEL best_val needs validation images.")
    require(
        split.val or not TRAINERS.get(cfg.TRAINER.NAME).chooses_on_validation,
        f"{cfg.TRAINER.NAME} makes its choices on validation images, and none are left for that.",
    )
    require(tested or cfg.TEST.NO_TEST or not needs_test, f"TEST.SPLIT is {cfg.TEST.SPLIT}, which has no images.")
    sources = [split.source(sample) for sample in split.train]
    fitted, facts = ImageReader.survey(cfg, sources, TRAINERS.get(cfg.TRAINER.NAME).uses_other_bands(cfg))
    reader = reader or fitted
    verdicts = range_check.sample_outliers(reader, sources)
    range_check.require_some_inside(verdicts)
    facts |= {"ground_side": typical_ground_side(sources), "usual_magnitudes": range_check.usual_magnitudes(verdicts)}
    facts |= {"label_column": split.label_column} if split.label_column else {}
    guard = Guard(cfg, split, reader)
    guard.require_readable([*tested, *(split.val if uses_validation(cfg) else ()), *split.unlabelled])
    for samples in (tested, split.unlabelled):
        _require_in_range(reader, split, samples, facts)
    return Inputs(replace(split, unlabelled=guard.unlabelled()), reader, guard, facts)


def for_evaluation(cfg: CfgNode, split: Split, model: SavedModel | None) -> Inputs:
    reader = ImageReader.from_dict(model.reader, cfg) if model and model.reader else reader_for(cfg, split)
    if model and split.labels == model.labels and not cfg.DATASET.CLASS_NAMES:
        split = replace(split, classes=model.classes)  # under the names that it was trained with
    guard, facts = Guard(cfg, split, reader), model.training if model else {}
    if model:
        guard.recall(model.seen, facts.get("split_fingerprint"), model.path)
    return _checked(Inputs(split, reader, guard, facts), cfg.TEST.SPLIT)


def for_new_images(cfg: CfgNode, split: Split, reader: ImageReader, model: SavedModel) -> Guard:
    """Check the images of `evaluate`. Those that the model was trained on are left out like their near-copies."""
    guard = _checked(Inputs(split, reader, Guard(cfg, split, reader, model.seen), model.training), "test").guard
    guard.require_some("test")
    return guard


def _checked(images: Inputs, part: str) -> Inputs:
    images.guard.require_readable(samples := images.split.part(part))
    _require_in_range(images.reader, images.split, samples, images.facts)
    return images


def reader_for(cfg: CfgNode, split: Split) -> ImageReader:
    """The reader for a run that trains nothing, for which some of the training images give the value range."""
    some = spread_sample(split.train, _IMAGES_FOR_VALUE_RANGE)
    return ImageReader.fit(cfg, [split.source(sample) for sample in some])


def reader_of_format_1(cfg: CfgNode, split: Split) -> ImageReader:
    """The reader of a half-finished run of format 1, which did not store it.

    Its range reached from the lowest 0.1st to the highest 99.9th percentile of the training images.
    """
    reader = replace(ImageReader.from_dict({}, cfg), revision=1)
    ends: list[float] = []
    needs_range = False
    for sample in () if reader.value_range else split.train:
        pixels = decode(split.source(sample), reader.bands, reader.revision)
        if isinstance(pixels, Raster) and pixels.values.dtype != np.uint8:
            needs_range |= not pixels.window
            values = pixels.values[np.isfinite(pixels.values)].astype(np.float64)
            ends += np.percentile(values, (0.1, 99.9)).tolist() if values.size else []
    return replace(reader, value_range=(min(ends), max(ends))) if needs_range else reader


def _require_in_range(reader: ImageReader, split: Split, samples: Sequence[Sample], facts: Mapping[str, Any]) -> None:
    verdicts = range_check.sample_outliers(reader, [split.source(sample) for sample in samples])
    range_check.require_some_inside(verdicts, facts.get("usual_magnitudes", ()))
