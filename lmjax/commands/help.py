"""Writes the text of `lmjax COMMAND --help`, in which each flag is described by the docstring of its field.

tyro's own help cannot show only some of the flags, and takes 240 lines for `finetune`.
"""

import inspect
import re
import shlex
import textwrap
from dataclasses import is_dataclass
from types import NoneType
from typing import Any, NamedTuple, get_args, get_origin

import docstring_parser

from lmjax.commands.flag_names import spell_flags
from lmjax.commands.registry import COMMANDS
from lmjax.config.settings import choices
from lmjax.config.validation import field_types, union_members
from lmjax.io.limits import Limits

_WIDTH = 100
_FLAG_WIDTH = 32
_PLACEHOLDERS = {int: "N", float: "X"}


class _Flag(NamedTuple):
    hint: Any
    default: Any
    docstring: str


_CONFIG_FLAG = _Flag(str, None, "A preset's name, or a Python file with get_config(), that supplies the defaults.")


def format_help(command: str, config: Any, all_flags: bool) -> str:
    """Returns the help of a command, with the values of `config` as the defaults.

    It describes each usual flag by one sentence, or with `all_flags` every flag by its whole docstring.
    """
    flags = _collect_flags(config) | _collect_flags(Limits(), prefix="limits.")
    if COMMANDS[command].takes_preset:
        flags = {"config": _CONFIG_FLAG} | flags
    if not all_flags:
        usual_names = [flag.removeprefix("--") for flag in COMMANDS[command].usual_flags.split()]
        # A preset for word vectors lacks some of a transformer's fields.
        flags = {name: _shortened(flags[name]) for name in usual_names if name in flags}

    lines = [f"usage: lmjax {command} [--flag=value ...]", ""]
    for paragraph in (inspect.getdoc(config) or "").split("\n\n"):
        lines += [*_wrap(spell_flags(paragraph, type(config)), _WIDTH), ""]
    lines += ["example:", f"  lmjax {command} {COMMANDS[command].example}", "", "flags:"]
    for name, flag in flags.items():
        lines += _format_flag(name, flag, type(config))
    if not all_flags:
        lines += ["", f"`lmjax {command} --help=all` describes every flag in full."]
    return "\n".join(lines)


def _collect_flags(config: Any, prefix: str = "") -> dict[str, _Flag]:
    """Returns the flag of each field of a config and of its sections, by the field's dotted name."""
    docstrings = _field_docstrings(type(config))
    flags: dict[str, _Flag] = {}
    for name, hint in field_types(type(config)).items():
        value = getattr(config, name)
        if is_dataclass(value):
            flags |= _collect_flags(value, f"{prefix}{name}.")
        else:
            flags[prefix + name] = _Flag(hint, value, docstrings.get(name, ""))
    return flags


def _field_docstrings(config_class: type) -> dict[str, str]:
    docstrings = {}
    for base in filter(is_dataclass, reversed(config_class.__mro__)):
        for field in docstring_parser.parse_from_object(base).params:
            if field.description:
                docstrings[field.arg_name] = " ".join(field.description.split())
    return docstrings


def _shortened(flag: _Flag) -> _Flag:
    first_sentence = re.split(r"(?<=\.) (?=[A-Z`])", flag.docstring)[0]
    return flag._replace(docstring=first_sentence)


def _format_flag(name: str, flag: _Flag, config_class: type) -> list[str]:
    """Returns lines with the flag on the left, and its description, choices and default on the right."""
    description = spell_flags(flag.docstring, config_class)
    options = [str(choice) for choice in choices(flag.hint) if choice is not None]
    if options:
        description += f" One of: {', '.join(options)}."
    if flag.default not in (None, "", ()) and flag.default is not False:
        description += f" Default: {_format_value(flag.default)}."
    usage = f"  --{name}{_placeholder(flag.hint)}"
    indent = " " * _FLAG_WIDTH
    first_line, *other_lines = _wrap(description, _WIDTH - _FLAG_WIDTH) or [""]
    if len(usage) + 2 > _FLAG_WIDTH and first_line:
        return [usage, *(indent + line for line in [first_line, *other_lines])]
    return [(usage.ljust(_FLAG_WIDTH) + first_line).rstrip(), *(indent + line for line in other_lines)]


def _placeholder(hint: Any) -> str:
    """Returns what follows a flag's name in its usage, such as "=N" for an int."""
    value_type = next(member for member in union_members(hint) if member is not NoneType)
    if value_type is bool:
        return "[=false]"
    if get_origin(value_type) is not tuple:
        return f"={_PLACEHOLDERS.get(value_type, 'TEXT')}"
    words = ["..." if item is ... else _PLACEHOLDERS.get(item, "TEXT") for item in get_args(value_type)]
    return " " + " ".join(words)


def _format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return " ".join(map(_format_value, value))
    if isinstance(value, bool):
        return str(value).lower()
    return shlex.quote(str(value))


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(" ".join(text.split()), width, break_on_hyphens=False)
