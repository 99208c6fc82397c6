"""Work that is kept on disk under a hash of what it was made from."""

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
    """Where tokenized text and compiled programs are kept. Anything in it can be made again."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lmjax"
    return Path(os.environ.get("LMJAX_CACHE") or default)


def digest(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def entry_name(key: list) -> str:
    return digest([CACHE_VERSION, key])[:32]


def load_or_build(parent: Path, key: list, build: Callable[[Path], None], open_: Callable[[Path], T]) -> T:
    """Opens an entry, after building it if it is absent or damaged. Of several processes, one builds."""
    folder = parent / entry_name(key)
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            with suppress(OSError, ValueError):
                if json.loads(_checksum_file(folder).read_bytes()) == _checksums(folder):
                    return open_(folder)
            logger.warning(f"{folder} is damaged, and is made again.")
        remove_entry(folder)
        remove_partial_files(parent, folder.name)
        with atomic_write(folder) as draft:
            build(draft)
            _checksum_file(folder).write_text(json.dumps(_checksums(draft)))
        return open_(folder)


def remove_entry(folder: Path) -> None:
    remove(folder)
    remove(_checksum_file(folder))


def _checksum_file(folder: Path) -> Path:
    return folder.with_suffix(".crc32")


def _checksums(folder: Path) -> dict[str, int]:
    """Gives each file's CRC-32, since a crash can leave zeros in a file whose size and time look right.

    Links are passed over: they lead to other entries, which have checksums of their own.
    """
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {path.relative_to(folder).as_posix(): _crc32(path) for path in files}


def _crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum
