"""Writing files. A crash leaves the old content or the new, and a user's own file is never replaced.

Beside each output, the hidden folder `.domainclip` keeps a digest of what was written. A file may be replaced only
while it still has that digest.
"""

import csv
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from platformdirs import user_cache_path

from domainclip.errors import DomainClipError, require

PARTIAL_SUFFIX = ".partial"
RECORDS = ".domainclip"


def cache_folder() -> Path:
    """The folder for everything that can be computed again."""
    return Path(os.environ.get("DOMAINCLIP_CACHE") or user_cache_path("domainclip")).expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once the block has ended without an error.

    This is for caches and downloads. What a user asked for is written through `output`.
    """
    partial = path.with_name(f".{uuid4().hex}{PARTIAL_SUFFIX}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def output(path: Path) -> Iterator[Path]:
    """Like `replacing`, but refuses to replace a file that domainclip did not write or that has been changed."""
    with writing(path), replacing(path) as partial:
        yield partial
        new = _digest(partial)
        old = _digest(path) if path.is_file() else new
        if old != new:
            require_replaceable(path)
        _record(path, old, new)  # both count as ours, should the process die before the file is replaced
    if old != new:
        with writing(path):
            _record(path, new)


@contextmanager
def output_by_name(path: Path) -> Iterator[Path]:
    """Like `output`, but the temporary file has the final name, in a folder for any others that a library makes."""
    folder = path.parent / RECORDS / f"{path.name}{PARTIAL_SUFFIX}"
    with output(path) as partial:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            yield folder / path.name
            (folder / path.name).replace(partial)
        finally:
            shutil.rmtree(folder)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in a system error. That of a full disk names no file by itself."""
    try:
        yield
    except OSError as error:
        is_about_another = error.filename and not str(error.filename).endswith((PARTIAL_SUFFIX, path.name))
        cause = error if is_about_another else error.strerror or error
        raise DomainClipError(f"Cannot write {path}: {cause}.") from error


def require_replaceable(*paths: Path) -> None:
    """Fail now, before any long work, if `output` would refuse one of these paths."""
    problems = [f"{path} {cause}, so it is not replaced." for path in paths if (cause := _why_not_ours(path))]
    require(not problems, "\n".join([*problems, "Move or delete what is in the way, or write elsewhere."]))


def is_replaceable(path: Path) -> bool:
    return not _why_not_ours(path)


def _why_not_ours(path: Path) -> str:
    if not path.is_file():
        return "is not an ordinary file" if path.exists() else ""
    if not path.stat().st_size:
        return ""
    if not (record := _record_of(path)).is_file():
        return f"is not a file that domainclip recorded in {RECORDS} beside it"
    return "" if _digest(path).encode() in record.read_bytes().split() else "has been changed since domainclip wrote it"


def adopt(path: Path) -> None:
    """Count the present content of `path` as written by domainclip."""
    with writing(path):
        _record(path, _digest(path))


def remove(*paths: Path) -> None:
    """Delete outputs, or none of them if one is not ours to replace."""
    require_replaceable(*paths)
    for path in paths:
        path.unlink(missing_ok=True)
        _record_of(path).unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with output(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="surrogateescape"))


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with output(path) as partial, partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        csv.writer(file).writerows(map(_as_text, row) for row in rows)


_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _as_text(cell: object) -> object:
    """Keep a spreadsheet from running a file or class name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def as_written(cell: str) -> str:
    """A cell of one of our CSV files, without the quote that kept it from being a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _record_of(path: Path) -> Path:
    return path.parent / RECORDS / f"{path.name}.sha256"


def _record(path: Path, *digests: str) -> None:
    with replacing(_record_of(path)) as partial:
        partial.write_text(" ".join(dict.fromkeys(digests)), encoding="ascii")
