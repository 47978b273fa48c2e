"""The speed of `fit`'s default model, beside one pass of open_clip's image tower under autocast."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import open_clip
import torch
from PIL import Image

from domainclip import log
from domainclip.api import Model, fit
from domainclip.benchmark.timing import seconds
from domainclip.benchmark.workload import BACKBONE, BACKBONE_WEIGHTS, noise_split, provide_weights, write_scene
from domainclip.clip import Clip
from domainclip.memory import keep_freed_memory
from domainclip.precision import Precision
from domainclip.registry import TRAINERS
from domainclip.settings import GENERAL

DEFAULT_BACKBONE, CLASSES, SHOTS, WINDOW, BATCH = "SigLIP2", 4, 4, 64, 32


def images_per_second(images: int, given: Mapping[str, str], random: bool, is_baseline: bool) -> dict[str, Any]:
    """From JPEG files to labels, and from a scene to all the files of its map."""
    keep_freed_memory()
    precision, known = Precision.choose(), GENERAL | TRAINERS.get("Blend").settings()
    images = images or (1024 if precision.device.type == "cuda" else 64)
    with TemporaryDirectory() as name, log.silenced("domainclip"):
        folder, os.environ["DOMAINCLIP_CACHE"] = Path(name), name
        # SigLIP's tokenizer has to be downloaded, so random weights are those of OpenAI's tower of the same size.
        settings = {BACKBONE: GENERAL[BACKBONE].default if random else DEFAULT_BACKBONE}
        settings |= {key: value for key, value in given.items() if key in known}
        settings |= provide_weights(folder, settings, (), random) if random else {}
        split = noise_split(folder, CLASSES, SHOTS, BATCH if precision.device.type == "cuda" else 2, images)
        warm_up, paths = ([sample.path for sample in part] for part in (split.val, split.test))
        if is_baseline:
            clip = Clip.load(settings[BACKBONE], precision, settings.get(BACKBONE_WEIGHTS, ""), plain=True)
            _encode(clip, warm_up)
            return {"backbone": clip.name, "files": images / seconds(lambda: _encode(clip, paths)), "map": None}
        labelled = [sample.path for sample in split.train], [split.labels[sample.label] for sample in split.train]
        model = fit(*labelled, settings=settings)
        model.predict(warm_up)
        rates = {
            "files": images / seconds(lambda: model.predict(paths)),
            "map": _windows_per_second(model, folder, images),
        }
        return {"backbone": model.trainer.clip.name, **rates}


@torch.no_grad()
def _encode(clip: Clip, paths: list[str]) -> None:
    visual = clip.image.visual
    transform = open_clip.transform.image_transform_v2(
        open_clip.transform.PreprocessCfg(**visual.preprocess_cfg), False
    )
    for start in range(0, len(paths), BATCH):
        batch = torch.stack([transform(Image.open(path)) for path in paths[start : start + BATCH]])
        with clip.precision.autocast():
            visual(batch.to(clip.precision.device)).cpu()


def _windows_per_second(model: Model, folder: Path, windows: int) -> float:
    cells = math.isqrt(windows)
    values = np.random.default_rng(0).integers(256, size=(cells * WINDOW, cells * WINDOW, 3), dtype=np.uint8)
    write_scene(folder / "scene.tif", values)
    return cells**2 / seconds(lambda: model.map(folder / "scene.tif", folder / "map.tif", window=WINDOW))
