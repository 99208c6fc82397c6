"""Running a Python file that the user names as `config` or `task`. No other file is ever run."""

import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from lmjax.common.errors import UserError, require


def call_in_file(path: Path, function: str) -> Any:
    """What the file's function of that name returns. A fault in the file is reported with its line."""
    try:
        namespace = vars(_run(path))
        require(callable(namespace.get(function)), f"{path} defines no {function}().")
        return namespace[function]()
    except UserError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise UserError(f"{where}: {type(error).__name__}: {error}") from error


def _run(path: Path) -> ModuleType:
    """The module stays known, since its classes' type hints and docstrings are looked up through it."""
    module = ModuleType(f"<{path}>")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
