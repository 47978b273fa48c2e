"""A bounded on-disk cache of bytes by key, in one SQLite file.

A look-up costs the same however large the cache is. Entries that have been unused the longest make room for new ones.
Runs may share the file, and it may be deleted or damaged at any time: whatever cannot be read is a miss.
"""

import logging
import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from domainclip.errors import require
from domainclip.files import cache_folder

logger = logging.getLogger(__name__)

FILE = "features-v2.sqlite"
LIMIT_VARIABLE, DEFAULT_LIMIT_MB = "DOMAINCLIP_CACHE_MB", 10_000
_SECONDS_A_DAY, _SECONDS_TO_WAIT, _EVICTED_AT_ONCE = 86_400, 30, 16
_SCHEMA = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, last_day INTEGER, checksum INTEGER, value BLOB);
    CREATE INDEX IF NOT EXISTS by_last_day ON entries (last_day);
"""
_BYTES_IN_USE = """
    SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""


class Cache:
    """The entries of one `kind`, which must name everything that their values depend on, except the key."""

    def __init__(self, kind: str) -> None:
        limit = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_MB)
        require(limit.isdecimal(), f"{LIMIT_VARIABLE} is {limit!r}, but must be a whole number of megabytes.")
        self._kind, self._limit, self._path = kind, int(limit) * 10**6, cache_folder() / FILE
        self._has_warned = False

    def read(self, keys: Iterable[str]) -> dict[str, bytes]:
        """The values of those keys that are there."""
        found, aged, today = {}, [], _today()
        with self._tolerating_failure(), self._connection() as database:
            database.execute("BEGIN")
            for key in keys:
                entry = self._kind + key
                query = database.execute("SELECT last_day, checksum, value FROM entries WHERE key = ?", (entry,))
                for last_day, checksum, value in query:
                    if isinstance(value, bytes) and checksum == _checksum(entry, value):
                        found[key] = value
                        aged += [(today, entry)] if last_day != today else []
            database.commit()
            if aged:  # counting in days keeps most look-ups from writing
                database.executemany("UPDATE entries SET last_day = ? WHERE key = ?", aged)
        return found

    def write(self, values: Mapping[str, bytes]) -> None:
        entries = ((self._kind + key, value) for key, value in values.items())
        rows = [(entry, _today(), _checksum(entry, value), value) for entry, value in entries]
        oldest = f"SELECT rowid FROM entries ORDER BY last_day, rowid LIMIT {_EVICTED_AT_ONCE}"
        with self._tolerating_failure(), self._connection() as database:
            database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)
            while database.execute(_BYTES_IN_USE).fetchone()[0] > self._limit:
                if not database.execute(f"DELETE FROM entries WHERE rowid IN ({oldest})").rowcount:
                    break

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """Opened for each task, so that a file that was deleted meanwhile is made again."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path, timeout=_SECONDS_TO_WAIT)) as database, database:
            database.executescript(_SCHEMA)
            yield database

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                with suppress(OSError):
                    self._path.unlink()
            elif not self._has_warned:
                self._has_warned = True
                logger.warning("Features cannot be cached in %s, so they are computed again: %s", self._path, error)


def _today() -> int:
    return int(time.time() // _SECONDS_A_DAY)


def _checksum(entry: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(entry.encode()))
