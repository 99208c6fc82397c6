"""What all configs have in common."""

from dataclasses import dataclass, fields
from functools import wraps
from types import NoneType
from typing import Any, Literal, TypeVar, dataclass_transform, get_args, get_origin

from lmjax.errors import require

T = TypeVar("T", bound=type)


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings(cls: T) -> T:
    """A frozen dataclass whose fields are flags: they are given by keyword, and a wrong choice is refused."""
    made: Any = dataclass(frozen=True, kw_only=True)(cls)
    init, allowed = made.__init__, {field.name: found for field in fields(made) if (found := choices(field.type))}

    @wraps(init)
    def checked(self: Any, *positional: Any, **values: Any) -> None:
        for name in filter(allowed.__contains__, values):
            value, each = values[name], allowed[name]
            require(value in each, f"{cls.__name__}'s {name} takes one of {', '.join(map(str, each))}, not {value!r}.")
        init(self, *positional, **values)

    made.__init__ = checked
    return made


def choices(hint: Any) -> tuple[Any, ...]:
    """Of a `Literal`, with None if it is optional. Any other type has none."""
    if get_origin(hint) is Literal:
        return get_args(hint)
    listed = tuple(value for part in get_args(hint) for value in choices(part))
    return (*listed, None) if listed and NoneType in get_args(hint) else listed
