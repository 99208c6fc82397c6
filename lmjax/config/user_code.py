"""Runs a Python file that the user names as `config` or `task`. No other file is ever run."""

import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from lmjax.common.errors import UserError, require


def call_in_file(path: Path, function: str) -> Any:
    """Runs a Python file and returns the result of calling its `function`. An error is reported with its line."""
    try:
        namespace = vars(_import_file(path))
        require(callable(namespace.get(function)), f"{path} defines no {function}().")
        return namespace[function]()
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{_error_location(error, path)}: {type(error).__name__}: {error}") from error


def _import_file(path: Path) -> ModuleType:
    module = ModuleType(f"<{path}>")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Its classes' type hints and docstrings are looked up there.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _error_location(error: Exception, path: Path) -> str:
    """Returns the path, with the last of its lines that the error's traceback passes through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    if not lines:
        return str(path)
    return f"{path}, line {lines[-1]}"
