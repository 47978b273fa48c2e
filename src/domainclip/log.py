"""Where the package's messages go."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from tqdm import tqdm

_package_logger = logging.getLogger("domainclip")


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Whole lines, at once: the processes of a sweep share one output.
        tqdm.write(f"{self.format(record)}\n", end="")
        sys.stdout.flush()


class _NoTerminal(io.TextIOWrapper):
    def isatty(self) -> bool:
        return False


def console(level: int = logging.INFO) -> AbstractContextManager[None]:
    return _logging_to(_AboveProgressBars(level))


def hide_progress_bars() -> None:
    """For a process that shares its terminal. A bar shows only where its stream is one."""
    sys.stderr = _NoTerminal(sys.stderr.buffer, sys.stderr.encoding, "backslashreplace", line_buffering=True)


def file(path: Path) -> AbstractContextManager[None]:
    return _logging_to(logging.FileHandler(path, encoding="utf-8", errors="backslashreplace"))


@contextmanager
def _logging_to(handler: logging.Handler) -> Iterator[None]:
    disabled_up_to = logging.root.manager.disable
    logging.disable(logging.NOTSET)  # importing Dassl turns all logging off
    _package_logger.setLevel(logging.INFO)
    _package_logger.addHandler(handler)
    try:
        yield
    finally:
        _package_logger.removeHandler(handler)
        handler.close()
        logging.disable(disabled_up_to)
