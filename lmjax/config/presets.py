"""Loads configs from Python files, and changes their fields by dotted names such as "train.steps"."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from lmjax.common.errors import UserError, require
from lmjax.config.settings import convert_setting, unknown_setting_error
from lmjax.config.user_code import call_in_file
from lmjax.config.validation import field_types

Config = TypeVar("Config")

_PACKAGE = Path(__file__).parent.parent


class _DefaultWorkdir(str):
    """A workdir that came from a config file's name. A second file that builds on the first does not inherit it."""


def preset(name: str | Path, changes: Mapping[str, Any] | None = None) -> Any:
    """Returns the config of a shipped preset or of a Python file with `get_config()`, with changes by dotted name."""
    require(isinstance(name, str | os.PathLike), f"preset takes a preset's name or a file's path, not {name!r:.60}.")
    path = _find_config_file(name)
    config = call_in_file(path, "get_config")
    require(hasattr(config, "workdir"), f"get_config() in {path} returns {config!r:.60}, which is no run's config.")
    if config.workdir is None or isinstance(config.workdir, _DefaultWorkdir):
        config = override(config, {"workdir": _DefaultWorkdir(f"runs/{path.stem}")})
    if changes is None:
        return config
    return override(config, changes)


def override(config: Config, changes: Mapping[str, Any], prefix: str = "") -> Config:
    """Returns a copy of a config with fields changed by dotted name. Errors put `prefix` before each name.

    A config class may list fields that exclude each other in `EXCLUSIVE_FIELDS`. Setting one then unsets the others,
    so that a new training budget (steps, epochs or minutes) replaces the old.
    """
    require(_is_config(config), f"override takes a config, not {config!r:.60}.")
    require(
        isinstance(changes, Mapping) and all(isinstance(name, str) for name in changes),
        f"The changes must be a dict by dotted name, such as {{'train.steps': 100}}, not {changes!r:.60}.",
    )
    hints = field_types(type(config))
    values: dict[str, Any] = {}
    changes_by_section: dict[str, dict[str, Any]] = {}
    for dotted_name, value in changes.items():
        name, dot, inner_name = dotted_name.partition(".")
        if name not in hints or (dot and not _is_config(getattr(config, name))):
            raise unknown_setting_error(dotted_name, hints, prefix)
        if dot:
            changes_by_section.setdefault(name, {})[inner_name] = value
        else:
            values[name] = convert_setting(name, value, hints[name], prefix)
    for name, section_changes in changes_by_section.items():
        section = values.get(name, getattr(config, name))
        values[name] = override(section, section_changes, f"{prefix}{name}.")

    exclusive = getattr(config, "EXCLUSIVE_FIELDS", ())
    if any(values.get(name) is not None for name in exclusive):
        values = dict.fromkeys(exclusive) | values
    return dataclasses.replace(config, **values)  # type: ignore[type-var]


def flatten(config: Any, defaults: bool = False) -> dict[str, Any]:
    """Returns each field's value by its dotted name, or with `defaults` the default that its class declares."""
    flat: dict[str, Any] = {}
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            section = flatten(value, defaults)
            flat |= {f"{field.name}.{name}": inner for name, inner in section.items()}
        elif defaults:
            flat[field.name] = field.default
        else:
            flat[field.name] = value
    return flat


def _find_config_file(name: str | Path) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    presets = {file.stem: file for file in sorted(_presets_folder().glob("*.py"))}
    if str(name) not in presets:
        raise UserError(f"`config={name}` is neither a file nor a preset. The presets: {', '.join(presets)}.")
    return presets[str(name)]


def _presets_folder() -> Path:
    """A wheel carries the presets inside the package, and a checkout has them beside it."""
    if (_PACKAGE / "configs").is_dir():
        return _PACKAGE / "configs"
    return _PACKAGE.parent / "configs"


def _is_config(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)
