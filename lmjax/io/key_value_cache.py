"""A cache of many small values in one SQLite file, which grows a few values at a time."""

import logging
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

logger = logging.getLogger(__name__)

_KEYS_PER_QUERY = 512
_LOCK_SECONDS = 60
_SETUP = """
    PRAGMA page_size = 32768;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, checksum INTEGER, value BLOB);
"""
"""Large pages waste little room around vectors. Nothing waits for the disk, since checksums show a crash's damage."""
_UNAVAILABLE_CODES = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)
"""The errors that say nothing against the file's content."""


class KeyValueCache:
    """Keeps bytes under keys, for any number of processes at once. What `put` has stored survives a kill.

    A damaged value counts as absent, and a damaged file is begun again. If the file cannot be used, there is one
    warning, and the cache then keeps nothing. Neither does a cache whose `path` is None.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Returns the values of those keys that the cache has."""
        values: dict[bytes, bytes] = {}
        if self._path is None or not keys:
            return values
        with self._survive_errors(self._path), _connect(self._path) as database:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                wanted = keys[start : start + _KEYS_PER_QUERY]
                query = f"SELECT key, checksum, value FROM entries WHERE key IN ({', '.join('?' * len(wanted))})"
                for key, checksum, value in database.execute(query, wanted):
                    if isinstance(key, bytes) and isinstance(value, bytes) and checksum == _checksum(key, value):
                        values[key] = value
        return values

    def put(self, values: Mapping[bytes, bytes]) -> None:
        """Stores all of the values under their keys, or none of them."""
        if self._path is None or not values:
            return
        rows = [(key, _checksum(key, value), value) for key, value in values.items()]
        with self._survive_errors(self._path), _connect(self._path) as database:
            database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
            database.commit()

    @contextmanager
    def _survive_errors(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.DatabaseError, UnicodeDecodeError) as error:  # SQLite's message may quote the damage.
            primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if isinstance(error, OSError) or primary_code in _UNAVAILABLE_CODES:
                logger.warning(f"The cache {path} cannot be used ({error}), so this call's work is not kept.")
                self._path = None
                return
            logger.warning(f"{path} is damaged, and is made again.")
            with suppress(OSError):
                path.unlink()


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    """Opens the file for one operation, so that it may be deleted, or used by another thread, between two of them."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(sqlite3.connect(path, timeout=_LOCK_SECONDS)) as database:
        database.executescript(_SETUP)
        yield database


def _checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))
