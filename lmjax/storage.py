"""Writing to disk so that nothing is ever found half-written, and the cache."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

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
        with staged(folder) as draft:
            build(draft)
        return open_(folder)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def staged(path: Path, shared: bool = False) -> Iterator[Path]:
    """Gives a hidden path to write a file or folder at, and renames it to `path` once the block has succeeded.

    With `shared`, other processes may be writing the same file.
    """
    draft = path.with_name(f".partial{os.urandom(8).hex() * shared}.{path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(draft)
    try:
        yield draft
        draft.replace(path)
    finally:
        remove(draft)


def write_text(path: Path, parts: Iterable[str]) -> None:
    with staged(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(parts)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, [json.dumps(content, indent=2, ensure_ascii=False), "\n"])
