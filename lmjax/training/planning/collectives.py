"""Finds the collectives of a compiled program: the operations that send arrays between devices."""

import re
from collections import defaultdict
from collections.abc import Iterator

from lmjax.training.planning.hlo import parse_array_types

_OPCODES = "all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute"
# An asynchronous collective is a `-start`, whose result repeats its operands, and a `-done`.
_COLLECTIVE = re.compile(rf" = (.*?) ({_OPCODES})(?:-done)?\(")


def collective_results(hlo_text: str) -> Iterator[tuple[str, tuple[int, ...], int]]:
    """Yields the opcode, the shape and the bytes of each array that a collective returns."""
    for result_types, opcode in _COLLECTIVE.findall(hlo_text):
        for array in parse_array_types(result_types):
            yield opcode, array.shape, array.bytes


def summarize_collectives(hlo_text: str) -> dict[str, dict[str, int]]:
    """Returns, for each opcode, the number of arrays and the bytes of the largest. Those in a loop count once."""
    sizes_by_opcode = defaultdict(list)
    for opcode, _, size in collective_results(hlo_text):
        sizes_by_opcode[opcode].append(size)
    return {opcode: {"count": len(sizes), "largest": max(sizes)} for opcode, sizes in sorted(sizes_by_opcode.items())}
