"""What all configs have in common: they are frozen dataclasses whose values are checked against their types."""

import difflib
import math
import os
import reprlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, dataclass_transform, get_args, get_origin

import numpy as np

from lmjax.common.errors import UserError

T = TypeVar("T", bound=type)

_NUMBER_OR_NAME = ("text", "text_pair", "label", "label_columns", "labels", "relation", "sheet")
"""Settings that name a column, a sheet or a label, for which a number stands for its digits."""
_DATA_FILES = ("input", "data", "eval_data", "train", "eval")
"""Settings that name files, and might be given the data itself by mistake."""
_TYPE_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "a string", NoneType: "None"}


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings(cls: T) -> T:
    """Makes a frozen dataclass whose fields are flags. It refuses an unknown keyword, and a value of the wrong type."""
    made: Any = dataclass(frozen=True, kw_only=True)(cls)
    unchecked_init = made.__init__
    hints = {field.name: field.type for field in fields(made)}

    @wraps(unchecked_init)
    def init(self: Any, *positional: Any, **values: Any) -> None:
        for name, value in values.items():
            if name not in hints:
                raise unknown_setting(name, hints, f"{cls.__name__}.")
            values[name] = checked_setting(name, value, hints[name], f"{cls.__name__}'s ")
        unchecked_init(self, *positional, **values)

    made.__init__ = init
    return made


def unknown_setting(name: str, known: Collection[str], prefix: str) -> UserError:
    """Gives the error for a name that is no setting, with the nearest one that is. `prefix` leads both names."""
    message = f"There is no setting {prefix}{name}."
    nearest = difflib.get_close_matches(name.partition(".")[0], known, n=1)
    if nearest:
        message += f" Did you mean {prefix}{nearest[0]}?"
    return UserError(message)


def checked_setting(name: str, value: Any, hint: Any, prefix: str) -> Any:
    """Gives the value as the declared type, or raises a `UserError` that names the setting."""
    converted = _converted(value, hint, name)
    if has_type(converted, hint):
        return converted
    message = f"{prefix}{name} takes {_describe_type(hint)}, not {_describe_value(value)}."
    takes_file = name in _DATA_FILES and has_type(_converted("file", hint, name), hint)
    if takes_file and isinstance(value, Iterable):
        message += (
            " It names a file, a folder or a glob. Save the data to a file first, or for texts in memory call"
            " lmjax.load(MODEL).predict(texts) or .embed(texts)."
        )
    raise UserError(message)


def has_type(value: Any, hint: Any) -> bool:
    """Whether a value is of a declared type. Any value passes for a type that neither a flag nor JSON can hold."""
    origin = get_origin(hint)
    if origin in (Union, UnionType):
        return any(has_type(value, alternative) for alternative in get_args(hint))
    if origin is Literal:
        return any(isinstance(value, type(choice)) and value == choice for choice in get_args(hint))
    if origin is tuple:
        return isinstance(value, tuple) and _have_types(value, get_args(hint))
    if hint is bool:
        return isinstance(value, int) and value in (False, True)
    if hint is int:
        return type(value) is int
    if hint is float:
        return (type(value) is float and not math.isnan(value)) or (type(value) is int and abs(value) < 2**63)
    if hint in (str, NoneType) or (isinstance(hint, type) and is_dataclass(hint)):
        return isinstance(value, hint)
    return True


def choices(hint: Any) -> tuple[Any, ...]:
    """Gives the values of a `Literal`, with None if it is optional. Any other type has none."""
    if get_origin(hint) is Literal:
        return get_args(hint)
    listed = tuple(value for part in get_args(hint) for value in choices(part))
    if listed and NoneType in get_args(hint):
        return (*listed, None)
    return listed


def _have_types(items: tuple, hints: tuple) -> bool:
    if hints[-1] is ... or len(set(hints)) == 1:  # A config that wants so many of one type checks their number.
        return all(has_type(item, hints[0]) for item in items)
    return len(items) == len(hints) and all(map(has_type, items, hints))


def _converted(value: Any, hint: Any, name: str) -> Any:
    """Converts a value that can only mean one thing, such as a `Path` for a string. Any other is returned as it is."""
    if value is None:
        return None
    if get_origin(hint) in (Union, UnionType):
        for alternative in get_args(hint):
            converted = _converted(value, alternative, name)
            if has_type(converted, alternative):
                return converted
        return value
    if get_origin(hint) is tuple:
        return _converted_items(value, get_args(hint), name)
    if hint not in (bool, int, float, str) and get_origin(hint) is not Literal:
        return value
    if isinstance(value, np.generic) or (getattr(value, "shape", None) == () and hasattr(value, "item")):
        value = value.item()
    if hint is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if hint is str and type(value) is int and name in _NUMBER_OR_NAME:
        return str(value)
    if hint is int and type(value) is float and value.is_integer():  # such as 1e5
        return int(value)
    return value


def _converted_items(value: Any, hints: tuple, name: str) -> Any:
    """Makes a tuple of a list, a range, a vector or a single item."""
    has_no_order = isinstance(value, set | frozenset | Mapping)
    dimensions = getattr(value, "ndim", 1)
    if has_no_order or dimensions > 1 or isinstance(value, bytes):
        return value
    if isinstance(value, str) or not isinstance(value, Iterable) or dimensions == 0:
        value = [value]
    if hints[-1] is not ... and len(set(hints)) > 1:
        return tuple(value)
    return tuple(_converted(item, hints[0], name) for item in value)


def _describe_type(hint: Any) -> str:
    if get_origin(hint) in (Union, UnionType):
        return " or ".join(map(_describe_type, get_args(hint)))
    if get_origin(hint) is Literal:
        return f"one of {', '.join(map(str, get_args(hint)))}"
    if get_origin(hint) is tuple:
        items = get_args(hint)
        count = "" if items[-1] is ... else f" of {len(items)}"
        return f"a list{count} (each {_describe_type(items[0])})"
    return _TYPE_NAMES.get(hint) or f"a {getattr(hint, '__name__', hint)}"


def _describe_value(value: Any) -> str:
    if type(value).__module__ == "builtins":
        return reprlib.repr(value)
    return f"a {type(value).__name__}"
