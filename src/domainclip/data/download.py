"""Downloading files and data sets. Each appears under its name only when it is complete."""

import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from domainclip.data.archives import archives_in, unpack
from domainclip.data.extras import needs_extra
from domainclip.data.listing import walk
from domainclip.data.transfer import UNFINISHED_SUFFIX, cause_of, transfer
from domainclip.errors import DomainClipError, require
from domainclip.files import PARTIAL_SUFFIX

logger = logging.getLogger(__name__)

KAGGLE = "https://www.kaggle.com/datasets/"


class Source(NamedTuple):
    """A link to an archive, to a file on Google Drive or to a Kaggle data set."""

    url: str
    checksum: str | None = None  # "md5:..." or "sha256:..."


def fetch_file(url: str, checksum: str | None, target: Path) -> None:
    """Download `url` to `target`, which appears only when it is complete and matches the checksum."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name}.lock")):
            if not target.exists():  # unless another run was first
                transfer(url, checksum, target, target.parent)
    except Exception as error:  # the clients share no error type
        raise DomainClipError(
            f"Could not download {url}: {cause_of(error)}\nDownload it by hand and save it as {target}"
        ) from error


def download_into(folder: Path, mirrors: Sequence[Source]) -> None:
    """Fill the new `folder` from the first mirror that works."""
    failures = []
    for url, checksum in mirrors:
        try:
            _fill(folder, url, checksum)
            return
        except Exception as error:
            logger.info("That failed: %s", cause_of(error))
            failures.append(f"  {url}: {cause_of(error)}")
            shutil.rmtree(folder, ignore_errors=True)
    raise DomainClipError("\n".join(["No download worked:", *failures]))


def create_once(folder: Path, create: Callable[[Path], None]) -> None:
    """Unless `folder` holds something, let `create` fill a hidden folder, which then takes its name."""

    def is_there() -> bool:
        return folder.exists() and any(folder.iterdir())

    if is_there():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    staging = folder.with_name(f".{folder.name}{PARTIAL_SUFFIX}")
    with FileLock(staging.with_suffix(".lock")):
        if is_there():  # another run was first
            return
        _clear(staging)  # a run may have been killed
        staging.mkdir(exist_ok=True)
        try:
            create(staging)
            for unfinished in staging.glob(f"*{UNFINISHED_SUFFIX}"):  # from mirrors that broke off
                unfinished.unlink()
            if folder.exists():
                folder.rmdir()
            staging.rename(folder)
        finally:
            _clear(staging)


def _clear(staging: Path) -> None:
    """Remove the folder, except for the unfinished downloads in it, which the next run resumes."""
    for path in staging.glob("*"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        elif path.suffix != UNFINISHED_SUFFIX:
            path.unlink()
    with suppress(OSError):
        staging.rmdir()


def _fill(folder: Path, url: str, checksum: str | None) -> None:
    if url.startswith(KAGGLE):
        with needs_extra("kaggle"):
            import kagglehub
        place = Path(kagglehub.dataset_download(url.removeprefix(KAGGLE), output_dir=str(folder)))
        if place != folder:  # in Colab and Kaggle notebooks, the data set is mounted elsewhere
            shutil.copytree(place, folder, dirs_exist_ok=True)
    else:
        transfer(url, checksum, archive := folder / "download", folder.parent)
        unpack(archive, folder / "files")
        archive.unlink()
    require(any(names for _, names in walk(folder)), "it holds no files")
    for inner in archives_in(folder):  # MLRSNet holds one for each class
        unpack(inner, inner.with_suffix(""))
        inner.unlink()
