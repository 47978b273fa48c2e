"""The processes and threads that read images while a GPU computes."""

import math
import multiprocessing
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset
from yacs.config import CfgNode

from domainclip.errors import DomainClipError

# Elsewhere each process is a new interpreter, which imports torch again and takes only work that can be pickled.
ARE_FORKED = sys.platform == "linux"
SHARED_MEMORY = Path("/dev/shm")
_BATCHES_HELD = 4  # for each process: two that wait, and up to two that are in use


def count(cfg: CfgNode, device: torch.device) -> int:
    """On a CPU there are no workers, as they would only take cores from the model."""
    return 0 if device.type == "cpu" else min(cfg.DATALOADER.NUM_WORKERS, os.process_cpu_count() or 1)


def startable(wanted: int, images: int, size: tuple[int, int]) -> int:
    """How many of the wanted processes can start here and hand over batches of so many images."""
    # In a server, another thread may hold a lock that a forked child would wait for forever.
    is_unsafe = ARE_FORKED and threading.current_thread() is not threading.main_thread()
    if not wanted or is_unsafe or multiprocessing.current_process().daemon:
        return 0
    if not SHARED_MEMORY.is_dir():
        return wanted
    # Docker gives only 64 MB of shared memory.
    return min(wanted, shutil.disk_usage(SHARED_MEMORY).free // (_BATCHES_HELD * images * 3 * math.prod(size)))


def in_processes[Task, Result](
    work: Callable[[Task], Result], tasks: Iterable[Task], processes: int, device: torch.device
) -> Iterator[Result]:
    """The results in order, with their tensors ready for a fast copy to `device`. Each process is two tasks ahead."""
    loader: Iterable[Any] = DataLoader(
        _Work(work),
        batch_size=None,
        sampler=tasks,
        num_workers=processes,
        collate_fn=_unchanged,
        pin_memory=device.type == "cuda",
        multiprocessing_context="fork" if processes and ARE_FORKED else None,
        generator=torch.Generator(),  # otherwise the loader would draw from the trainer's generator
    )
    for result in loader:
        if isinstance(result, DomainClipError):
            raise result
        yield result


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, size: int
) -> Iterator[list[Result]]:
    """The results in order, in lists of `size`. The threads are one list ahead."""
    remaining = iter(items)
    with ThreadPoolExecutor(max(1, threads)) as pool:
        # The built-in map is done with an item before it takes the next, so it never holds many large ones.
        start = pool.map if threads else map
        running = start(work, islice(remaining, size))
        while done := list(running):
            running = start(work, islice(remaining, size))
            yield done


class _Work(Dataset[Any]):
    def __init__(self, work: Callable[[Any], object]) -> None:
        self._work = work

    def __getitem__(self, task: Any) -> Any:
        try:
            return self._work(task)
        except DomainClipError as error:
            return error  # raised in a worker, it would reach the user wrapped in a traceback


def _unchanged(result: Any) -> Any:
    return result
