"""Work that is kept on disk under a hash of what it was made from."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from lmjax.storage import remove, remove_drafts, staged

T = TypeVar("T")

CACHE_VERSION = 1
"""Part of every key. Raise it when a reader or a layout changes what the cache holds."""


def cache_folder() -> Path:
    """Where tokenized text and compiled programs are kept. Anything in it can be made again."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lmjax"
    return Path(os.environ.get("LMJAX_CACHE") or default)


def digest(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def entry_name(key: list) -> str:
    return digest([CACHE_VERSION, key])[:32]


def cached(parent: Path, key: list, build: Callable[[Path], None], open_: Callable[[Path], T]) -> T:
    """Opens an entry, after building it if it is absent or damaged. Of several processes, one builds."""
    folder = parent / entry_name(key)
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        with suppress(OSError, ValueError):
            return open_(folder)
        remove(folder)
        remove_drafts(parent, folder.name)
        with staged(folder) as draft:
            build(draft)
        return open_(folder)
