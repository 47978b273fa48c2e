"""The benchmark's measurements. Each runs in a process of its own, so that the peak memory is its own."""

import math
import os
import platform
import resource
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
from yacs.config import CfgNode

from domainclip.benchmark.workload import class_names, noise_split
from domainclip.config import build_config, read_config_file
from domainclip.data.images import ImageReader
from domainclip.engine.building import build_trainer
from domainclip.engine.descriptions import versions
from domainclip.engine.learner import Learner
from domainclip.linear import LowPrecisionLinear, frozen_linear
from domainclip.memory import keep_freed_memory
from domainclip.registry import TRAINERS

_SECONDS, _LEAST_REPEATS = 3.0, 2
_ROWS = {"cpu": (256, 1024, 2048), "cuda": (1024, 8192, 32768)}
_MATRICES = ((768, 768), (768, 3072), (3072, 768), (2048, 2048))


def trainer(name: str, classes: int, batch: int, images: int, settings: Mapping[str, str], plain: bool) -> Any:
    """Time training steps and evaluations as a run does them, including the reading of the images."""
    keep_freed_memory()
    long_enough = {"OPTIM.MAX_EPOCH": 500, "OPTIM.STEPS_PER_SHOT": 0, "DATALOADER.TRAIN_X.DROP_LAST": True}
    sized = {"DATALOADER.TRAIN_X.BATCH_SIZE": batch} if batch else {}
    cfg = _config(name, {**long_enough, **sized, **settings, **({"TRAIN.CUDA_GRAPH": False} if plain else {})})
    batch, method = cfg.DATALOADER.TRAIN_X.BATCH_SIZE, build_trainer(cfg, class_names(classes), plain)
    on_gpu = method.clip.precision.device.type == "cuda"
    images = images or (1000 if on_gpu else 32)
    with TemporaryDirectory() as folder:
        os.environ["DOMAINCLIP_CACHE"] = folder
        split = noise_split(Path(folder), classes, math.ceil(batch / classes), 100 if on_gpu else 2, images)
        learner = Learner(cfg, method, split, ImageReader())
        learner.prepare()
        figures: dict[str, Any] = {"batch": batch, "test_images": images, "step_seconds": None}
        if learner.total_steps:
            batches = learner.remaining_batches()
            figures["step_seconds"] = median(_repeat(lambda: learner.step(next(batches)), 5 if on_gpu else 1))
        figures["peak_gb"] = _peak_bytes(on_gpu) / 1e9
        learner.finish()
        learner.evaluate("val")
        figures["test_images_per_second"] = images / seconds(lambda: learner.evaluate("test"))
        if not plain:
            figures["cached_images_per_second"] = images / seconds(lambda: learner.evaluate("test"))
    return figures


@torch.no_grad()
def machine(settings: Mapping[str, str]) -> Any:
    """Measure the highest rate of a matrix product on this machine, and the rate that the image tower reaches."""
    keep_freed_memory()
    clip = build_trainer(_config("ZeroshotCLIP", settings), "ab").clip
    precision, tower, rates = clip.precision, clip.image, []
    for rows, (inputs, outputs) in product(_ROWS[precision.device.type], _MATRICES):
        x, weight = (
            torch.randn(count, inputs, device=precision.device).to(precision.dtype) for count in (rows, outputs)
        )
        for layer in (LowPrecisionLinear(weight, None, precision.dtype), frozen_linear(weight, None, precision)):
            rates.append(2 * rows * inputs * outputs / min(_repeat(partial(layer, x), share=0.04)))
    tower_rate = None
    if tower.standard:
        images = torch.randn(256 if precision.device.type == "cuda" else 16, 3, *tower.size, device=precision.device)
        tokens, width = tower.length, tower.width
        block = 24 * tokens * width**2 + 4 * tokens**2 * width
        # Where one token is pooled, the last block computes little more than the keys and values.
        last = 6 * tokens * width**2 if tower.family.pools_first_token else block
        operations = (tower.depth - 1) * block + last + 2 * images[0].numel() * width
        tower_rate = len(images) * operations / median(_repeat(lambda: tower(images))) / 1e9
    is_gpu = precision.device.type == "cuda"
    return {
        "device": torch.cuda.get_device_name()
        if is_gpu
        else f"{platform.machine()}, {torch.get_num_threads()} threads",
        "precision": precision.name,
        "backbone": clip.name,
        "versions": versions(),
        "ceiling_gflops": max(rates) / 1e9,
        "image_tower_gflops": tower_rate,
    }


def _config(name: str, settings: Mapping[str, Any]) -> CfgNode:
    recipe = read_config_file(TRAINERS.get(name).recipe, "trainers")
    return build_config([recipe, ("the command line", {**settings, "TRAINER.NAME": name})])


def _repeat(work: Callable[[], object], warm_up: int = 1, share: float = 1) -> list[float]:
    for _ in range(warm_up):
        work()
    times: list[float] = []
    while len(times) < _LEAST_REPEATS or (sum(times) < share * _SECONDS and len(times) < 200):
        times.append(seconds(work))
    return times


def seconds(work: Callable[[], object]) -> float:
    def now() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    started = now()
    work()
    return now() - started


def _peak_bytes(on_gpu: bool) -> int:
    if on_gpu:
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
