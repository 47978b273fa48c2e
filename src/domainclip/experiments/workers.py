"""Getting jobs done: in worker processes on this machine, or as a Slurm job array.

A chain is a training and the evaluations of its model. Chains do not depend on each other.
"""

import gc
import logging
import os
import subprocess
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from domainclip import gpu, log, progress
from domainclip.engine.launch import launch
from domainclip.errors import DomainClipError, require
from domainclip.experiments.job import Job
from domainclip.experiments.search import decided
from domainclip.experiments.staleness import Staleness
from domainclip.memory import keep_freed_memory
from domainclip.processes import worker_process

SLURM_DEFAULTS = {"job_name": "domainclip", "gpus_per_node": 1, "cpus_per_task": 4, "mem": "32G", "time": 720}
_LONGEST_ARRAY = 1000  # Slurm's default MaxArraySize
_SECONDS_BETWEEN_POLLS = 10

Chain = Sequence[Job]


class Outcome(NamedTuple):
    job: Job
    failure: str = ""
    crashed: bool = False  # after an unexpected error, the worker process is replaced


def chains(jobs: Iterable[Job]) -> list[list[Job]]:
    """Group the jobs into chains, with each folder once and each training before its evaluations."""
    by_model: dict[Path, dict[Path, Job]] = {}
    for job in jobs:
        first = job.model or job
        chain = by_model.setdefault(first.folder, {first.folder: first})
        for member in (first, job):
            holder = chain.setdefault(member.folder, member)
            require(
                holder.spec == member.spec or holder.cfg == member.cfg,
                f"Two different runs would share {member.folder}. Give their config files different names.",
            )
    return [list(chain.values()) for chain in by_model.values()]


def unfinished(all_chains: Iterable[Chain], root: str) -> list[Chain]:
    """What is left to do of each chain. If a training is, so are all the evaluations of its model."""
    staleness, todo = Staleness(root), []
    for training, *evaluations in all_chains:
        trains = not training.is_finished(staleness)
        left = [job.redone() for job in evaluations if trains or not job.is_finished(staleness)]
        todo.append([training, *left] if trains else left)
    return [chain for chain in todo if chain]


def run_chain(chain: Chain, shares_output: bool = False) -> list[Outcome]:
    keep_freed_memory()
    outcomes: list[Outcome] = []
    for job in chain:
        if any(outcome.failure and outcome.job == job.model for outcome in outcomes):
            outcomes.append(Outcome(job, "Its training failed."))
            continue
        try:
            subject = f"{job.cfg.TRAINER.NAME} on {job.cfg.DATASET.NAME}, seed {job.cfg.SEED}"
            with log.console(logging.WARNING), progress.working_on(subject, shares_output):
                # An evaluation is still current if its training was only scored again.
                if not (job.model and job.is_finished(Staleness(job.cfg.DATASET.ROOT))):
                    launch(decided(job, lambda own: launch(own.spec)).spec)
            outcomes.append(Outcome(job))
        except (DomainClipError, OSError) as error:
            outcomes.append(Outcome(job, str(error)))
        except Exception:
            outcomes.append(Outcome(job, traceback.format_exc(), crashed=True))
        gc.collect()  # frees this run's weights before the next run loads its own
    return outcomes


def gpu_names(asked: Sequence[str]) -> list[str]:
    """What CUDA_VISIBLE_DEVICES is to be for each worker. `asked` counts among the GPUs that are visible now."""
    count = gpu.usable_count()
    require(count, "--gpus is given, but PyTorch sees no GPU.")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[:count]
    if list(asked) == ["all"]:
        return visible
    known = [str(number) for number in range(count)]
    require(set(asked) <= set(known), f"--gpus is {','.join(asked)}, but must be all, or some of {','.join(known)}.")
    return [visible[int(number)] for number in asked]


def on_this_machine(todo: Sequence[Chain], gpus: Sequence[str | None]) -> Iterator[Outcome]:
    """Run the chains in one worker process for each of `gpus`. If a worker dies, only its present chain fails."""
    waiting, threads = list(reversed(todo)), max(1, torch.get_num_threads() // len(gpus))
    pools: dict[int, ProcessPoolExecutor] = {}
    running: dict[Future[list[Outcome]], tuple[int, Chain]] = {}

    def start(slot: int) -> None:
        if slot not in pools:
            pools[slot] = worker_process(partial(_set_up_worker, gpus[slot], threads))
        chain = waiting.pop()
        running[pools[slot].submit(run_chain, chain, len(gpus) > 1)] = slot, chain

    try:
        for slot in range(min(len(gpus), len(todo))):
            start(slot)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, chain = running.pop(future)
                try:
                    outcomes = future.result()
                except BrokenProcessPool:
                    outcomes = _after_death(chain, "Its process was killed, perhaps for want of memory.")
                if any(outcome.crashed for outcome in outcomes):
                    pools.pop(slot).shutdown()
                if waiting:
                    start(slot)
                yield from outcomes
    finally:
        for pool in pools.values():
            pool.shutdown(cancel_futures=True)


def on_slurm(todo: Sequence[Chain], folder: Path, options: Mapping[str, Any]) -> Iterator[Outcome]:
    import submitit

    try:
        executor = submitit.SlurmExecutor(folder)
        executor.update_parameters(**{key: value for key, value in {**SLURM_DEFAULTS, **options}.items() if value})
        parts = (todo[at : at + _LONGEST_ARRAY] for at in range(0, len(todo), _LONGEST_ARRAY))
        tasks = [task for part in parts for task in executor.map_array(run_chain, part)]
    except (RuntimeError, ValueError) as error:
        raise DomainClipError(f"Slurm did not take the runs: {error}") from error
    print(f"Submitted {len(tasks)} task(s), from {tasks[0].job_id} on. Slurm's logs are in {folder}.", flush=True)
    pending = dict(zip(tasks, todo, strict=True))
    while pending:
        # submitit learns of a killed task from Slurm's accounting, which not every cluster keeps.
        queue = subprocess.run(["squeue", "--me", "--noheader", "--format=%F"], capture_output=True, text=True)
        for task in list(pending):
            if task.paths.result_pickle.exists():
                yield from _outcomes_of(task, pending.pop(task))
            elif queue.returncode == 0 and task.job_id.partition("_")[0] not in queue.stdout.split():
                yield from _after_death(pending.pop(task), f"Its Slurm task was ended. See {task.paths.stderr}.")
        time.sleep(_SECONDS_BETWEEN_POLLS if pending else 0)


def _outcomes_of(task: Any, chain: Chain) -> list[Outcome]:
    try:
        return task.result()
    except RuntimeError:
        return _after_death(chain, f"Its Slurm task failed or ran out of time. See {task.paths.stderr}.")


def _after_death(chain: Chain, cause: str) -> list[Outcome]:
    left = {job.folder for own in unfinished([chain], chain[0].cfg.DATASET.ROOT) for job in own}
    return [Outcome(job, cause if job.folder in left else "", crashed=True) for job in chain]


def _set_up_worker(card: str | None, threads: int) -> None:
    if card is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = card
    torch.set_num_threads(threads)
