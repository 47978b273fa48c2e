"""Where the package's messages go."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from domainclip.files import writing

_package_logger = logging.getLogger("domainclip")


def console(level: int = logging.INFO) -> AbstractContextManager[None]:
    """Print the messages of this level and above."""
    return _logging_to(_AboveProgressBars(level))


@contextmanager
def file(path: Path) -> Iterator[None]:
    """Append every message to `path`. A program that calls the library still gets only the levels it asked for."""
    with ExitStack() as stack:
        if (asked := _package_logger.getEffectiveLevel()) > logging.INFO:
            stack.callback(setattr, _package_logger, "propagate", _package_logger.propagate)
            _package_logger.propagate = False
            stack.enter_context(_logging_to(_ToRootLogger(asked)))
        stack.enter_context(_logging_to(_ToFile(path, encoding="utf-8", errors="backslashreplace")))
        yield


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # One write for each line, because the processes of a sweep share one output.
        tqdm.write(f"{self.format(record)}\n", end="")
        sys.stdout.flush()


class _ToRootLogger(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logging.root.handle(record)


class _ToFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Stop the run. By default a full disk would print a traceback for each message."""
        with writing(Path(self.baseFilename)):
            raise


@contextmanager
def _logging_to(handler: logging.Handler) -> Iterator[None]:
    disabled_up_to, level = logging.root.manager.disable, _package_logger.level
    logging.disable(logging.NOTSET)  # importing Dassl turns all logging off
    _package_logger.setLevel(logging.INFO)
    _package_logger.addHandler(handler)
    try:
        yield
    finally:
        _package_logger.removeHandler(handler)
        _package_logger.setLevel(level)
        logging.disable(disabled_up_to)
        with suppress(OSError):  # every message was flushed, so a failure has already been raised
            handler.close()


@contextmanager
def silenced(*names: str) -> Iterator[None]:
    """Hide other libraries' warnings for a while."""
    with ExitStack() as restore:
        for logger in map(logging.getLogger, names):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
