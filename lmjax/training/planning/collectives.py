"""What a compiled program sends between devices."""

import math
import re
from collections.abc import Iterator

_KINDS = "all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute"
# An asynchronous collective is a `-start`, whose result repeats its operands, and a `-done`.
_OPERATION = re.compile(rf" = (.*?) ({_KINDS})(?:-done)?\(")
_ARRAY = re.compile(r"\b[a-z]+(\d*)\[([\d,]*)\]")


def collective_results(text: str) -> Iterator[tuple[str, tuple[int, ...], int]]:
    """The kind, the shape and the bytes of each array that a collective gives, in a program's HLO text."""
    for result, kind in _OPERATION.findall(text):
        for bits, sizes in _ARRAY.findall(result):
            shape = tuple(map(int, filter(None, sizes.split(","))))
            yield kind, shape, math.prod(shape) * int(bits or 8) // 8


def summarize_collectives(text: str) -> dict[str, dict[str, int]]:
    """For each kind, its arrays and the bytes of the largest. Those in a loop count once."""
    sizes: dict[str, list[int]] = {}
    for kind, _, size in collective_results(text):
        sizes.setdefault(kind, []).append(size)
    return {kind: {"count": len(each), "largest": max(each)} for kind, each in sorted(sizes.items())}
