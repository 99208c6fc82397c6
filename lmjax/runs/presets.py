"""Configs from Python files, and changing them by dotted names."""

import dataclasses
import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from lmjax.errors import UserError, require
from lmjax.training.config import BUDGETS, TrainConfig
from lmjax.user_code import call_in_file

Config = TypeVar("Config")

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the presets inside the package; a checkout has them beside it.
_PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def preset(name: str | Path, changes: Mapping[str, Any] | None = None) -> Any:
    """The config of a shipped preset or of a Python file with `get_config()`, with changes by dotted name."""
    shipped = {path.stem: path for path in sorted(_PRESETS.glob("*.py"))}
    path = file if (file := Path(name).expanduser()).is_file() else shipped.get(str(name))
    if path is None:
        raise UserError(f"--config={name} is neither a file nor a preset. The presets: {', '.join(shipped)}.")
    config = call_in_file(path, "get_config")
    require(hasattr(config, "workdir"), f"get_config() in {path} returns {config!r:.60}, which is no run's config.")
    inherited = config.workdir is None or isinstance(config.workdir, _DefaultWorkdir)
    named = {"workdir": _DefaultWorkdir(f"runs/{path.stem}")} if inherited else {}
    return override(config, {**named, **(changes or {})})


class _DefaultWorkdir(str):
    """Marks a workdir that came from a file's name, which a config built on that file does not inherit."""


def override(config: Config, changes: Mapping[str, Any], prefix: str = "") -> Config:
    """A copy with fields changed by dotted name. A new budget (steps, epochs or minutes) replaces the old."""
    names = [field.name for field in dataclasses.fields(config)]  # type: ignore[arg-type]
    values: dict[str, Any] = {}
    sections: dict[str, dict[str, Any]] = {}
    for dotted, value in changes.items():
        name, dot, rest = dotted.partition(".")
        if name not in names or (dot and not dataclasses.is_dataclass(getattr(config, name))):
            near = "".join(f" Did you mean {prefix}{match}?" for match in difflib.get_close_matches(name, names, 1))
            raise UserError(f"There is no setting {prefix}{dotted}.{near}")
        if dot:
            sections.setdefault(name, {})[rest] = value
        else:
            values[name] = value
    for name, inner in sections.items():
        values[name] = override(values.get(name, getattr(config, name)), inner, f"{prefix}{name}.")
    if isinstance(config, TrainConfig) and any(values.get(budget) is not None for budget in BUDGETS):
        values = dict.fromkeys(BUDGETS) | values
    return dataclasses.replace(config, **values)  # type: ignore[type-var]


def flatten(config: Any, defaults: bool = False) -> dict[str, Any]:
    """Every setting by its dotted name, with its value or else with its default."""
    flat: dict[str, Any] = {}
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            flat |= {f"{field.name}.{name}": inner for name, inner in flatten(value, defaults).items()}
        else:
            flat[field.name] = field.default if defaults else value
    return flat
