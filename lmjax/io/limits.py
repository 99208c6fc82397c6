"""Limits on the sizes in a file, so that a damaged or hostile file is refused before it exhausts the memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

from lmjax.common.errors import UserError, require

EXPANSION = 100
"""Real text and weights unpack to at most this many times their stored size."""
_MAX_NESTING = 500  # Python's own stack ends at 1,000.


@dataclass(frozen=True)
class Limits:
    """The largest sizes that a file may have or declare. A file that goes past one is refused."""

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
        require(self.nesting <= _MAX_NESTING, f"`limits.nesting` can be {_MAX_NESTING} at most.")


_current = Limits()


def current() -> Limits:
    """Returns the limits in force: the defaults, or those of the innermost `limited` block."""
    return _current


@contextmanager
def limited(**changes: int) -> Iterator[None]:
    """Reads files under other limits, such as `line=10**9`, in all of this process's threads and in its workers."""
    global _current
    before = _current
    names = asdict(before)
    for name in changes:
        require(name in names, f"There is no limit {name!r}. The limits: {', '.join(names)}.")
    _current = replace(before, **changes)
    try:
        yield
    finally:
        _current = before


def limit_error(name: str, where: object, what: str) -> UserError:
    """Returns the error for the file `where`, in which `what`, such as "its length", passes the limit `name`."""
    return UserError(
        f"{where}: {what} is over the limit of {getattr(_current, name):,}."
        f" If the file is sound, raise it with `limits.{name}`."
    )


def check(name: str, amount: int, where: object, what: str) -> None:
    """Raises a `UserError` if `amount` is over the limit `name`. `what` says what was measured in the file `where`."""
    if amount > getattr(_current, name):
        raise limit_error(name, where, what)


def check_unpacked(unpacked: int, stored: int, where: object) -> None:
    """Refuses a decompression bomb. The limit grows with the stored size, so that a dump of any size can stream."""
    check("unpacked", unpacked - EXPANSION * stored, where, f"what it unpacks to, beyond {EXPANSION} times its size,")
