"""Counts the memory traffic of a program that was compiled for a GPU, and the FLOPs of its matrix products.

A kernel's traffic is the bytes of its operands and results. Of the array in a `gather`, a `dynamic-slice` or a
`dynamic-update-slice`, only the slice counts. A loop's body counts as often as it runs, or once if XLA does not know
how often. The matrix products are the calls to cuBLAS, whose traffic is not counted.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from lmjax.training.planning.hlo import Computation, Instruction, Program

_NO_KERNEL = {
    "add-dependency",
    "after-all",
    "async-done",
    "bitcast",
    "constant",
    "get-tuple-element",
    "opt-barrier",
    "parameter",
    "tuple",
}
_SLICING = ("gather", "dynamic-slice")


class Kernel(NamedTuple):
    """An instruction that the GPU runs, with its totals over all the times that it runs."""

    instruction: Instruction
    bytes: int
    """The memory traffic, which is 0 for a matrix product."""
    flops: int
    """The FLOPs of a matrix product, and 0 for any other kernel."""


def list_kernels(program: Program) -> list[Kernel]:
    """Lists the kernels that one device runs, in their order."""
    return list(_kernels(program, program.entry, 1))


def _kernels(program: Program, computation: Computation, runs: int) -> Iterator[Kernel]:
    for instruction in computation.instructions.values():
        if instruction.opcode in _NO_KERNEL:
            continue
        if instruction.opcode == "while":
            trips = int(instruction.attribute(r'"known_trip_count":\{"n":"(\d+)"') or 1)
            yield from _kernels(program, _callee(program, instruction, "body"), runs * trips)
        elif instruction.opcode == "call":
            yield from _kernels(program, _callee(program, instruction, "to_apply"), runs)
        elif instruction.opcode == "async-start":
            yield from _kernels(program, _callee(program, instruction, "calls"), runs)
        elif instruction.attribute(r'custom_call_target="(__cublas)'):
            yield Kernel(instruction, 0, runs * _matmul_flops(computation, instruction))
        elif instruction.opcode == "fusion":
            yield Kernel(instruction, runs * _fusion_bytes(_callee(program, instruction, "calls")), 0)
        else:
            yield Kernel(instruction, runs * _instruction_bytes(computation, instruction), 0)


def _callee(program: Program, instruction: Instruction, attribute: str) -> Computation:
    return program.computations[instruction.attribute(rf"\b{attribute}=%([\w.-]+)") or ""]


def _matmul_flops(computation: Computation, product: Instruction) -> int:
    left = computation.instructions[product.operands[0]].results[0]
    summed_axis = int(product.attribute(r'"lhs_contracting_dimensions":\["(\d+)"') or 0)
    return 2 * math.prod(product.results[0].shape) * left.shape[summed_axis]


def _instruction_bytes(computation: Computation, instruction: Instruction) -> int:
    """Returns the bytes read and written. An asynchronous collective reads at its `-start`, and writes at `-done`."""
    if instruction.opcode.endswith("-done"):
        return instruction.bytes
    operands = [computation.instructions[name] for name in instruction.operands]
    read = sum(_bytes_read(computation, operand, [instruction]) for operand in operands)
    if instruction.opcode.endswith("-start"):
        return read
    return read + _bytes_written(computation, instruction)


def _fusion_bytes(fused: Computation) -> int:
    read = sum(_bytes_read(fused, parameter, _users(fused, parameter)) for parameter in fused.parameters)
    return read + _bytes_written(fused, fused.root)


def _users(computation: Computation, array: Instruction) -> list[Instruction]:
    return [user for user in computation.instructions.values() if array.name in user.operands]


def _bytes_read(computation: Computation, array: Instruction, users: list[Instruction]) -> int:
    """Returns the bytes of an array that these instructions of one kernel read between them."""
    total = 0
    for user in users:
        is_first_operand = user.operands[0] == array.name
        if user.opcode == "bitcast" and user is not computation.root:
            total += _bytes_read(computation, user, _users(computation, user))
        elif user.opcode in _SLICING and is_first_operand:
            total += user.bytes
        elif not (user.opcode == "dynamic-update-slice" and is_first_operand):
            return array.bytes
    return min(total, array.bytes)


def _bytes_written(computation: Computation, result: Instruction) -> int:
    operands = [computation.instructions[name] for name in result.operands]
    if result.opcode in ("tuple", "bitcast"):
        return sum(_bytes_written(computation, operand) for operand in operands)
    if result.opcode == "dynamic-update-slice":
        return operands[1].bytes
    return result.bytes
