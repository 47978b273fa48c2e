"""Fetching one file over a connection that may break: the transfer is retried, and resumes where it stopped."""

import hashlib
import logging
import os
import time
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from domainclip.errors import DomainClipError
from domainclip.progress import progress

logger = logging.getLogger(__name__)

UNFINISHED_SUFFIX = ".unfinished"
TIMEOUT_SECONDS = 30
PAUSES = (1, 3, 9)  # seconds before each retry; the count starts again whenever more bytes have arrived
_TEMPORARY_STATUSES = {408, 416, 429, 500, 502, 503, 504}


def transfer(url: str, checksum: str | None, target: Path, waiting_folder: Path) -> None:
    """Download `url` to `target`. Until it is complete, the file is in `waiting_folder`, also between runs."""
    logger.info("Downloading %s", url)
    partial = waiting_folder / f".{hashlib.sha256(url.encode()).hexdigest()[:16]}{UNFINISHED_SUFFIX}"
    target.parent.mkdir(parents=True, exist_ok=True)
    if not checksum:  # nothing would show that the file has changed since an earlier run
        partial.unlink(missing_ok=True)
    if urlsplit(url).hostname == "drive.google.com":
        import gdown

        gdown.download(url, str(partial), use_cookies=False, timeout=TIMEOUT_SECONDS, retries=len(PAUSES))
    else:
        _retry(url, partial)
    with partial.open("r+b") as file:
        os.fsync(file.fileno())
        algorithm, _, expected = (checksum or "").lower().rpartition(":")
        is_right = not expected or hashlib.file_digest(file, algorithm or "sha256").hexdigest() == expected
    if not is_right:
        partial.unlink()
        raise DomainClipError(f"the file does not match its checksum, {checksum}")
    partial.replace(target)


def cause_of(error: Exception) -> str:
    """The system's reason, such as "Connection refused", without the layers that clients put around it."""
    inner: BaseException | None = error
    while inner and not getattr(inner, "strerror", None):
        inner = inner.__cause__ or inner.__context__
    return " ".join(str(getattr(inner, "strerror", error)).split())


def _retry(url: str, partial: Path) -> None:
    import requests

    failures, most = 0, _size(partial)
    while True:
        try:
            return _continue(url, partial)
        except requests.RequestException as error:
            if _size(partial) > most:
                failures, most = 0, _size(partial)
            is_final = error.response is not None and error.response.status_code not in _TEMPORARY_STATUSES
            if is_final or failures == len(PAUSES):
                raise
            logger.info("The download stopped (%s). Trying again in %g s.", cause_of(error), PAUSES[failures])
            time.sleep(PAUSES[failures])
            failures += 1


def _continue(url: str, partial: Path) -> None:
    """Ask for the bytes that `partial` lacks. A server that cannot resume sends the whole file instead."""
    import requests

    done = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.unlink()
        response.raise_for_status()
        done = done if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        total = done + int(response.headers.get("Content-Length", 0))
        bar = progress(None, "Downloading", "kB", total // 1000 if total > done else None, done // 1000)
        with partial.open("ab" if done else "wb") as file, bar:
            for chunk in response.iter_content(64_000):
                file.write(chunk)
                bar.update(len(chunk) // 1000)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
