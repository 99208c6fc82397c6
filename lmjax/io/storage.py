"""Writing to disk so that nothing is ever found half-written."""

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

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MARK_LENGTH = 8

_open_drafts: set[Path] = set()
"""The temporary files and folders that this process is writing, and has not yet moved into place."""


def remove(path: Path) -> None:
    """Removes a file or a whole folder. Of a link, only the link goes."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partial_files(folder: Path, pattern: str = "*") -> None:
    """Removes the drafts of such names that killed writers left. The caller's lock must keep living writers out."""
    for draft in folder.glob(f".partial{'[0-9a-f]' * _MARK_LENGTH}.{pattern}"):
        remove(draft)


def _remove_open_drafts() -> None:
    for draft in list(_open_drafts):
        for _ in range(3):  # Another thread may still be writing into it.
            with suppress(OSError):
                remove(draft)


@contextmanager
def _draft(folder: Path, path: Path) -> Iterator[Path]:
    """Gives a hidden name in `folder` that no other writer of `path` has, and removes it after the block.

    That also happens if SIGTERM or SIGHUP ends the process.
    """
    draft = folder / f".partial{os.urandom(_MARK_LENGTH // 2).hex()}.{path.name}"
    folder.mkdir(parents=True, exist_ok=True)
    with before_termination(_remove_open_drafts):
        _open_drafts.add(draft)
        try:
            yield draft
        except OSError as error:
            if error.errno in _NO_ROOM:
                error.filename = str(path)
            raise
        finally:
            remove(draft)
            _open_drafts.discard(draft)


@contextmanager
def atomic_write(path: Path, shared: bool = False) -> Iterator[Path]:
    """Gives a hidden path to write a file or folder at, and renames it to `path` once the block has succeeded.

    What appears at `path` meanwhile is kept, unless it is `shared`: other processes may be writing the same bytes.
    """
    existed = path.exists()
    with _draft(path.parent, path) as draft:
        yield draft
        if path.exists() and not shared:
            if not existed:
                kept = draft.replace(draft.with_name(draft.name.removeprefix(".partial")))
                raise RunError(f"Something else wrote {path} in the meantime, so this output is in {kept}.")
            shutil.copymode(path, draft)
        draft.replace(path)


@contextmanager
def atomic_folder_update(folder: Path) -> Iterator[Path]:
    """Gives a draft folder, whose files move into `folder` after the block. Other files already there stay."""
    if not folder.exists():
        with atomic_write(folder.resolve()) as draft:
            yield draft
        return
    with _draft(folder, folder.resolve()) as draft:
        yield draft
        with defer_signals():  # A signal must not leave some files new and others old.
            for file in [path for path in draft.rglob("*") if path.is_file()]:
                target = folder / file.relative_to(draft)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)


def write_text(path: Path, parts: Iterable[str], shared: bool = False) -> None:
    with (
        atomic_write(path, shared) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.writelines(parts)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, [json.dumps(content, indent=2, ensure_ascii=False), "\n"])
