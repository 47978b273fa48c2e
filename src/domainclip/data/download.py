"""Bringing files onto this machine so that nothing half-written is ever taken for whole."""

import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from domainclip.errors import DomainClipError
from domainclip.files import replacing

logger = logging.getLogger(__name__)


class Source(NamedTuple):
    url: str
    checksum: str | None = None


def fetch_file(url: str, checksum: str | None, target: Path) -> None:
    """Download `url` to `target`. `checksum` is like "md5:..." or "sha256:..."."""
    import pooch

    try:
        with replacing(target) as partial:
            pooch.HTTPDownloader(progressbar=True, chunk_size=2**20)(url, str(partial), None)
            pooch.hashes.hash_matches(str(partial), checksum, strict=True)
    except (OSError, ValueError) as error:
        raise DomainClipError(f"Could not download {url}: {error}\nSave it as {target}.") from error


def download_into(folder: Path, sources: Sequence[Source]) -> None:
    fetch_file(*sources[0], folder / "archive.zip")
    shutil.unpack_archive(folder / "archive.zip", folder)


def provide(root: Path, name: str, create: Callable[[Path], None]) -> Path:
    folder = root.expanduser().resolve() / name.lower()
    if not folder.exists():
        staging = folder.with_name(f".{folder.name}.partial")
        with FileLock(staging.with_suffix(".lock")):
            if not folder.exists():
                shutil.rmtree(staging, ignore_errors=True)
                staging.mkdir()
                create(staging)
                staging.rename(folder)
    return folder
