"""Writing to disk so that nothing is ever found half-written."""

import errno
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lmjax.errors import RunError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MARK_LENGTH = 8


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_drafts(folder: Path, pattern: str = "*") -> None:
    """Those that killed writers of such names left. The caller must hold a lock that keeps living ones out."""
    for draft in folder.glob(f".partial{'?' * _MARK_LENGTH}.{pattern}"):
        remove(draft)


@contextmanager
def _draft(folder: Path, path: Path) -> Iterator[Path]:
    """A hidden name in `folder` that no other writer of `path` has."""
    draft = folder / f".partial{os.urandom(_MARK_LENGTH // 2).hex()}.{path.name}"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
    except OSError as error:
        if error.errno in _NO_ROOM:
            error.filename = str(path)
        raise
    finally:
        remove(draft)


@contextmanager
def staged(path: Path, shared: bool = False) -> Iterator[Path]:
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
def staged_folder(folder: Path, outdated: Iterable[str] = ()) -> Iterator[Path]:
    """The same for a folder that may exist. Its other files stay, but for the `outdated` ones."""
    if not folder.exists():
        with staged(folder.resolve()) as draft:
            yield draft
        return
    with _draft(folder, folder.resolve()) as draft:
        yield draft
        for name in outdated:
            remove(folder / name)
        for file in [path for path in draft.rglob("*") if path.is_file()]:
            (target := folder / file.relative_to(draft)).parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)


def write_text(path: Path, parts: Iterable[str], shared: bool = False) -> None:
    with (
        staged(path, shared) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.writelines(parts)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, [json.dumps(content, indent=2, ensure_ascii=False), "\n"])
