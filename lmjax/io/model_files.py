"""Reads the small files of a model or a run, which may be damaged or come from a stranger."""

import json
import os
from pathlib import Path
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.io import limits
from lmjax.io.json_text import parse_json


def referenced_path(source: Path, name: object) -> Path:
    """Returns the path of a file that the model's file `source` refers to by name, as an index does to its shards.

    Neither the name nor a symbolic link may lead out of the model's folder. The exceptions are a folder that is all
    links to another, and the links of the Hugging Face cache.
    """
    if not isinstance(name, str) or not name.isprintable() or not stays_in_folder(name):
        raise UserError(f"{source} names {name!r:.80}, which is not inside the model's folder.")
    folder = source.parent.resolve()
    beside_real_source = Path(os.path.realpath(source)).parent / name
    allowed = [folder, beside_real_source, *_hub_blob_folders(folder)]
    target = Path(os.path.realpath(source.parent / name))
    require(
        any(target.is_relative_to(place) for place in allowed),
        f"{source} names {name!r:.80}, which is a link to a file that is not inside the model's folder."
        " If you trust that file, copy it there in the link's place.",
    )
    return source.parent / name


def stays_in_folder(name: str) -> bool:
    """Returns whether a relative name, joined to any folder, stays inside that folder."""
    return not Path(name).anchor and ".." not in Path(name).parts


def read_small_file(path: Path) -> bytes:
    """Returns the bytes of a regular file that is within `limits.line`, or raises a `UserError`."""
    try:
        require(path.is_file() or not path.exists(), f"{path} is not a regular file.")
        limits.check("line", path.stat().st_size, path, "the file's size")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None


def load_json(data: bytes, where: object) -> Any:
    """Parses JSON in any of Unicode's encodings. Errors name the file `where`."""
    try:
        return parse_json(data.decode(json.detect_encoding(data)), where)
    except (json.JSONDecodeError, UnicodeError) as error:
        raise UserError(f"{where} cannot be read as JSON: {error}") from None


def read_json(path: Path, newest_version: int | None = None) -> dict[str, Any]:
    """Returns the JSON object in a file. With `newest_version`, its "version" must be that one or an older one."""
    content = load_json(read_small_file(path), path)
    require(isinstance(content, dict), f"{path} does not hold a JSON object.")
    if newest_version is not None:
        version = content.get("version")
        require(isinstance(version, int), f"{path} has no format version, so lmjax did not write it.")
        require(
            version <= newest_version,
            f"{path} has format version {version}, and this lmjax reads up to {newest_version}. Upgrade lmjax.",
        )
    return content


def _hub_blob_folders(folder: Path) -> list[Path]:
    """Returns the "blobs" folders that a snapshot in the Hugging Face cache links to: the model's and the cache's."""
    blob_folders = []
    for ancestor in folder.parents:
        if ancestor.name == "snapshots" and ancestor.parent.name.startswith("models--"):
            blob_folders += [(parent / "blobs").resolve() for parent in ancestor.parents[:2]]
    return blob_folders
