"""Bringing files onto this machine so that nothing half-written is ever taken for whole."""

import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from filelock import FileLock

from domainclip.data.archives import archives_in, unpack
from domainclip.data.extras import needs_extra
from domainclip.data.listing import walk
from domainclip.errors import DomainClipError, require
from domainclip.files import PARTIAL_SUFFIX, replacing

logger = logging.getLogger(__name__)

KAGGLE = "https://www.kaggle.com/datasets/"
TIMEOUT_SECONDS = 30


class Source(NamedTuple):
    """A link to an archive, to a file on Google Drive or to a Kaggle data set."""

    url: str
    checksum: str | None = None  # "md5:..." or "sha256:..."


def fetch_file(url: str, checksum: str | None, target: Path) -> None:
    """Download `url` to `target`, which appears only when it is complete and matches the checksum."""
    try:
        _transfer(url, checksum, target)
    except Exception as error:  # the clients share no error type
        raise DomainClipError(
            f"Could not download {url}: {_cause(error)}\nDownload it by hand and save it as {target}"
        ) from error


def download_into(folder: Path, mirrors: Sequence[Source]) -> None:
    """Fill the new `folder` from the first mirror that works."""
    failures = []
    for url, checksum in mirrors:
        try:
            _fill(folder, url, checksum)
            return
        except Exception as error:
            logger.info("That failed: %s", _cause(error))
            failures.append(f"  {url}: {_cause(error)}")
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
        shutil.rmtree(staging, ignore_errors=True)  # left by a run that was killed
        staging.mkdir()
        try:
            create(staging)
            if folder.exists():
                folder.rmdir()
            staging.rename(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _fill(folder: Path, url: str, checksum: str | None) -> None:
    if url.startswith(KAGGLE):
        with needs_extra("kaggle"):
            import kagglehub
        place = Path(kagglehub.dataset_download(url.removeprefix(KAGGLE), output_dir=str(folder)))
        if place != folder:  # in Colab and Kaggle notebooks, the data set is mounted elsewhere
            shutil.copytree(place, folder, dirs_exist_ok=True)
    else:
        _transfer(url, checksum, archive := folder / "download")
        unpack(archive, folder / "files")
        archive.unlink()
    require(any(names for _, names in walk(folder)), "it holds no files")
    for inner in archives_in(folder):  # MLRSNet holds one for each class
        unpack(inner, inner.with_suffix(""))
        inner.unlink()


def _transfer(url: str, checksum: str | None, target: Path) -> None:
    import pooch

    logger.info("Downloading %s", url)
    with replacing(target) as partial:
        if urlsplit(url).hostname == "drive.google.com":
            import gdown

            gdown.download(url, str(partial), use_cookies=False, timeout=TIMEOUT_SECONDS)
        else:
            download = pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, timeout=TIMEOUT_SECONDS)
            download(url, str(partial), None)
        pooch.hashes.hash_matches(str(partial), checksum, strict=True, source=target.name)


def _cause(error: Exception) -> str:
    """The system's reason, such as "Connection refused", without the layers that clients put around it."""
    inner: BaseException | None = error
    while inner and not getattr(inner, "strerror", None):
        inner = inner.__cause__ or inner.__context__
    return " ".join(str(getattr(inner, "strerror", error)).split())
