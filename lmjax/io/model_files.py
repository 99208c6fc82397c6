"""Reading the small files of a model or a run, which may come from a stranger."""

import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.io import limits
from lmjax.io.json_text import parse_json


def referenced_path(source: Path, name: object) -> Path:
    """What a model's file names beside itself. Neither the name nor a link may lead out of the folder.

    But a folder may be all links to another, or to the blobs of the hub's cache.
    """
    folder, refusal = source.parent, f"{source} names {name!r:.80}, which is not inside the model's folder."
    if not isinstance(name, str) or not name.isprintable() or not stays_in_folder(name):
        raise UserError(refusal)
    homes = [folder.resolve(), Path(os.path.realpath(source)).parent / name]
    for snapshots in homes[0].parents:
        if snapshots.name == "snapshots" and snapshots.parent.name.startswith("models--"):
            homes += [(above / "blobs").resolve() for above in snapshots.parents[:2]]
    require(any(map(Path(os.path.realpath(folder / name)).is_relative_to, homes)), refusal)
    return folder / name


def stays_in_folder(name: str) -> bool:
    """Whether a name, joined to a folder, stays in it."""
    return not Path(name).anchor and ".." not in Path(name).parts


def read_small_file(path: Path) -> bytes:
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


def refuse_other_settings(
    settings: Mapping[str, Any], known: Collection[str], neutral: Mapping[str, Any], where: object
) -> None:
    """Refuses, by name, each setting that could change a model's outputs and that lmjax does not follow.

    `known` has the keys that are followed or harmless, and `neutral` those that are supported at one value only.
    A null or empty setting asks for nothing, and a key that begins with `_` is its writer's own note.
    """
    for key, value in settings.items():
        if value in (None, [], {}) or key.startswith("_"):
            continue
        if key in neutral:
            require(value == neutral[key], f"{where}: {key}={value!r:.80} is not supported.")
        elif key not in known:
            raise UserError(
                f"{where}: lmjax does not follow the setting {key!r:.80}, which may change the model's outputs."
                " If you know that it does not, delete it from a copy of the folder."
            )
