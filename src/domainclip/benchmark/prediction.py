"""The speed of `fit`'s default model, beside one pass of open_clip's image tower under autocast."""

import math
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import open_clip
import torch
from PIL import Image, UnidentifiedImageError

from domainclip import log
from domainclip.api import Model, fit
from domainclip.api.fitting import DEFAULT_BACKBONE
from domainclip.benchmark.timing import seconds
from domainclip.benchmark.workload import (
    BACKBONE,
    BACKBONE_WEIGHTS,
    is_available,
    noise_split,
    provide_weights,
    write_scene,
)
from domainclip.clip import Clip
from domainclip.data.splits import Split, load_split
from domainclip.engine.spec import RunSpec
from domainclip.errors import require
from domainclip.memory import keep_freed_memory
from domainclip.precision import Precision
from domainclip.randomness import permutation
from domainclip.registry import TRAINERS
from domainclip.settings import GENERAL

SHOTS, BATCH, ROUNDS = 16, 32, 3
NOISE_CLASSES, NOISE_SHOTS, WARM_UP = 4, 4, 2


def images_per_second(
    images: int, given: Mapping[str, str], data: Path | None, random: bool, with_baseline: bool
) -> dict[str, Any]:
    """From image files to labels, and from a scene to all the files of its map.

    The sides take turns on new `images` in each of a few rounds, so that a busy machine slows them alike.
    """
    keep_freed_memory()
    precision, known = Precision.choose(), GENERAL | TRAINERS.get("Blend").settings()
    images = images or (1024 if precision.device.type == "cuda" else 64)
    with TemporaryDirectory() as name, log.silenced("domainclip"):
        folder, os.environ["DOMAINCLIP_CACHE"] = Path(name), name
        settings = {key: value for key, value in given.items() if key in known}
        if BACKBONE not in settings and not random and is_available(DEFAULT_BACKBONE):
            settings[BACKBONE] = DEFAULT_BACKBONE
        else:
            # SigLIP's tokenizer has to be downloaded, so random weights are those of OpenAI's tower of the same size.
            settings.setdefault(BACKBONE, GENERAL[BACKBONE].default)
            settings |= provide_weights(folder, settings, (), random)
        split = (
            _real_split(data, settings) if data else noise_split(folder, NOISE_CLASSES, NOISE_SHOTS, 0, ROUNDS * images)
        )
        paths = [split.source(split.test[at]) for at in permutation(len(split.test), "bench")][: ROUNDS * images]
        training = [split.source(sample) for sample in split.train]
        for path in (*training, *paths):
            require(_is_ordinary(path), f"{path} is no 8-bit grey or RGB picture, as open_clip needs.")
        of_model = {key: value for key, value in settings.items() if not key.startswith("DATASET.")}
        model = fit(training, [split.labels[sample.label] for sample in split.train], settings=of_model)
        timers = {"files": partial(_time_files, model), "map": partial(_time_map, model, folder)}
        if with_baseline:
            clip = Clip.load(settings[BACKBONE], precision, settings.get(BACKBONE_WEIGHTS, ""), plain=True)
            timers["baseline"] = partial(_time_open_clip, clip)
        for timer in timers.values():
            timer(training[:WARM_UP])
        rounds = [{kind: timer(paths[at::ROUNDS]) for kind, timer in timers.items()} for at in range(ROUNDS)]
    rates = {kind: len(paths) / sum(own[kind] for own in rounds) for kind in timers}
    clip, kind = model.trainer.clip, data.resolve().name if data else "noise"
    return {"backbone": clip.name, "precision": clip.precision.name, "images": kind, **rates}


def _real_split(data: Path, settings: Mapping[str, str]) -> Split:
    shares = {"DATASET.SPLIT": (0.5, 0.0, 0.5), "DATASET.NUM_SHOTS": SHOTS}
    spec = RunSpec({"TRAINER.NAME": "Blend", "DATASET.PATH": data, **shares, **settings}, "custom")
    split = load_split(spec.configure())
    require(len(split.test) >= ROUNDS, f"{data} has too few images to time.")
    return split


def _is_ordinary(path: Any) -> bool:
    try:
        with Image.open(path) as image:
            return image.mode in ("L", "P", "RGB") or (image.mode == "RGBA" and image.format == "PNG")
    except UnidentifiedImageError:
        return False


def _time_files(model: Model, paths: Sequence[Any]) -> float:
    return seconds(lambda: model.predict(paths))


@torch.no_grad()
def _time_open_clip(clip: Clip, paths: Sequence[Any]) -> float:
    visual = clip.image.visual
    preprocessing = open_clip.transform.PreprocessCfg(**visual.preprocess_cfg)
    transform = open_clip.transform.image_transform_v2(preprocessing, is_train=False)

    def encode() -> None:
        for start in range(0, len(paths), BATCH):
            batch = torch.stack([transform(Image.open(path)) for path in paths[start : start + BATCH]])
            with clip.precision.autocast():
                visual(batch.to(clip.precision.device)).cpu()

    return seconds(encode)


def _time_map(model: Model, folder: Path, paths: Sequence[Any]) -> float:
    """The scene is a mosaic of these images."""
    side, rows = model.image_side, max(own for own in range(1, math.isqrt(len(paths)) + 1) if len(paths) % own == 0)
    tiles = np.stack([np.asarray(model.picture_of(Path(path)).resize((side, side))) for path in paths])
    mosaic = tiles.reshape(rows, -1, side, side, 3).swapaxes(1, 2).reshape(rows * side, -1, 3)
    write_scene(folder / "scene.tif", mosaic)
    return seconds(lambda: model.map(folder / "scene.tif", folder / "map.tif", window=side))
