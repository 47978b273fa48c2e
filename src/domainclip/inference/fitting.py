"""A run whose split follows from how many images there are, and which ends in a comparison with zero-shot CLIP."""

import logging
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from yacs.config import CfgNode

from domainclip import log
from domainclip.commands import train
from domainclip.config import build_config, flatten
from domainclip.data.splits import load_split
from domainclip.engine import loop
from domainclip.engine.building import build_trainer
from domainclip.engine.folder import RunFolder
from domainclip.engine.learner import Learner
from domainclip.engine.run import Run
from domainclip.errors import DomainClipError, require
from domainclip.files import write_text
from domainclip.registry import TRAINERS

SHOTS, LEAST_TO_SPARE, MOST_HELD_OUT = 32, 10, 50  # images of a class


def fit(data: str, out: Path, trainer: str, shots: int | None, seed: int, overrides: Sequence[str]) -> str:
    """Train, and return the model's description, which is also left in its folder."""
    folder = RunFolder(str(out))
    is_free = not out.exists() or (out.is_dir() and not any(out.glob("[!.]*"))) or folder.identity.exists()
    require(is_free, f"{out} holds other files. Choose a new folder for --out.")

    def configure(**dataset: object) -> CfgNode:
        flags = ["--trainer", trainer, f"--seed={seed}", f"--output-dir={out}", "--dataset-config-file", "custom"]
        args = train.parse(flags)
        args.overrides = [
            str(word) for key, value in {"PATH": data, **dataset}.items() for word in (f"DATASET.{key}", value)
        ]
        args.overrides += overrides
        return train.configure(args, {})

    cfg = _dividing(partial(configure, NUM_SHOTS=shots or SHOTS), shots).clone()
    TRAINERS.get(trainer).require_files(cfg)
    split = load_split(cfg)
    cfg.defrost()
    cfg.TEST.NO_TEST |= not split.part(cfg.TEST.SPLIT)
    cfg.freeze()
    run = Run.for_training(cfg, split)
    evaluation = loop.train(run)

    lines = [
        f"{cfg.TRAINER.NAME} on CLIP {run.learner.trainer.clip.name}, fitted to {len(split.train):,} images.",
        *(f"{name.capitalize()}: {value}" for name, value in run.learner.trainer.facts.items()),
        f"Classes: {', '.join(split.labels)}",
    ]
    if evaluation:
        lines += [
            f"Accuracy on {len(evaluation.samples):,} held-out images: {evaluation.accuracy:.1f}%",
            f"Zero-shot CLIP on the same images: {_zero_shot_accuracy(run):.1f}%",
        ]
    else:
        lines.append("No image was held out, so the accuracy is unknown. With fewer --shots, the rest are tested on.")
    lines.append(f"To use it: domainclip predict {shlex.quote(str(out))} IMAGES --out predictions.csv")
    write_text(folder.path / "about.txt", "\n".join(lines) + "\n")
    return "\n".join(lines)


def _dividing(configure: Callable[..., CfgNode], shots: int | None) -> CfgNode:
    """The settings that hold images out, if the smallest class can spare some."""
    whole = configure(SPLIT=(1, 0, 0))
    with log.console(logging.ERROR):  # the split that is used will give the same warnings
        split = load_split(configure(SPLIT=(1, 0, 0), NUM_SHOTS=-1))
        smallest = min(Counter(sample.label for sample in split.train).values(), default=0)
        validates = TRAINERS.get(whole.TRAINER.NAME).chooses_on_validation or whole.TEST.FINAL_MODEL == "best_val"
        if split.test:  # the user's own split
            return whole
        if shots:
            share = min(1, max(0.5, shots / smallest))
        else:
            share = 0.6 if validates else 0.8 if smallest >= LEAST_TO_SPARE else 1
        val = (1 - share) / 2 if validates else 0
        divided = configure(SPLIT=(share, val, 1 - share - val), MOST_TEST_IMAGES=MOST_HELD_OUT)
        with suppress(DomainClipError):  # a class may be one patient, or copies of one file
            load_split(divided)
            return divided
    return whole


def _zero_shot_accuracy(run: Run) -> float:
    general = {key: value for key, value in flatten(run.cfg).items() if not key.startswith("TRAINER.")}
    cfg, split = build_config([("", {**general, "TRAINER.NAME": "ZeroshotCLIP"})]), run.learner.split
    learner = Learner(cfg, build_trainer(cfg, split.classes), split, run.learner.batches.reader)
    return learner.evaluate(cfg.TEST.SPLIT).accuracy
