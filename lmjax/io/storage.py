"""Writes files and folders atomically: each is written under a hidden ".partial" name, and renamed when whole."""

import errno
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lmjax.common.errors import RunError
from lmjax.io.signals import before_termination, defer_signals

_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_RANDOM_HEX_DIGITS = 8

_unfinished: set[Path] = set()
"""The temporary files and folders that this process is writing, and has not yet moved into place."""


def remove(path: Path) -> None:
    """Removes a file or a whole folder. A symbolic link is removed without its target."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partial_files(folder: Path, pattern: str = "*") -> None:
    """Removes the partial files that killed processes left in a folder, for the final names that match `pattern`.

    The caller must hold a lock that keeps other writers out.
    """
    for partial in folder.glob(f".partial{'[0-9a-f]' * _RANDOM_HEX_DIGITS}.{pattern}"):
        remove(partial)


def _remove_unfinished() -> None:
    for partial in list(_unfinished):
        for _ in range(3):  # Another thread may still be writing into it.
            with suppress(OSError):
                remove(partial)


@contextmanager
def _partial_path(folder: Path, path: Path) -> Iterator[Path]:
    """Yields a hidden name in `folder` that no other writer of `path` has, and removes it after the block.

    That also happens if SIGTERM or SIGHUP ends the process.
    """
    partial = folder / f".partial{os.urandom(_RANDOM_HEX_DIGITS // 2).hex()}.{path.name}"
    folder.mkdir(parents=True, exist_ok=True)
    with before_termination(_remove_unfinished):
        _unfinished.add(partial)
        try:
            yield partial
        except OSError as error:
            if error.errno in _DISK_FULL_ERRORS:
                error.filename = str(path)
            raise
        finally:
            remove(partial)
            _unfinished.discard(partial)


@contextmanager
def atomic_write(path: Path, shared: bool = False) -> Iterator[Path]:
    """Yields a hidden path to write a file or folder at, and renames it to `path` once the block has succeeded.

    If something else creates `path` in the meantime, both are kept and a `RunError` is raised. With `shared`, other
    processes are expected to write the same bytes, and the last one wins.
    """
    existed = path.exists()
    with _partial_path(path.parent, path) as partial:
        yield partial
        if path.exists() and not shared:
            if not existed:
                kept = partial.replace(partial.with_name(partial.name.removeprefix(".partial")))
                raise RunError(f"Something else wrote {path} in the meantime, so this output is in {kept}.")
            shutil.copymode(path, partial)
        partial.replace(path)


@contextmanager
def atomic_folder_update(folder: Path) -> Iterator[Path]:
    """Yields a temporary folder, whose files move into `folder` after the block. Other files already there stay."""
    if not folder.exists():
        with atomic_write(folder.resolve()) as partial:
            yield partial
        return
    with _partial_path(folder, folder.resolve()) as partial:
        yield partial
        with defer_signals():  # A signal must not leave some files new and others old.
            for file in [path for path in partial.rglob("*") if path.is_file()]:
                target = folder / file.relative_to(partial)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)


def write_text(path: Path, parts: Iterable[str], shared: bool = False) -> None:
    """Writes pieces of text to a file atomically, as UTF-8. `shared` is as in `atomic_write`."""
    with (
        atomic_write(path, shared) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.writelines(parts)


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Writes an indented JSON object to a file atomically."""
    write_text(path, [json.dumps(content, indent=2, ensure_ascii=False), "\n"])
