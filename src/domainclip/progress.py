"""Progress of long work: a bar on a terminal, and a line every half minute anywhere else."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30
_LINE = "{desc}: {n_fmt} of {total_fmt}{unit} after {elapsed}, {remaining} left"
_LINE_WITHOUT_TOTAL = "{desc}: {n_fmt}{unit} after {elapsed}"

_subject = ContextVar("subject", default=("", False))


@contextmanager
def working_on(subject: str, shares_output: bool) -> Iterator[None]:
    """Name the `subject`, such as one run of a sweep, before each task.

    Args:
        shares_output: whether other processes print to the same terminal, where bars would overwrite each other.
    """
    token = _subject.set((subject, shares_output))
    try:
        yield
    finally:
        _subject.reset(token)


def progress(items: Iterable[Any] | None, task: str, unit: str, total: int | None = None, initial: int = 0) -> Any:
    """A `tqdm` over `items` or, without items, one to `update` by hand."""
    subject, shares_output = _subject.get()
    task = f"{subject}: {task}" if subject else task
    common = {"unit": f" {unit}", "total": total, "initial": initial, "leave": False}
    if sys.stderr.isatty() and not shares_output:
        return tqdm(items, task, delay=1, **common)
    has_total = total or hasattr(items, "__len__")
    return tqdm(
        items,
        task,
        file=_Lines(),
        bar_format=_LINE if has_total else _LINE_WITHOUT_TOTAL,
        delay=SECONDS_BETWEEN_LINES,
        mininterval=SECONDS_BETWEEN_LINES,
        maxinterval=float("inf"),
        miniters=1,
        position=0,
        **common,
    )


class _Lines:
    """Turns what tqdm writes over its one line into whole lines."""

    def write(self, text: str) -> None:
        if line := text.strip():
            print(f"{line}\n", end="", file=sys.stderr, flush=True)
