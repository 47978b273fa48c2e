"""Libraries that are installed only on request."""

from collections.abc import Iterator
from contextlib import contextmanager

from domainclip.errors import DomainClipError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put around the import of a library that the package's `extra` installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise DomainClipError(f"it needs {error.name}, which comes with domainclip[{extra}]") from error
