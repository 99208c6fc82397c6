"""Configs from Python files, and changing them by dotted names."""

import dataclasses
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from lmjax.common.errors import UserError, require
from lmjax.config.settings import checked_setting, unknown_setting
from lmjax.config.user_code import call_in_file
from lmjax.training.config import BUDGETS, TrainConfig

Config = TypeVar("Config")

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the presets inside the package; a checkout has them beside it.
_PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def preset(name: str | Path, changes: Mapping[str, Any] | None = None) -> Any:
    """The config of a shipped preset or of a Python file with `get_config()`, with changes by dotted name."""
    require(isinstance(name, str | os.PathLike), f"preset takes a preset's name or a file's path, not {name!r:.60}.")
    shipped = {path.stem: path for path in sorted(_PRESETS.glob("*.py"))}
    path = file if (file := Path(name).expanduser()).is_file() else shipped.get(str(name))
    if path is None:
        raise UserError(f"`config={name}` is neither a file nor a preset. The presets: {', '.join(shipped)}.")
    config = call_in_file(path, "get_config")
    require(hasattr(config, "workdir"), f"get_config() in {path} returns {config!r:.60}, which is no run's config.")
    inherited = config.workdir is None or isinstance(config.workdir, _DefaultWorkdir)
    if inherited:
        config = override(config, {"workdir": _DefaultWorkdir(f"runs/{path.stem}")})
    if changes is None:
        return config
    return override(config, changes)


class _DefaultWorkdir(str):
    """Marks a workdir that came from a file's name, which a config built on that file does not inherit."""


def override(config: Config, changes: Mapping[str, Any], prefix: str = "") -> Config:
    """A copy with fields changed by dotted name. A new budget (steps, epochs or minutes) replaces the old."""
    require(_is_config(config), f"override takes a config, not {config!r:.60}.")
    require(
        isinstance(changes, Mapping) and all(isinstance(name, str) for name in changes),
        f"The changes must be a dict by dotted name, such as {{'train.steps': 100}}, not {changes!r:.60}.",
    )
    hints = _field_types(config)
    values: dict[str, Any] = {}
    sections: dict[str, dict[str, Any]] = {}
    for dotted, value in changes.items():
        name, dot, rest = dotted.partition(".")
        if name not in hints or (dot and not _is_config(getattr(config, name))):
            raise unknown_setting(dotted, hints, prefix)
        if dot:
            sections.setdefault(name, {})[rest] = value
        else:
            values[name] = checked_setting(name, value, hints[name], prefix)
    for name, inner in sections.items():
        values[name] = override(values.get(name, getattr(config, name)), inner, f"{prefix}{name}.")
    if isinstance(config, TrainConfig) and any(values.get(budget) is not None for budget in BUDGETS):
        values = dict.fromkeys(BUDGETS) | values
    return dataclasses.replace(config, **values)  # type: ignore[type-var]


def _is_config(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _field_types(config: Any) -> dict[str, Any]:
    """Gives the type of each field. In a user's own objective, annotations may be strings that must be evaluated."""
    hints = {field.name: field.type for field in dataclasses.fields(config)}
    with suppress(NameError):  # A name may be imported for type checkers only.
        evaluated = get_type_hints(type(config))
        hints = {name: evaluated[name] for name in hints}
    return hints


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
