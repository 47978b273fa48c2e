"""Worker processes that end when the command that started them does."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from threading import Thread


def worker_process(set_up: Callable[[], None] | None = None) -> ProcessPoolExecutor:
    """A pool of one new process, which first calls `set_up`."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (set_up,))


def _start(set_up: Callable[[], None] | None) -> None:
    Thread(target=_exit_with_parent, daemon=True).start()
    if set_up:
        set_up()


def _exit_with_parent() -> None:
    """A killed parent cannot stop its workers, which would keep their GPU memory and their run folder's lock."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
