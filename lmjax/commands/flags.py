"""Turns command-line flags into a config.

tyro parses the flags. The errors are worded here, because tyro's fill a dozen lines and lmjax promises one.
"""

import difflib
import io
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import is_dataclass
from types import NoneType
from typing import Any, TypedDict, cast, get_args, get_origin

import tyro

from lmjax.commands.help import format_help
from lmjax.commands.registry import COMMANDS
from lmjax.common.errors import UserError, require
from lmjax.config.presets import override, preset
from lmjax.config.settings import choices, describe_type
from lmjax.config.validation import field_types, union_members

Hints = Mapping[str, Any]
"""The type of each flag, by the dotted name of its field."""

_ESCAPE = "\0"  # It is put before a value such as the label -LRB-, which tyro would take for a flag.
_LOOKS_LIKE_FLAG = re.compile(r"^(?=-[^-\d.]|--$)")  # It matches before -word and a bare --, but not before a number.
_BOOLEANS = {"true": "True", "yes": "True", "1": "True", "false": "False", "no": "False", "0": "False"}
_TYPE_NAMES: dict[Any, str] = {bool: "true or false", str: "one value", tuple[str, str, str]: "three words"}


def take_limits(arguments: Sequence[str]) -> tuple[dict[str, int], list[str]]:
    """Returns the values of the `--limits.NAME` flags, which every command takes, and the other arguments."""
    names = [name for name in _flag_names(arguments) if name.startswith("limits.")]
    if not names:
        return {}, list(arguments)
    texts, others = _parse_known(dict.fromkeys(names, str), arguments)
    changes = {}
    for name, text in texts.items():
        digits = re.sub(r",(?=\d{3}\b)", "", text)  # The errors print a limit with commas, and users copy it.
        values, _ = _parse_known({name: int}, [f"--{name}={digits}"])
        changes[name.removeprefix("limits.")] = values[name]
    return changes, others


def parse(command: str, config_class: type, arguments: Sequence[str]) -> Any:
    """Returns a command's config: that of `--config` or else the default one, changed by the other flags.

    If the arguments ask for help, this prints it and exits.
    """
    config = config_class()
    if COMMANDS[command].takes_preset and "config" in _flag_names(arguments):
        values, arguments = _parse_known({"config": str}, arguments)
        config = _load_preset(values["config"], command, config_class)
    _exit_if_help_is_wanted(command, config, arguments)

    hints = _flag_types(config)
    names = _flag_names(arguments)
    for name in names:
        if name not in hints:
            raise _unknown_flag_error(command, name, hints)
    positional = COMMANDS[command].positional
    arguments = _respell(arguments, hints, positional)
    changes, words = _parse_known({name: hints[name] for name in names}, arguments)
    if words and positional:
        changes[positional] = _parse_positional(positional, hints[positional], words)
    elif words:
        raise UserError(
            f"{words[0]!r} belongs to no flag. Flags are written --name=value, with quotes around a value with spaces."
        )
    return override(config, changes)


def _load_preset(name: str, command: str, config_class: type) -> Any:
    config = preset(name)
    if issubclass(config_class, type(config)):  # A sweep takes the presets of fine-tuning.
        config = config_class(**vars(config))
    its_command = type(config).__name__.removesuffix("Config").lower()
    require(
        isinstance(config, config_class),
        f"--config={name} is not a config for `lmjax {command}`, but for `lmjax {its_command}`.",
    )
    return config


def _exit_if_help_is_wanted(command: str, config: Any, arguments: Sequence[str]) -> None:
    wants_all = "--help=all" in arguments or "--help-all" in arguments
    if wants_all or "--help" in arguments or "-h" in arguments:
        print(format_help(command, config, all_flags=wants_all))
        raise SystemExit(0)


def _flag_types(config: Any) -> dict[str, Any]:
    """Returns the type of each field by its dotted name. A nested config's fields are its value's, not its hint's."""
    hints: dict[str, Any] = {}
    for name, hint in field_types(type(config)).items():
        value = getattr(config, name)
        if is_dataclass(value):
            hints |= {f"{name}.{inner}": inner_hint for inner, inner_hint in _flag_types(value).items()}
        else:
            hints[name] = hint
    return hints


def _flag_name(argument: str) -> str | None:
    """Returns "train.batch_size" for "--train.batch-size=4", and None for an argument that is not a flag."""
    match = re.match(r"--([^=]+)", argument)
    if match is None:
        return None
    return match[1].replace("-", "_")


def _flag_names(arguments: Sequence[str]) -> list[str]:
    return list(filter(None, map(_flag_name, arguments)))


