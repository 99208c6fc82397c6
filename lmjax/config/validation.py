"""Checks values from outside, such as a config's keywords or a model's JSON, against their declared types.

This is the only module that uses msgspec.
"""

import dataclasses
import math
import reprlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec

from lmjax.common.errors import UserError, require

T = TypeVar("T")


def has_type(value: Any, hint: Any) -> bool:
    """Returns whether a value is of the type `hint`.

    As in JSON, a list counts as a tuple, a whole number as a float, and 0 or 1 as a boolean. NaN is of no type.
    """
    if _holds_nan(value):
        return False
    return any(_has_single_type(value, member) for member in union_members(hint))


def check_type(name: str, value: Any, hint: Any, where: object) -> None:
    """Raises a `UserError` that names the file `where` and its key `name`, unless the value is of the type `hint`."""
    require(has_type(value, hint), f"{where}: {name} cannot be {reprlib.repr(value)}.")


def dataclass_from_json(cls: type[T], content: Any, where: object) -> T:
    """Builds a dataclass from a JSON object, with lists as tuples and inner objects as the declared dataclasses.

    A missing key, an unknown key or a value of the wrong type raises a `UserError` that starts with `where`.
    A value that the caller has already built, such as one of several possible dataclasses, is kept.
    """
    require(isinstance(content, dict), f"{where}: {reprlib.repr(content)} is not a JSON object.")
    hints = field_types(cls)
    refuse_other_settings(content, known=hints, neutral={}, where=where)
    values = {}
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        if field.name in content:
            values[field.name] = _field_from_json(field.name, content[field.name], hints[field.name], where)
        elif field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise UserError(f"{where}: {field.name} is missing.")
    return cls(**values)


def refuse_other_settings(
    settings: Mapping[str, Any], known: Collection[str], neutral: Mapping[str, Any], where: object
) -> None:
    """Refuses, by name, each setting in a model's file that could change the outputs and that lmjax does not follow.

    `known` has the keys that are followed or harmless, and `neutral` the keys that are supported at one value only.
    A null or empty setting is skipped, and so is a key that begins with "_", which is private to the file's writer.
    """
    for key, value in settings.items():
        if value in (None, [], {}) or key.startswith("_"):
            continue
        if key in neutral:
            require(value == neutral[key], f"{where}: {key}={value!r:.80} is not supported.")
        elif key not in known:
            raise UserError(
                f"{where}: lmjax does not follow the setting {key!r:.80}, which may change the model's outputs."
                " If you know that it does not, delete it from a copy of the folder."
            )


def field_types(cls: type) -> dict[str, Any]:
    """Returns the type of each field of a dataclass. Annotations that are strings are evaluated where possible."""
    hints = {field.name: field.type for field in dataclasses.fields(cls)}
    with suppress(NameError):  # A user's class may name a type that is imported for type checkers only.
        evaluated = get_type_hints(cls)
        hints = {name: evaluated[name] for name in hints}
    return hints


def union_members(hint: Any) -> tuple[Any, ...]:
    """Returns the members of a union, such as `(int, NoneType)` for `int | None`. Any other type is its own member."""
    if get_origin(hint) in (Union, UnionType):
        return get_args(hint)
    return (hint,)


def _has_single_type(value: Any, hint: Any) -> bool:
    if _is_dataclass_type(hint):
        return isinstance(value, hint)
    if hint is bool and type(value) is int:
        return value in (0, 1)
    if hint is float and type(value) is int:
        return abs(value) < 2**63  # NumPy and JAX overflow on a larger one.
    if isinstance(value, set | frozenset) and get_origin(hint) is tuple:  # msgspec would give it an arbitrary order.
        return False
    try:
        msgspec.convert(value, hint)
    except msgspec.ValidationError:
        return False
    except (TypeError, NameError):  # msgspec cannot check this type, which is one of a user's own.
        return True
    return True


def _holds_nan(value: Any) -> bool:
    """Returns whether the value is or lists NaN, which passes every test of a range."""
    if isinstance(value, list | tuple):
        return any(map(_holds_nan, value))
    return isinstance(value, float) and math.isnan(value)


def _field_from_json(name: str, value: Any, hint: Any, where: object) -> Any:
    for member in union_members(hint):
        if isinstance(value, dict) and _is_dataclass_type(member):
            return dataclass_from_json(member, value, f"{where}, {name}")
        if isinstance(value, list) and get_origin(member) is tuple and get_args(member)[-1] is ...:
            return tuple(_field_from_json(name, item, get_args(member)[0], where) for item in value)
        if isinstance(value, list) and get_origin(member) is tuple:
            value = tuple(value)
    check_type(name, value, hint, where)
    return value


def _is_dataclass_type(hint: Any) -> bool:
    return isinstance(hint, type) and dataclasses.is_dataclass(hint)
