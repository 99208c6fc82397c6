"""How much a file may ask of the memory. A damaged or hostile one is refused before it has taken more."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

from lmjax.common.errors import UserError, require

EXPANSION = 100
"""Text and weights are compressed to no less than this fraction of their size."""
_DEEPEST = 500  # Python's own stack ends at 1,000.


@dataclass(frozen=True)
class Limits:
    """A file that goes past one of these is refused."""

    line: int = 250_000_000
    """Characters in one line or record, or in a JSON or tokenizer file that is read whole."""
    field: int = 16_000_000
    """Characters in a table's cell, a page of XML, or a word of a binary vector file."""
    nesting: int = 100
    """Levels of JSON or XML inside one another."""
    unpacked: int = 250_000_000
    """Bytes that a file may unpack to, beyond 100 times its own size."""
    layers: int = 256
    """Layers that a model's settings may declare."""
    dimension: int = 2_000_000
    """Any other size that a file may declare: a width, a length, a sheet's rows."""
    vocabulary: int = 20_000_000
    """Tokens or word vectors that a file may declare."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            require(type(value) is int and value > 0, f"`limits.{name}` takes a positive whole number, not {value!r}.")
        require(self.nesting <= _DEEPEST, f"`limits.nesting` can be {_DEEPEST} at most.")


_current = Limits()


def current() -> Limits:
    return _current


@contextmanager
def limited(**changes: int) -> Iterator[None]:
    """Reads files under other limits, such as `line=10**9`, in all of this process's threads and in its workers."""
    global _current
    before, names = _current, asdict(_current)
    for name in changes:
        require(name in names, f"There is no limit {name!r}. The limits: {', '.join(names)}.")
    _current = replace(before, **changes)
    try:
        yield
    finally:
        _current = before


def limit_error(name: str, where: object, what: str) -> UserError:
    """`what` says what is too large, as "the line's length" does."""
    return UserError(
        f"{where}: {what} is over the limit of {getattr(_current, name):,}."
        f" If the file is sound, raise it with `limits.{name}`."
    )


def check(name: str, amount: int, where: object, what: str) -> None:
    if amount > getattr(_current, name):
        raise limit_error(name, where, what)


def check_unpacked(unpacked: int, stored: int, where: object) -> None:
    """A ratio, since a dump of any size must stream."""
    check("unpacked", unpacked - EXPANSION * stored, where, f"what it unpacks to, beyond {EXPANSION} times its size,")
