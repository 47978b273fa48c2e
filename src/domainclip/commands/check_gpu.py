"""`domainclip check-gpu`: every trainer, resuming, `fit`, a map and the CUDA graphs against the CPU; then `bench`."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from domainclip.commands import bench, train
from domainclip.errors import require
from domainclip.files import require_replaceable, write_json

FORMAT = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", type=Path, default=Path("gpu_check.json"), help="the result (default: gpu_check.json)"
    )
    parser.add_argument("--cpu", action="store_true", help="without a GPU, check the CPU's fastest precision")
    parser.add_argument("--no-bench", action="store_true", help="leave out the benchmark")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="such as TRAINER.DCPL.ENCODER medsam")


def run(args: argparse.Namespace) -> None:
    from domainclip import log
    from domainclip.benchmark import checks, workload
    from domainclip.engine.descriptions import versions
    from domainclip.precision import Precision
    from domainclip.registry import TRAINERS

    require_replaceable(args.json)
    precision, given = Precision.choose(), train.pairs(args.overrides)
    require(args.cpu or precision.device.type == "cuda", "PyTorch sees no GPU. To check the CPU, give --cpu.")
    record = {"format": FORMAT, "device": precision.device.type, "precision": precision.name, "versions": versions()}
    outcomes = []
    with TemporaryDirectory() as folder, log.silenced("domainclip"):
        os.environ["DOMAINCLIP_CACHE"] = folder
        names = [method.__name__ for method in TRAINERS]
        settings = given | workload.provide_weights(Path(folder), given, names, random=True)
        for outcome in checks.run_checks(Path(folder), settings):
            outcomes.append(outcome)
            errors = ", ".join(f"{kind} {error}" for kind, error in outcome.get("relative_errors", {}).items())
            print(f"{'ok' if outcome['passed'] else 'FAILED':<7}{outcome['check']}: {errors or outcome['traceback']}")
    write_json(args.json, record := {**record, "limits": checks.LIMITS, "checks": outcomes})
    if not args.no_bench:
        write_json(args.json, {**record, "bench": bench.measure(given, random_weights=True)})
    print(f"Saved {args.json}")
    failed = [outcome["check"] for outcome in outcomes if not outcome["passed"]]
    require(not failed, f"{len(failed)} check(s) failed: {'; '.join(failed)}.")
