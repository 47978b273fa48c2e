"""Libraries that are installed only on request."""

from collections.abc import Iterator
from contextlib import contextmanager

from domainclip.errors import DomainClipError


@contextmanager
def needs_extra(extra: str, subject: str = "it") -> Iterator[None]:
    """Put around the import of a library that the package's `extra` installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        command = f"pip install '.[{extra}]'"
        message = f"{subject} needs {error.name}. To install domainclip[{extra}], run {command} in domainclip's folder."
        raise DomainClipError(message) from error
