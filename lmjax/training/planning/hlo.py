"""Reads the text of a program that XLA has compiled (its HLO) into computations and their instructions."""

import math
import re
from itertools import takewhile
from typing import NamedTuple

_COMPUTATION = re.compile(r"(ENTRY )?%(\S+) \(.*\{")
_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?")
_ARRAY = re.compile(r"\b([a-z]+)(\d*)\w*\[([\d,]*)\]")


class ArrayType(NamedTuple):
    """The shape of an array, and the size of its elements."""

    shape: tuple[int, ...]
    bits: int

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.bits // 8


class Instruction(NamedTuple):
    """One line of a computation: `%name = results opcode(operands), attributes`."""

    name: str
    results: list[ArrayType]
    """The result's type, or several types if the result is a tuple."""
    opcode: str
    operands: list[str]
    """The names of the instructions whose results it reads."""
    attributes: str

    @property
    def bytes(self) -> int:
        return sum(result.bytes for result in self.results)

    def attribute(self, pattern: str) -> str | None:
        """Returns the first group of a regular expression that is sought in the attributes."""
        match = re.search(pattern, self.attributes)
        if match is None:
            return None
        return match[1]


class Computation(NamedTuple):
    """A function of the program: the main one, a fused kernel, or a loop's body."""

    instructions: dict[str, Instruction]
    parameters: list[Instruction]
    root: Instruction
    """The instruction whose result the computation returns."""


class Program(NamedTuple):
    """A compiled program: its computations by name, and the one that runs first."""

    computations: dict[str, Computation]
    entry: Computation


def parse_hlo(text: str) -> Program:
    """Parses what `jax.stages.Compiled.as_text` gives."""
    computations: dict[str, Computation] = {}
    entry_name = ""
    lines = iter(text.splitlines())
    for line in lines:
        if header := _COMPUTATION.fullmatch(line):
            body = list(takewhile(lambda inner: inner != "}", lines))
            computations[header[2]] = _parse_computation(body)
            if header[1]:
                entry_name = header[2]
    return Program(computations, computations[entry_name])


def parse_instruction(line: str) -> Instruction | None:
    """Parses one line, or returns None if it is no instruction."""
    match = _INSTRUCTION.fullmatch(line)
    if match is None:
        return None
    _, name, result_types, opcode, operands, attributes = match.groups("")
    if opcode == "parameter":
        attributes = f"number={operands}"
    return Instruction(name, parse_array_types(result_types), opcode, re.findall(r"%([\w.-]+)", operands), attributes)


def _parse_computation(lines: list[str]) -> Computation:
    instructions = {}
    root_name = ""
    for line in lines:
        if instruction := parse_instruction(line):
            instructions[instruction.name] = instruction
            if line.lstrip().startswith("ROOT "):
                root_name = instruction.name
    parameters = [instruction for instruction in instructions.values() if instruction.opcode == "parameter"]
    parameters.sort(key=lambda parameter: int(parameter.attributes.removeprefix("number=")))
    return Computation(instructions, parameters, instructions[root_name])


def parse_array_types(text: str) -> list[ArrayType]:
    """Finds types such as `f32[8,128]`. A type without a number of bits is `pred`, which takes a byte."""
    types = []
    for _, bits, sizes in _ARRAY.findall(text):
        shape = tuple(int(size) for size in sizes.split(",") if size)
        types.append(ArrayType(shape, int(bits or 8)))
    return types
