"""The `@settings` decorator, which makes a config: a frozen dataclass whose keywords are checked."""

import difflib
import os
import reprlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from functools import wraps
from types import NoneType
from typing import Any, Literal, TypeVar, dataclass_transform, get_args, get_origin

import numpy as np

from lmjax.common.errors import UserError, require
from lmjax.config.validation import has_type, union_members
from lmjax.io.memory_tables import MemoryTable

T = TypeVar("T", bound=type)

_COLUMN_FIELDS = ("text", "text_pair", "negative", "label", "label_columns", "labels", "relation", "sheet")
"""The fields that name a column, a sheet or a label. For them, the number 2 stands for the string "2"."""
_TABLE_FIELDS = ("data", "eval_data", "input", "unlabelled", "queries", "judgements", "predictions")
"""The fields that name files, and also take a table in memory."""
_CORPUS_FIELDS = ("train", "eval")
"""The fields that list a corpus's files, and also take a table in memory. A list of strings names files."""
_TYPE_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "a string", NoneType: "None"}

_TRANSFORMERS_NAMES = {
    "hidden_size": "width",
    "intermediate_size": "feed_forward",
    "num_hidden_layers": "layers",
    "num_attention_heads": "heads",
    "max_position_embeddings": "max_length",
}
"""The fields that transformers spells otherwise. The nearest spelling would suggest `head_size` for the first."""


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings(cls: T) -> T:
    """Makes a frozen, keyword-only dataclass that refuses an unknown keyword, and a value of the wrong type."""
    config_class: Any = dataclass(frozen=True, kw_only=True)(cls)
    unchecked_init = config_class.__init__
    hints = {field.name: field.type for field in fields(config_class)}

    @wraps(unchecked_init)
    def init(self: Any, *positional: Any, **values: Any) -> None:
        for name, value in values.items():
            if name not in hints:
                raise unknown_setting_error(name, hints, prefix=f"{cls.__name__}.")
            values[name] = convert_setting(name, value, hints[name], prefix=f"{cls.__name__}'s ")
        unchecked_init(self, *positional, **values)

    config_class.__init__ = init
    return config_class


def unknown_setting_error(name: str, known: Collection[str], prefix: str) -> UserError:
    """Returns the error for a name that is not a field, and suggests the nearest. `prefix` goes before each."""
    message = f"There is no setting {prefix}{name}."
    nearest = difflib.get_close_matches(name.partition(".")[0], known, n=1)
    if _TRANSFORMERS_NAMES.get(name) in known:
        nearest = [_TRANSFORMERS_NAMES[name]]
    if nearest:
        message += f" Did you mean {prefix}{nearest[0]}?"
    return UserError(message)


def refuse_settings(config: Any, names: Iterable[str], reason: str, remedy: str = "Leave it out.") -> None:
    """Raises an error if any of the settings is given. `reason` follows its name, such as "is for an embedder"."""
    defaults = type(config)()
    for name in names:
        require(getattr(config, name) == getattr(defaults, name), f"`{name}` {reason}. {remedy}")


def convert_setting(name: str, value: Any, hint: Any, prefix: str) -> Any:
    """Returns the value as the type `hint`, or raises a `UserError` that names the field, after `prefix`.

    Only what can mean one thing is converted: a `Path` to a string, 1e5 to an int, a list or an array to a tuple.
    A table in memory becomes a `MemoryTable`, which is a string too.
    """
    if name in _TABLE_FIELDS and str in union_members(hint) and _is_data(value):
        return MemoryTable.from_data(value, name)
    for member in union_members(hint):
        converted = _to_python_type(value, member, name)
        if has_type(converted, _without_length(member)):
            return converted
    if name in _CORPUS_FIELDS and has_type(("any string",), hint) and _is_data(value):
        table = MemoryTable.from_data(value, f"data.{name}")
        if not table.is_bare_texts:
            return (table,)
    raise UserError(f"{prefix}{name} takes {describe_type(hint)}, not {_describe_value(value)}.")


def describe_type(hint: Any) -> str:
    """Returns a type in words, such as "a whole number or None"."""
    members = union_members(hint)
    if len(members) > 1:
        return " or ".join(map(describe_type, members))
    if get_origin(hint) is Literal:
        return f"one of {', '.join(map(str, get_args(hint)))}"
    if get_origin(hint) is tuple:
        item_hints = get_args(hint)
        each = describe_type(item_hints[0])
        if item_hints[-1] is ...:
            return f"a list (each {each})"
        return f"a list of {len(item_hints)} (each {each})"
    return _TYPE_NAMES.get(hint) or f"a {getattr(hint, '__name__', hint)}"


def choices(hint: Any) -> tuple[Any, ...]:
    """Returns the values of a `Literal`, with None if it is optional. Any other type has none."""
    if get_origin(hint) is Literal:
        return get_args(hint)
    values: tuple[Any, ...] = ()
    for argument in get_args(hint):
        values += choices(argument)
    if values and NoneType in get_args(hint):
        return (*values, None)
    return values


def _is_data(value: Any) -> bool:
    """Returns whether a value holds rows or columns. A set is left out, since its rows would have no order."""
    is_collection = isinstance(value, Iterable) or hasattr(value, "__getitem__")
    is_scalar = isinstance(value, str | bytes) or getattr(value, "shape", None) == ()
    return is_collection and not is_scalar and not isinstance(value, set | frozenset | type)


def _without_length(hint: Any) -> Any:
    """Turns `tuple[str, str, str]` into `tuple[str, ...]`, since a config has its own message for a wrong length."""
    if get_origin(hint) is tuple and len(set(get_args(hint))) == 1:
        return tuple[get_args(hint)[0], ...]  # type: ignore[misc]
    return hint


def _to_python_type(value: Any, hint: Any, name: str) -> Any:
    """Converts a value to the type `hint` if it can mean only one thing. Any other value is returned unchanged."""
    if value is None:
        return None
    if get_origin(hint) is tuple:
        return _to_tuple(value, get_args(_without_length(hint)), name)
    if hint not in (bool, int, float, str) and get_origin(hint) is not Literal:
        return value
    is_array_scalar = getattr(value, "shape", None) == () and hasattr(value, "item")
    if isinstance(value, np.generic) or is_array_scalar:
        value = value.item()
    if hint is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if hint is str and type(value) is int and name in _COLUMN_FIELDS:
        return str(value)
    if hint is int and type(value) is float and value.is_integer():
        return int(value)
    return value


def _to_tuple(value: Any, item_hints: tuple, name: str) -> Any:
    """Makes a tuple of a list, a range, a vector or a single item."""
    has_no_order = isinstance(value, set | frozenset | Mapping)
    dimensions = getattr(value, "ndim", 1)
    if has_no_order or dimensions > 1 or isinstance(value, bytes):
        return value
    if isinstance(value, str) or not isinstance(value, Iterable) or dimensions == 0:
        value = [value]
    if item_hints[-1] is not ...:
        return tuple(value)
    return tuple(_to_python_type(item, item_hints[0], name) for item in value)


def _describe_value(value: Any) -> str:
    if type(value).__module__ == "builtins":
        return reprlib.repr(value)
    return f"a {type(value).__name__}"
