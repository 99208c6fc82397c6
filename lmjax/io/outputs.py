"""Where a command may write what the user asked for."""

import re
from collections.abc import Sequence
from pathlib import Path

from lmjax.common.errors import require


def output_path(name: str | Path, field: str = "output") -> Path:
    """A file or folder on this machine's disk, which need not exist."""
    is_url = re.match(r"\w\w+://", str(name))
    require(not is_url, f"`{field}={name}` is a URL. Give a local path, and copy it from there.")
    path = Path(name).expanduser()
    nearest = next((folder for folder in path.absolute().parents if folder.exists()), path)
    require(nearest.is_dir(), f"{nearest} is a file, so it cannot hold {path.name}. Give another `{field}`.")
    return path


def require_not_input(path: Path, inputs: Sequence[Path], field: str = "output") -> None:
    is_input = path.exists() and any(map(path.samefile, inputs))
    require(not is_input, f"`{field}={path}` is also what is read, which would be lost. Give another `{field}`.")


def output_file(name: str | Path, overwrite: bool, field: str = "output", inputs: Sequence[Path] = ()) -> Path:
    """The same, if writing a file there loses nothing unasked. The command's `inputs` are never replaced."""
    path = output_path(name, field)
    require_not_input(path, inputs, field)
    require(not path.is_dir(), f"`{field}={path}` is a folder. Give a file's name.")
    require(path.is_file() or not path.exists(), f"`{field}={path}` is a device or a pipe. Give a file's name.")
    require(overwrite or not path.exists(), f"{path} exists. Give another `{field}`, or `overwrite`.")
    return path
