"""Digests of file contents, remembered between runs."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from domainclip.errors import DomainClipError
from domainclip.files import cache_folder, replacing
from domainclip.progress import progress

logger = logging.getLogger(__name__)

# A file younger than the coarsest file-system clock can change again without getting a new time.
SETTLING_NS = 2 * 10**9
DIGEST_LENGTH = 32  # saved models hold such digests of their training images


def content_digests(root: Path, paths: Sequence[str]) -> list[str]:
    """A digest of each file, or "" if it is missing or empty. Only new and changed files are read."""
    known: dict[str, str] = load_index("digests-v1", root)
    settled = time.time_ns() - SETTLING_NS
    fresh: dict[str, str] = {}
    digests = []
    for path in progress(paths, "Indexing", "files"):
        try:
            status = os.stat(path)  # noqa: PTH116 (a Path for each file would double the time)
            # Tools such as `cp -p` set the modification time back; none can set back the change time.
            state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {path}"
            if not (digest := known.get(state, "")) and status.st_size:
                digest = file_digest(path)
                if status.st_ctime_ns < settled:
                    fresh[state] = digest
        except OSError:
            digest = ""
        digests.append(digest)
    if fresh:
        current = set(paths)
        latest = {state.split(" ", 3)[3]: state for state in (*known, *fresh)}
        known |= fresh
        save_index("digests-v1", root, {state: known[state] for path, state in latest.items() if path in current})
    pairs = zip(paths, digests, strict=True)
    return [_with_sources(path, digest) if digest and path[-4:].lower() == ".vrt" else digest for path, digest in pairs]


def _with_sources(path: str, digest: str) -> str:
    """A virtual raster only names other files, so its digest has to cover those too."""
    from domainclip.data.decoders.gis import files_behind

    try:
        sources = content_digests(Path(path), files_behind(path))
    except DomainClipError, OSError, RecursionError:  # the image reader will name the cause
        return digest
    return hashlib.sha256(" ".join([digest, *sources]).encode()).hexdigest()[:DIGEST_LENGTH]


def file_digest(path: str) -> str:
    with Path(path).open("rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def load_index(kind: str, root: Path) -> dict[str, Any]:
    """What `save_index` has stored about the files in `root`, or nothing if that is lost or damaged."""
    try:
        return json.loads(_index_file(kind, root).read_bytes())
    except OSError, ValueError:
        return {}


def save_index(kind: str, root: Path, index: Mapping[str, Any]) -> None:
    try:
        with replacing(_index_file(kind, root)) as partial:
            partial.write_text(json.dumps(index), encoding="ascii")
    except OSError as error:
        logger.warning("The file index could not be saved, so the next run builds it again: %s", error)


def _index_file(kind: str, root: Path) -> Path:
    return cache_folder() / kind / f"{hashlib.sha256(os.fsencode(root)).hexdigest()}.json"
