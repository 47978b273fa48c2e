"""Checks of a device against the CPU's float32 results, on random weights and images of noise."""

import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from domainclip.api import fit, load
from domainclip.benchmark.workload import write_scene
from domainclip.encoders.names import OWN
from domainclip.engine.launch import prepare
from domainclip.engine.learner import Learner
from domainclip.engine.spec import RunSpec
from domainclip.precision import Precision
from domainclip.registry import TRAINERS
from domainclip.settings import GENERAL

# The largest relative errors that pass. They leave room for bfloat16, which has 8 bits.
LIMITS = {"logits": 0.05, "gradients": 0.2, "probabilities": 0.05, "resumed": 0.0, "graph": 0.05}
_COLOURS = {"lake": (20, 40, 220), "forest": (10, 90, 20), "sand": (230, 210, 130)}
_SHORT = {
    "DATASET.NUM_SHOTS": 2,
    "DATASET.MOST_TEST_IMAGES": 1,
    "OPTIM.MAX_EPOCH": 2,
    "OPTIM.STEPS_PER_SHOT": 0,
    "DATALOADER.TRAIN_X.BATCH_SIZE": 2,
}
_STATEFUL = ("DCPL", "OTAT")  # these draw random numbers or keep state between steps
_OWN_ENCODER = {"TRAINER.DCPL.ENCODER": OWN, "TRAINER.DCPL.ENCODER_WEIGHTS": "", "TRAINER.DCPL.ENCODER_SIZE": 0}
_SIDE = 64


def run_checks(folder: Path, settings: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """Yield the outcome of each check. One that raises an error does not stop the others."""
    own = _Checks(folder, settings)
    checks: dict[str, Callable[[], Mapping[str, float]]] = {
        **{method.__name__: partial(own.trainer, method.__name__) for method in TRAINERS},
        f"DCPL, with the encoder {OWN}": partial(own.trainer, "DCPL", _OWN_ENCODER),
        **{f"{name}, resumed": partial(own.resuming, name) for name in _STATEFUL},
        "fit and a map": own.fit_and_map,
    }
    if Precision.choose().device.type == "cuda":
        checks |= {f"{name}, as a CUDA graph": partial(own.graph, name) for name in ("CoOp", *_STATEFUL)}
    for name, check in checks.items():
        started = time.monotonic()
        outcome: dict[str, Any]
        try:
            errors = check()
            passed = all(error <= LIMITS[kind] for kind, error in errors.items())
            outcome = {"passed": passed, "relative_errors": {kind: f"{error:.2g}" for kind, error in errors.items()}}
        except Exception:
            outcome = {"passed": False, "traceback": traceback.format_exc()}
        yield {"check": name, **outcome, "seconds": round(time.monotonic() - started, 1)}


class _Checks:
    def __init__(self, folder: Path, settings: Mapping[str, str]) -> None:
        self._folder, self._settings, random = folder, settings, np.random.default_rng(0)
        self._pictures = {
            name: np.clip(colour + random.normal(0, 40, (8, _SIDE, _SIDE, 3)), 0, 255).astype(np.uint8)
            for name, colour in _COLOURS.items()
        }
        for name, pictures in self._pictures.items():
            (folder / "images" / name).mkdir(parents=True)
            for number, picture in enumerate(pictures):
                Image.fromarray(picture).save(folder / "images" / name / f"{number}.png")

    def trainer(self, name: str, more: Mapping[str, object] | None = None) -> dict[str, float]:
        """Train on the device, and then compare that model's logits and gradients with the CPU's."""
        own = _trained(self._learner(name, more))
        reference = self._learner(name, {**(more or {}), **_on_the_cpu(name)})
        own.finish()
        reference.trainer.load_values(own.state()["values"], "The device's model")
        errors = {"logits": _error(own.evaluate("test").logits, reference.evaluate("test").logits)}
        return errors | ({"gradients": _error(_gradients(own), _gradients(reference))} if own.total_steps else {})

    def resuming(self, name: str) -> dict[str, float]:
        first, second = self._learner(name), self._learner(name)
        second.restore(deepcopy(_trained(first, steps=3).state()))
        return {"resumed": _error(_parameters(_trained(second)), _parameters(_trained(first)))}

    def graph(self, name: str) -> dict[str, float]:
        # The generator is read in another way within a graph, so DCPL's noise would differ.
        quiet = {"TRAINER.DCPL.PERTURBATION": "none"} if name == "DCPL" else {}
        eager, graphed = (self._learner(name, {**quiet, "TRAIN.CUDA_GRAPH": choice}) for choice in (False, True))
        start = _parameters(eager)
        return {"graph": _error(_parameters(_trained(graphed)) - start, _parameters(_trained(eager)) - start)}

    def fit_and_map(self) -> dict[str, float]:
        model = fit(self._folder / "images", shots=3, out=self._folder / "model", settings=self._for("Blend"))
        row = np.concatenate([pictures[-1] for pictures in self._pictures.values()], axis=1)
        write_scene(scene := self._folder / "scene.tif", row)
        maps = []
        for number, own in enumerate((model, load(self._folder / "model", settings=_on_the_cpu("Blend")))):
            classes, confidence, *_ = own.map(scene, self._folder / f"map{number}.tif")
            with rasterio.open(classes) as numbers, rasterio.open(confidence) as percents:
                shares = torch.tensor(percents.read(1))[..., None] / 100
                maps.append(shares * F.one_hot(torch.tensor(numbers.read(1)).long(), len(_COLOURS) + 1))
        return {"probabilities": _error(*maps)}

    def _for(self, name: str) -> dict[str, object]:
        known = GENERAL | TRAINERS.get(name).settings()
        backbone = {"MODEL.BACKBONE.NAME": GENERAL["MODEL.BACKBONE.NAME"].default}
        return backbone | {key: value for key, value in self._settings.items() if key in known}

    def _learner(self, name: str, more: Mapping[str, object] | None = None) -> Learner:
        data = {"TRAINER.NAME": name, "DATASET.PATH": self._folder / "images"}
        learner = prepare(RunSpec({**data, **_SHORT, **self._for(name), **(more or {})}, "custom")).learner
        learner.prepare()
        return learner


def _on_the_cpu(name: str) -> dict[str, object]:
    return {"USE_CUDA": False, f"TRAINER.{name.upper()}.PREC": "fp32"}


def _trained(learner: Learner, steps: int | None = None) -> Learner:
    for batch in islice(learner.remaining_batches(), steps):
        learner.step(batch)
    learner.require_finite()
    return learner


def _parameters(learner: Learner) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in learner.trainer.parameters()])


def _gradients(learner: Learner) -> Tensor:
    """Of the first batch's loss in eval mode, where no method draws random numbers."""
    learner.steps_done, trainer = 0, learner.trainer.eval()
    with torch.no_grad():
        trainer.before_step(learner.progress)
    loss = trainer.loss(next(learner.remaining_batches()))
    trained = [parameter for parameter in trainer.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(loss if isinstance(loss, Tensor) else loss["loss"], trained, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


def _error(own: Tensor, reference: Tensor) -> float:
    return float((own.cpu() - reference.cpu()).norm() / reference.cpu().norm().clamp(min=1e-12))
