"""Where a command may write what the user asked for."""

import re
from collections.abc import Sequence
from pathlib import Path

from lmjax.common.errors import require


def output_path(name: str | Path, flag: str = "`output`") -> Path:
    """A file or folder on this machine's disk, which need not exist."""
    require(not re.match(r"\w\w+://", str(name)), f"{flag}={name} is a URL. Give a local path, and copy it from there.")
    path = Path(name).expanduser()
    nearest = next((folder for folder in path.absolute().parents if folder.exists()), path)
    require(nearest.is_dir(), f"{nearest} is a file, so it cannot hold {path.name}. Give another {flag}.")
    return path


def require_not_input(path: Path, inputs: Sequence[Path], flag: str = "`output`") -> None:
    is_input = path.exists() and any(map(path.samefile, inputs))
    require(not is_input, f"{flag}={path} is also what is read, which would be lost. Give another {flag}.")


def new_file(name: str | Path, overwrite: bool, flag: str = "`output`", inputs: Sequence[Path] = ()) -> Path:
    """The same, if writing a file there loses nothing unasked. The command's `inputs` are never replaced."""
    path = output_path(name, flag)
    require_not_input(path, inputs, flag)
    require(not path.is_dir(), f"{flag}={path} is a folder. Give a file's name.")
    require(path.is_file() or not path.exists(), f"{flag}={path} is a device or a pipe. Give a file's name.")
    require(overwrite or not path.exists(), f"{path} exists. Give another {flag}, or `overwrite`.")
    return path
