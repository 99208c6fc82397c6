"""From command-line flags to a config."""

import difflib
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from lmjax.common.errors import UserError, require
from lmjax.config.presets import flatten, override, preset
from lmjax.io.limits import Limits

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_FLAG = re.compile(r"--([^=]+)(?:=(.*))?", re.DOTALL)
_WANTED = {int: "a whole number", float: "a number", bool: "true or false", str: "one value"}
_POSITIONAL = ("words", "kind")


def take_limits(arguments: Sequence[str]) -> tuple[dict[str, int], list[str]]:
    """The `--limits.NAME` flags, which every command takes, and the other arguments."""
    changes, others, rest = {}, [], iter(arguments)
    for argument in rest:
        if (match := _match_flag(argument)) and match[1].startswith("limits."):
            words = list(islice(rest, 1)) if match[2] is None else [match[2]]
            words = [re.sub(r",(?=\d{3}\b)", "", word) for word in words]  # as the refusals print a limit
            changes[match[1].removeprefix("limits.")] = _convert(match[1], words, int)
        else:
            others.append(argument)
    return changes, others


def parse(command: str, kind: type, arguments: Sequence[str]) -> Any:
    """`--config` supplies the defaults, and any setting is overridden by its dotted name."""
    config = kind()
    positional = next((name for name in _POSITIONAL if hasattr(config, name)), None)
    flags = _group(_name_words(config, positional, arguments) if positional else arguments)
    if "config" in flags and hasattr(config, "train"):
        name = _convert("config", flags.pop("config"), str)
        config = preset(name)
        if issubclass(kind, type(config)):  # a sweep takes fine-tuning's presets
            config = kind(**vars(config))
        other = type(config).__name__.removesuffix("Config").lower()
        require(
            isinstance(config, kind), f"--config={name} is not a config for `lmjax {command}`, but for `lmjax {other}`."
        )
    if "help" in flags:
        _show_help(command, config)
    known = list(flatten(config))
    for name in flags:
        if name not in known:
            near = [other for other in known if other.endswith(f".{name}") or other == f"{name}.train"]
            near = near or difflib.get_close_matches(name, known)
            hint = f"Did you mean --{near[0]}?" if near else f"`lmjax {command} --help` lists the flags."
            raise UserError(f"`lmjax {command}` has no flag --{name}. {hint}")
    return override(config, {name: _convert(name, words, _type_of(config, name)) for name, words in flags.items()})


def _type_of(config: Any, dotted: str) -> Any:
    name, _, rest = dotted.partition(".")
    return _type_of(getattr(config, name), rest) if rest else get_type_hints(type(config))[name]


def _required(hint: Any) -> Any:
    """The type without its `| None`."""
    if get_origin(hint) in (Union, UnionType):
        (hint,) = (choice for choice in get_args(hint) if choice is not NoneType)
    return hint


def _convert(name: str, words: list[str], hint: Any) -> Any:
    """Done here and not by tyro, whose errors fill a dozen lines."""
    if hint != _required(hint) and words == ["None"]:
        return None
    hint = _required(hint)
    if get_origin(hint) is tuple:
        return tuple(_convert(name, [word], get_args(hint)[0]) for word in words)
    if hint is bool and not words:
        return True
    choices = {str(choice): choice for choice in get_args(hint)} if get_origin(hint) is Literal else None
    with suppress(KeyError, ValueError):
        (word,) = words
        if choices:
            return choices[word if word in choices else word.replace("-", "_")]
        return _TRUTHS[word.lower()] if hint is bool else hint(word)
    wanted = f"one of {', '.join(choices)}" if choices else _WANTED[hint]
    raise UserError(f"--{name} takes {wanted}, and was given {' '.join(map(repr, words)) or 'nothing'}.")


def _show_help(command: str, config: Any) -> None:
    """Prints each setting's docstring and default, and exits."""
    import tyro

    more = " --config takes a preset's name or a Python file with get_config(), and supplies the defaults."
    sections = Annotated[type(config), tyro.conf.arg(name="")], Annotated[Limits, tyro.conf.arg(name="limits")]
    both: Any = GenericAlias(tuple, sections)
    tyro.cli(
        both,
        args=["--help"],
        default=(config, Limits()),
        prog=f"lmjax {command}",
        description=config.__doc__ + (more if hasattr(config, "train") else ""),
        use_underscores=True,
        config=(tyro.conf.FlagConversionOff, tyro.conf.AvoidSubcommands),
    )


def _match_flag(argument: str) -> re.Match[str] | None:
    return _FLAG.fullmatch("--help" if argument == "-h" else argument)


def _name_words(config: Any, name: str, arguments: Sequence[str]) -> list[str]:
    """The arguments, with all that no other flag takes gathered under the flag of that name."""
    hints, named, words = get_type_hints(type(config)), [], []
    hint, wanted = None, 0
    for argument in arguments:
        match = _match_flag(argument)
        if match and match[1] == name:
            words += [match[2]] if match[2] else []
            wanted = 0
        elif match:
            hint = _required(hints.get(match[1].replace("-", "_")))
            wanted = (len(get_args(hint)) if get_origin(hint) is tuple else 1) - (match[2] is not None)
            named.append(argument)
        elif wanted and (hint is not bool or argument.lower() in ("true", "false")):
            named.append(argument)
            wanted -= 1
        else:
            words.append(argument)
            wanted = 0
    return [*named, f"--{name}", *words] if words else named


def _group(arguments: Sequence[str]) -> dict[str, list[str]]:
    """Each flag's values. A flag given twice keeps the later."""
    flags: dict[str, list[str]] = {}
    values = None
    for argument in arguments:
        if match := _match_flag(argument):
            values = flags[match[1].replace("-", "_")] = [] if match[2] is None else [match[2]]
        elif values is None:
            raise UserError(f"{argument!r} belongs to no flag. Flags are written --name=value.")
        else:
            values.append(argument)
    return flags
