"""`domainclip bench`. This process never imports torch, as its children would inherit its peak memory."""

import argparse
import importlib
from collections.abc import Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from domainclip.commands import grids, train
from domainclip.errors import require
from domainclip.files import require_replaceable, write_json
from domainclip.processes import worker_process

FORMAT = 1
# Trainer, classes, batch.
CASES = (("DCPL", 11, 4), ("DCPL", 46, 4), ("CoCoOp", 46, 4), ("MaPLe", 46, 4), ("OTAT", 45, 64))
_HEADER = ("trainer", "classes", "batch", "", "step (s)", "test (images/s)", "features cached", "peak (GB)")
_PREDICTION_HEADER = ("fit's default model", "", "predict (images/s)", "map (windows/s)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trainers", type=grids.names, help="such as DCPL,CoOp (default: five cases from the papers)")
    parser.add_argument("--classes", type=grids.numbers, help="such as 100,1000 (with --trainers: 46)")
    parser.add_argument("--batch", type=int, default=0, help="of a training step (with --trainers: the recipe's)")
    parser.add_argument("--images", type=int, default=0, help="to test on (default: 32 on a CPU, 1000 on a GPU)")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="labelled images to time predict on, not noise")
    parser.add_argument("--no-baseline", action="store_true", help="leave out the published formulation")
    parser.add_argument("--random-weights", action="store_true", help="do not try to download CLIP")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="such as TRAIN.CUDA_GRAPH True")


def run(args: argparse.Namespace) -> None:
    if args.json:
        require_replaceable(args.json)
    require(min(args.classes or [2]) >= 2, "--classes must be at least 2.")
    require(args.batch >= 0 and args.images >= 0, "--batch and --images must not be negative.")
    require(not args.data or args.data.exists(), f"--data names {args.data}, which does not exist.")
    listed = [(name, 46, 0) for name in args.trainers] if args.trainers else CASES
    chosen = ((name, count, args.batch or batch) for name, own, batch in listed for count in args.classes or [own])
    record = measure(
        train.pairs(args.overrides),
        list(dict.fromkeys(chosen)),
        args.images,
        args.data,
        args.random_weights,
        with_baseline=not args.no_baseline,
        with_prediction=bool(args.data) or not args.trainers or "Blend" in args.trainers,
    )
    if args.json:
        write_json(args.json, record)
    is_whole = record["prediction"] is not None and all(case["ours"] for case in record["cases"])
    require(is_whole, "A measurement ran out of memory.")


def measure(
    given: Mapping[str, str],
    cases: Sequence[tuple[str, int, int]] = CASES,
    images: int = 0,
    data: Path | None = None,
    random_weights: bool = False,
    with_baseline: bool = True,
    with_prediction: bool = True,
) -> dict[str, Any]:
    """Print the tables, and return their figures."""
    from tabulate import tabulate

    from domainclip.progress import progress

    # This comes first, so that a fault in `data` loses no other measurement.
    asked = images, given, data, random_weights, with_baseline
    prediction = _in_a_process("prediction.images_per_second", *asked) if with_prediction else {}
    kinds = ["ours", "baseline"] if with_baseline else ["ours"]
    with TemporaryDirectory() as folder:
        trainers = [name for name, _, _ in cases]
        random = _in_a_process("workload.provide_weights", Path(folder), given, trainers, random_weights)
        settings = {**given, **random}
        machine = _in_a_process("timing.machine", settings)
        results: dict[tuple[str, int, int], dict[str, Any]] = {case: {} for case in cases}
        for case, kind in progress(list(product(cases, kinds)), "Measuring", "cases"):
            results[case][kind] = _in_a_process("timing.trainer", *case, images, settings, kind == "baseline")
    machine["weights"] = "random" if "MODEL.BACKBONE.WEIGHTS" in random else "pretrained"
    print(_about(machine))
    rows = [row for case, figures in results.items() for row in _rows(case, figures)]
    print(tabulate(rows, _HEADER, disable_numparse=True))
    if prediction:
        print(f"\n{tabulate(_prediction_rows(prediction), _PREDICTION_HEADER, disable_numparse=True)}")
    records = [{"trainer": name, "classes": count, **figures} for (name, count, _), figures in results.items()]
    return {"format": FORMAT, "machine": machine, "settings": given, "cases": records, "prediction": prediction}


def _prediction_rows(figures: Mapping[str, Any]) -> list[list[str]]:
    about, rates = "{backbone}, {precision}, on {images}".format_map(figures), (figures["files"], figures["map"])
    rows = [[about, "ours", *map(_number, rates)]]
    if baseline := figures.get("baseline"):
        rows += [
            ["", "baseline", _number(baseline), ""],
            ["", "speed-up", *(f"{own / baseline:.1f}x" for own in rates)],
        ]
    return rows


def _in_a_process(function: str, *arguments: object) -> Any:
    """Call a function of the benchmark in a new process. The result is None if it runs out of memory."""
    with worker_process() as pool:
        try:
            return pool.submit(_call, function, *arguments).result()
        except BrokenProcessPool:
            return None


def _call(function: str, *arguments: object) -> Any:
    import torch

    module, name = function.split(".")
    try:
        return getattr(importlib.import_module(f"domainclip.benchmark.{module}"), name)(*arguments)
    except torch.OutOfMemoryError:
        return None


def _about(machine: Mapping[str, Any]) -> str:
    ceiling, tower = machine["ceiling_gflops"], machine["image_tower_gflops"]
    return (
        f"{machine['device']}, {machine['precision']}, {machine['backbone']} with {machine['weights']} weights\n"
        f"Matrix products reach {ceiling:,.0f} GFLOP/s"
        + (f", and the image tower {tower:,.0f} ({tower / ceiling:.0%}).\n" if tower else ".\n")
    )


def _rows(case: tuple[str, int, int], figures: Mapping[str, Any]) -> list[list[str]]:
    keys = ("step_seconds", "test_images_per_second", "cached_images_per_second", "peak_gb")
    lines = {
        kind: [_number(own.get(key)) for key in keys] if own else ["out of memory", "", "", ""]
        for kind, own in figures.items()
    }
    ours, baseline = figures["ours"], figures.get("baseline")
    if ours and baseline:
        step = ours[keys[0]] and baseline[keys[0]] / ours[keys[0]]
        gains = [step, *(ours[key] / baseline[keys[1]] for key in keys[1:3])]
        lines["speed-up"] = [*(f"{gain:.1f}x" if gain else "" for gain in gains), ""]
    first = [case[0], str(case[1]), str(ours["batch"]) if ours else ""]
    return [[*(["", "", ""] if at else first), kind, *line] for at, (kind, line) in enumerate(lines.items())]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
