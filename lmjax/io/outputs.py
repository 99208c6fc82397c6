"""Checks the paths that a command is asked to write to. Errors name the config's `field` that gave the path."""

import re
from collections.abc import Sequence
from pathlib import Path

from lmjax.common.errors import require


def output_path(name: str | Path, field: str = "output") -> Path:
    """Returns the local path of a file or a folder to write. It need not exist, but must be possible to make."""
    is_url = re.match(r"\w\w+://", str(name))
    require(not is_url, f"`{field}={name}` is a URL. Give a local path, and copy it from there.")
    path = Path(name).expanduser()
    existing_parent = next((folder for folder in path.absolute().parents if folder.exists()), path)
    require(
        existing_parent.is_dir(), f"{existing_parent} is a file, so it cannot hold {path.name}. Give another `{field}`."
    )
    return path


def require_not_input(path: Path, inputs: Sequence[Path], field: str = "output") -> None:
    """Raises a `UserError` if an output path is also one of the command's inputs."""
    is_input = path.exists() and any(map(path.samefile, inputs))
    require(not is_input, f"`{field}={path}` is also what is read, which would be lost. Give another `{field}`.")


def output_file(name: str | Path, overwrite: bool, field: str = "output", inputs: Sequence[Path] = ()) -> Path:
    """Returns the local path of a file to write. It may exist only with `overwrite`, and never be one of `inputs`."""
    path = output_path(name, field)
    require_not_input(path, inputs, field)
    require(not path.is_dir(), f"`{field}={path}` is a folder. Give a file's name.")
    require(path.is_file() or not path.exists(), f"`{field}={path}` is a device or a pipe. Give a file's name.")
    require(overwrite or not path.exists(), f"{path} exists. Give another `{field}`, or `overwrite`.")
    return path
