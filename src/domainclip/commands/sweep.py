"""`domainclip sweep`: do the runs of some grids that are not finished, and report the grids."""

import argparse
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from domainclip.commands import grids, train
from domainclip.errors import require
from domainclip.files import require_replaceable
from domainclip.registry import TRAINERS
from domainclip.settings import GENERAL

if TYPE_CHECKING:
    from domainclip.experiments.grid import Grid
    from domainclip.experiments.workers import Chain, Outcome

_SET_BY_THE_GRID = ("DATASET.NAME", "DATASET.ROOT", "SEED", "OUTPUT_DIR", "TRAINER.NAME")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("grids", metavar="GRID[,GRID]", help="a YAML file, or a shipped grid such as dcpl/table1")
    grids.add_arguments(parser)
    parser.add_argument("--encoder", default="", help="the domain encoder, for all rows that have one")
    parser.add_argument("--dry-run", action="store_true", help="list the runs, and do none")
    parser.add_argument("--workers", type=int, default=1, help="runs at a time on each GPU, or on the CPU")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--gpus", type=grids.names, help="all, or some such as 0,2: a run on each")
    where.add_argument("--slurm", action="store_true", help="submit a job array, and wait for it")
    parser.add_argument(
        "--slurm-option", action="append", default=[], metavar="NAME=VALUE", help="such as partition=gpu or time=60"
    )
    train.add_settings(parser, "for every run that has the key")


def run(args: argparse.Namespace) -> None:
    from domainclip.engine.folder import RunFolder
    from domainclip.experiments import workers
    from domainclip.reports import report

    require(args.workers >= 1, f"--workers is {args.workers}, but must be at least 1.")
    require(args.slurm or not args.slurm_option, "--slurm-option goes with --slurm.")
    given = train.settings_in(args)
    if shots := given.pop("DATASET.NUM_SHOTS", None):
        require(shots.isdecimal(), f"DATASET.NUM_SHOTS is {shots!r}, but a grid takes a number of shots.")
        args.shots = [int(shots)]
    chosen = grids.chosen(args.grids, args)
    _check_overrides(given, chosen)
    entries = [entry for grid in chosen for entry in grid.entries(args.root, args.output_dir, given, args.encoder)]
    for entry in {(id(entry.method), entry.dataset): entry for entry in entries}.values():
        _ = (
            entry.job.cfg,
            [own.training.cfg for own in (entry.job.model or entry.job).candidates],
        )  # wrong settings fail now
    chains = workers.chains(entry.job for entry in entries)
    todo = workers.unfinished(chains, args.root)
    count, total = sum(map(len, todo)), sum(map(len, chains))
    print(f"# {total} runs: {total - count} finished, {count} to do", flush=True)
    if args.dry_run:
        for job in (job for chain in todo for job in chain):
            for own in [own for _, *jobs in job.candidates for own in jobs] or [job]:
                print(shlex.join(train.command_for(own.spec)))
            if job.candidates:
                print(f"# The best of these on validation is tested in {job.folder}")
        return
    reports = args.output_dir / "reports"
    require_replaceable(*(file for grid in chosen for file in report.files_of(grid, reports)))
    failed: set[Path] = set()
    for number, (job, failure, _) in enumerate(_outcomes(todo, args) if todo else (), start=1):
        results = None if failure else RunFolder(job.folder).read_results()
        news = f"FAILED. {failure}" if failure else f"{results['accuracy']:.1f}%" if results else "done"
        print(f"[{number}/{count}] {job.folder}: {news}\n", end="", flush=True)
        failed |= {job.folder} if failure else set()
    # Beside a failure, a figure from other settings could be taken for this sweep's result.
    only = {job.folder for chain in chains for job in chain} - failed if failed else None
    problems = report.write(chosen, args.root, [args.output_dir], reports, only)
    if failed:
        problems.append(
            f"{len(failed)} of {count} runs failed. Their causes are above. The next sweep repeats only those."
        )
    require(not problems, "\n".join(problems))


def _check_overrides(given: dict[str, str], chosen: Sequence[Grid]) -> None:
    from domainclip.config import declared

    known = {key for grid in chosen for method in grid.methods for key in TRAINERS.get(method.trainer).settings()}
    of_other_trainers = declared().keys() - GENERAL.keys() - known
    for key in given:
        require(key not in _SET_BY_THE_GRID, f"{key} is set by the grid and the flags. See domainclip sweep --help.")
        require(key not in of_other_trainers, f"No method of this sweep has the setting {key}.")


def _outcomes(todo: Sequence[Chain], args: argparse.Namespace) -> Iterator[Outcome]:
    from domainclip.experiments import workers

    if not args.slurm:
        return workers.on_this_machine(todo, [*(workers.gpu_names(args.gpus) if args.gpus else [None])] * args.workers)
    require(all("=" in option for option in args.slurm_option), "--slurm-option takes NAME=VALUE.")
    pairs = (option.split("=", 1) for option in args.slurm_option)
    options = {name.replace("-", "_"): int(value) if value.isdecimal() else value for name, value in pairs}
    return workers.on_slurm(todo, args.output_dir / "slurm", options)