def _respell(arguments: Sequence[str], hints: Hints, positional: str | None) -> list[str]:
    """Rewrites each flag as `--name=value`, in the spelling that tyro takes, and drops the positional field's flag.

    Unlike tyro, lmjax takes both `--freeze` and `--freeze=false`, and hyphens for the underscores in a choice.
    """
    respelled = []
    pending = list(arguments)
    while pending:
        argument = pending.pop(0)
        name = _flag_name(argument)
        if name is None:
            respelled.append(argument)
            continue
        is_boolean = bool in union_members(hints[name])
        if "=" in argument:
            value = argument.partition("=")[2]
        elif pending and _is_value(pending[0], must_be_boolean=is_boolean and positional is not None):
            value = pending.pop(0)
        elif is_boolean:
            value = "true"
        else:
            respelled.append(argument)
            continue

        if name == positional:
            respelled.append(value)
        else:
            respelled.append(f"--{name}={_respell_value(value, hints[name])}")
    return respelled


def _is_value(argument: str, must_be_boolean: bool) -> bool:
    """Returns whether the argument after a flag is its value. In `neighbors --overwrite no`, "no" is a query word."""
    if must_be_boolean:
        return argument.lower() in ("true", "false")
    return _flag_name(argument) is None


def _respell_value(value: str, hint: Any) -> str:
    if bool in union_members(hint):
        return _BOOLEANS.get(value.lower(), value)
    if value.replace("-", "_") in choices(hint):
        return value.replace("-", "_")
    return value


def _parse_positional(name: str, hint: Any, words: list[str]) -> Any:
    if get_origin(hint) is tuple:
        return tuple(words)
    values, extra_words = _parse_known({name: hint}, [f"--{name}", *words])
    if extra_words:
        raise _value_error(name, hint, words)
    return values[name]


def _parse_known(hints: Hints, arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Returns the values of the flags in `hints` that are among the arguments, and the arguments that are left."""
    parsed = _call_tyro(hints, arguments)
    if parsed is not None:
        return parsed
    # tyro has no public way to say which flag it refused, so each is tried alone.
    name = next(name for name in hints if _call_tyro({name: hints[name]}, arguments) is None)
    words, _ = _call_tyro({name: tuple[str, ...]}, arguments) or ({}, [])
    raise _value_error(name, hints[name], words.get(name, ()))


def _call_tyro(hints: Hints, arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]] | None:
    """Returns the parsed flags and the other arguments, or None if tyro refuses a value."""
    fields = {name: _with_fixed_length(hint) for name, hint in hints.items()}
    flags = cast(Any, TypedDict)("Flags", fields, total=False)
    try:
        with redirect_stderr(io.StringIO()):
            values, others = tyro.cli(
                flags,
                args=[_LOOKS_LIKE_FLAG.sub(_ESCAPE, argument) for argument in arguments],
                return_unknown_args=True,
                add_help=False,
                use_underscores=True,
                config=(tyro.conf.FlagConversionOff,),
            )
    except SystemExit:
        return None
    return {name: _unescape(value) for name, value in values.items()}, list(map(_unescape, others))


def _unescape(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_unescape, value))
    if isinstance(value, str):
        return value.removeprefix(_ESCAPE)
    return value


def _with_fixed_length(hint: Any) -> Any:
    """Drops the None of `tuple[str, str, str] | None`, for which tyro would take any number of words."""
    for member in union_members(hint):
        if get_origin(member) is tuple and ... not in get_args(member):
            return member
    return hint


def _value_error(name: str, hint: Any, words: Sequence[str]) -> UserError:
    wanted = " or ".join(_describe_flag_type(member) for member in union_members(hint) if member is not NoneType)
    quoted_words = " ".join(map(repr, words)) or "nothing"
    return UserError(f"--{name} takes {wanted}, and was given {quoted_words}.")


def _describe_flag_type(hint: Any) -> str:
    return _TYPE_NAMES.get(hint) or describe_type(hint)


def _unknown_flag_error(command: str, name: str, known: Collection[str]) -> UserError:
    if name in ("data.train_target", "data.eval_target", "data.target_field"):
        return UserError(f"--{name} is for a preset that trains on parallel text, such as translation_tiny or cove.")
    # These suggest --train.steps for --steps, and --data.train for --data.
    nearest = [other for other in known if other.endswith(f".{name}") or other == f"{name}.train"]
    nearest = nearest or difflib.get_close_matches(name, known)
    if nearest:
        return UserError(f"`lmjax {command}` has no flag --{name}. Did you mean --{nearest[0]}?")
    return UserError(f"`lmjax {command}` has no flag --{name}. `lmjax {command} --help=all` lists the flags.")
