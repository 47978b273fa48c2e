"""A run that holds out the images that can be spared, and ends in a comparison with zero-shot CLIP."""

import shlex
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from yacs.config import CfgNode

from domainclip.commands import train
from domainclip.config import build_config, flatten
from domainclip.data.images import ImageReader
from domainclip.data.listing import examples, report
from domainclip.data.splits import load_split
from domainclip.engine import loop
from domainclip.engine.building import build_trainer
from domainclip.engine.folder import RunFolder
from domainclip.engine.learner import Learner
from domainclip.engine.run import Run
from domainclip.errors import require
from domainclip.files import write_text
from domainclip.registry import TRAINERS

SHOTS, LEAST_SHOTS, MOST_HELD_OUT = 32, 8, 50  # images of a class


def fit(data: str, out: Path, trainer: str, shots: int | None, seed: int, overrides: Sequence[str]) -> str:
    """Train, and return the model's description, which is also left in its folder."""
    folder = RunFolder(str(out))
    is_free = not out.exists() or (out.is_dir() and not any(out.glob("[!.]*"))) or folder.identity.exists()
    require(is_free, f"{out} holds other files. Choose a new folder for --out.")

    is_inside = out.resolve().is_relative_to(Path(data).expanduser().resolve())
    require(not is_inside, f"--out is inside {data}, where it would be taken for a class. Choose a folder outside.")
    cfg = _configure(data, out, trainer, shots, seed, overrides)
    TRAINERS.get(trainer).require_files(cfg)
    split = load_split(cfg)
    report(ImageReader.from_dict({}, cfg).problems(sample.path for sample in (*split.val, *split.test)))
    if not split.part(cfg.TEST.SPLIT):
        cfg = _configure(data, out, trainer, shots, seed, [*overrides, "TEST.NO_TEST", "True"])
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
        if untested := [label for number, label in enumerate(split.labels) if number not in evaluation.totals]:
            lines.append(f"No image could be spared of: {examples(untested, most=20)}")
    else:
        lines.append("No image was held out, so the accuracy is unknown. With fewer --shots, the rest are tested on.")
    lines.append(f"To use it: domainclip predict {shlex.quote(str(out))} IMAGES --out predictions.csv")
    write_text(folder.path / "about.txt", "\n".join(lines) + "\n")
    return "\n".join(lines)


def _configure(data: str, out: Path, trainer: str, shots: int | None, seed: int, overrides: Sequence[str]) -> CfgNode:
    """Training comes first. A class gives up only the images that it can spare."""
    share = 0.5 if shots else 0.8
    val = (1 - share) / 2 if TRAINERS.get(trainer).chooses_on_validation else 0
    dataset = {
        "PATH": data,
        "NUM_SHOTS": shots or SHOTS,
        "SPLIT": tuple(round(part, 2) for part in (share, val, 1 - share - val)),
        "LEAST_TRAIN_IMAGES": shots or LEAST_SHOTS,
        "MOST_TEST_IMAGES": MOST_HELD_OUT,
    }
    args = train.parse(
        ["--trainer", trainer, f"--seed={seed}", f"--output-dir={out}", "--dataset-config-file", "custom"]
    )
    args.overrides = [*chain(*((f"DATASET.{key}", str(value)) for key, value in dataset.items())), *overrides]
    return train.configure(args, {})


def _zero_shot_accuracy(run: Run) -> float:
    general = {key: value for key, value in flatten(run.cfg).items() if not key.startswith("TRAINER.")}
    cfg, split = build_config([("", {**general, "TRAINER.NAME": "ZeroshotCLIP"})]), run.learner.split
    learner = Learner(cfg, build_trainer(cfg, split.classes), split, run.learner.batches.reader)
    return learner.evaluate(cfg.TEST.SPLIT).accuracy
