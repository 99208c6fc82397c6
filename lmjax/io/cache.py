"""The cache on disk, in which each entry is a folder that is named by a hash of its inputs."""

import hashlib
import json
import logging
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from lmjax.io.storage import atomic_write, remove, remove_partial_files

logger = logging.getLogger(__name__)

T = TypeVar("T")

CACHE_VERSION = 2
"""Part of every key. Raise it when a reader or a layout changes what the cache holds."""
_BLOCK_BYTES = 1 << 16


def cache_folder() -> Path:
    """Returns the folder that keeps tokenized text and compiled programs. Anything in it can be made again."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lmjax"
    return Path(os.environ.get("LMJAX_CACHE") or default)


def digest(description: Any) -> str:
    """Returns the SHA-256 of a value's JSON, in hexadecimal."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def entry_name(key: list) -> str:
    """Returns the folder name of the cache entry whose inputs `key` lists."""
    return digest([CACHE_VERSION, key])[:32]


def load_or_build(parent: Path, key: list, build: Callable[[Path], None], load: Callable[[Path], T]) -> T:
    """Returns `load(folder)` for the cache entry under `parent` whose inputs `key` lists.

    If the entry is absent or damaged, `build(folder)` makes it first. Of several processes, only one builds.
    """
    folder = parent / entry_name(key)
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            with suppress(OSError, ValueError):
                if json.loads(_checksum_file(folder).read_bytes()) == _checksums(folder):
                    return load(folder)
            logger.warning(f"{folder} is damaged, and is made again.")
        remove_entry(folder)
        remove_partial_files(parent, folder.name)
        with atomic_write(folder) as partial:
            build(partial)
            _checksum_file(folder).write_text(json.dumps(_checksums(partial)))
        return load(folder)


def remove_entry(folder: Path) -> None:
    """Removes a cache entry and its checksums."""
    remove(folder)
    remove(_checksum_file(folder))


def _checksum_file(folder: Path) -> Path:
    return folder.with_suffix(".crc32")


def _checksums(folder: Path) -> dict[str, int]:
    """Returns each file's CRC-32, since a crash can leave zeros in a file whose size and time look right.

    Links are skipped, because they lead to other entries, which have checksums of their own.
    """
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {path.relative_to(folder).as_posix(): file_crc32(path) for path in files}


def file_crc32(path: Path) -> int:
    """Returns the CRC-32 of a file's content."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum
