"""What a run says about itself: the summary at its start, and results.json at its end."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from domainclip.config import flatten
from domainclip.engine.evaluation import Evaluation
from domainclip.engine.folder import RESULTS_FORMAT
from domainclip.engine.identity import file_digests
from domainclip.engine.learner import Learner

_LIBRARIES = ("domainclip", "torch", "torchvision", "open_clip_torch", "timm", "pillow")


def shots(learner: Learner) -> dict[str, int]:
    counts = learner.shots() or [0]
    return {"asked": learner.cfg.DATASET.NUM_SHOTS, "least": min(counts), "most": max(counts), "images": sum(counts)}


def summary(learner: Learner, trains: bool) -> str:
    cfg, split, trainer, counts = learner.cfg, learner.split, learner.trainer, shots(learner)
    real = f"{counts['least']}" + (f" to {counts['most']}" if counts["least"] < counts["most"] else "")
    asked = f" ({counts['asked']} asked for)" if counts["least"] < counts["asked"] else ""
    steps = f"{cfg.OPTIM.NAME} at {cfg.OPTIM.LR}, {learner.epochs} epochs of {learner.steps_per_epoch} steps"
    lines = {
        "trainer": cfg.TRAINER.NAME
        + (f", {count:,} trained parameters" if (count := _trained_values(learner)) else ""),
        "backbone": trainer.clip.name,
        **trainer.facts,
        "device": f"{trainer.clip.precision.device}, {trainer.clip.precision.name}",
        "data": f"{cfg.DATASET.NAME}, {len(split.classes)} classes ({cfg.DATASET.SUBSAMPLE_CLASSES})",
        "images": f"{len(split.train):,} train, {len(split.val):,} val, {len(split.test):,} test",
        "shots": real + asked,
        "recipe": steps if learner.total_steps else "no training steps",
        "augment": ", ".join(cfg.INPUT.TRANSFORMS) or "no augmentation",
        "seed": cfg.SEED,
        "output": cfg.OUTPUT_DIR,
    }
    about_training = () if trains else ("shots", "recipe", "augment")
    table = (f"{name:<12} {value}" for name, value in lines.items() if name not in about_training)
    return "\n".join([*table, *trainer.notes])


def results(
    learner: Learner, evaluation: Evaluation, part: str, seconds: float, training: Mapping[str, Any]
) -> dict[str, Any]:
    cfg, trainer = learner.cfg, learner.trainer
    return {
        "format": RESULTS_FORMAT,
        **evaluation.figures,
        "trainer": cfg.TRAINER.NAME,
        "trained_values": _trained_values(learner),
        "dataset": cfg.DATASET.NAME,
        "classes": cfg.DATASET.SUBSAMPLE_CLASSES,
        "part": "cross-validation" if evaluation.folds else part,
        "shots": training.get("shots") if trainer.state_dict() else None,
        "seed": cfg.SEED,
        "split_fingerprint": learner.split.fingerprint,
        "fingerprint_before_shots": learner.split.fingerprint_before_shots,
        "files": file_digests(cfg),
        "backbone": trainer.clip.name,
        "encoder": None,
        **trainer.facts,
        "frozen": trainer.frozen,
        "device": trainer.clip.precision.device.type,
        "precision": trainer.clip.precision.name,
        "versions": versions(),
        "times": {"train": training.get("seconds"), "test": round(seconds, 2)},
        "training": training,
        "settings": flatten(cfg),
    }


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


def _trained_values(learner: Learner) -> int:
    return sum(parameter.numel() for parameter in learner.trainer.parameters() if parameter.requires_grad)
