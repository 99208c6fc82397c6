"""Writing to disk so that nothing is ever found half-written, and the versioned JSON that each format starts from."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import google_crc32c
from filelock import FileLock

from lmjax import limits
from lmjax.errors import UserError, require
from lmjax.json_text import parse_json

T = TypeVar("T")

CACHE_VERSION = 1
"""Part of every key. Raise it when a reader or a layout changes what the cache holds."""


def cache_folder() -> Path:
    """Where tokenized text and compiled programs are kept. Anything in it can be made again."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lmjax"
    return Path(os.environ.get("LMJAX_CACHE") or default)


def entry_name(key: list) -> str:
    return hashlib.sha256(json.dumps([CACHE_VERSION, key], sort_keys=True).encode()).hexdigest()[:32]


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


def new_file(name: str, overwrite: bool) -> Path:
    """The path that `--output` names, if writing there loses nothing unasked."""
    path = Path(name).expanduser()
    require(not path.is_dir(), f"--output={path} is a folder. Give a file's name.")
    require(overwrite or not path.exists(), f"{path} exists. Give another --output, or --overwrite.")
    return path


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


def record_checksum(data: bytes) -> bytes:
    """What follows the length and the content of a TFRecord."""
    crc = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def write_text(path: Path, parts: Iterable[str]) -> None:
    with staged(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(parts)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, [json.dumps(content, indent=2, ensure_ascii=False), "\n"])


def named_path(source: Path, name: object) -> Path:
    """What a model's file names beside itself. Neither the name nor a link may lead out of the folder.

    But a folder may be all links to another, or to the blobs of the hub's cache.
    """
    folder, refusal = source.parent, f"{source} names {name!r:.80}, which is not inside the model's folder."
    if not isinstance(name, str) or not name.isprintable() or not is_inner(name):
        raise UserError(refusal)
    homes = [folder.resolve(), Path(os.path.realpath(source)).parent / name]
    for snapshots in homes[0].parents:
        if snapshots.name == "snapshots" and snapshots.parent.name.startswith("models--"):
            homes += [(above / "blobs").resolve() for above in snapshots.parents[:2]]
    require(any(map(Path(os.path.realpath(folder / name)).is_relative_to, homes)), refusal)
    return folder / name


def is_inner(name: str) -> bool:
    """Whether a name, joined to a folder, stays in it."""
    return not Path(name).anchor and ".." not in Path(name).parts


def read_whole(path: Path) -> bytes:
    try:
        require(path.is_file() or not path.exists(), f"{path} is not a regular file.")
        limits.check("line", path.stat().st_size, path, "the file's size")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None


def load_json(data: bytes, where: object) -> Any:
    """A file of settings, in any of Unicode's encodings."""
    try:
        return parse_json(data.decode(json.detect_encoding(data)), where)
    except (json.JSONDecodeError, UnicodeError) as error:
        raise UserError(f"{where} cannot be read as JSON: {error}") from None


def read_json(path: Path, newest_version: int | None = None) -> dict[str, Any]:
    """A JSON object. With `newest_version`, its `version` must be one that this release reads."""
    content = load_json(read_whole(path), path)
    require(isinstance(content, dict), f"{path} does not hold a JSON object.")
    if newest_version is not None:
        version = content.get("version")
        require(isinstance(version, int), f"{path} has no format version, so lmjax did not write it.")
        require(
            version <= newest_version,
            f"{path} has format version {version}, and this lmjax reads up to {newest_version}. Upgrade lmjax.",
        )
    return content
