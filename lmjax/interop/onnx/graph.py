"""Builds an ONNX graph one node at a time. A node that was already made is reused, and unused ones are left out."""

import ast
import hashlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

RUNTIME_DOMAIN = "com.microsoft"
"""The domain of the operators that only ONNX Runtime has."""

_SIZE_OPERATORS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Pow: "Pow"}
_SIZE_FUNCTIONS = {"floordiv": "Div", "mod": "Mod", "min": "Min", "max": "Max"}


class Weight(NamedTuple):
    """One of a model's parameters, or an array that was made from one."""

    name: str
    """Its path, such as "encoder/layer_0/query/kernel"."""
    array: np.ndarray


Value = str | np.ndarray | np.generic | Weight
"""What a node can read: the name of an input or of another node's output, a constant, or a weight."""
Size = Any
"""An axis's size: an int, or one of JAX's symbolic dimensions."""


class Graph:
    """The nodes and constants of a graph that is being built."""

    def __init__(self, int8: bool, portable: bool) -> None:
        self.int8 = int8
        """Whether the encoder's weights are quantised."""
        self.portable = portable
        """Whether the graph avoids ONNX Runtime's own operators, and Attention, which older runtimes lack."""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self.input_axis_by_size: dict[str, tuple[str, int]] = {}
        """For the name of each dynamic size, an input and the axis of it which has that size."""
        self._outputs_by_node: ChainMap[tuple, list[str]] = ChainMap()
        self._original_by_reshaped: dict[str, str] = {}
        self._num_names = 0

    def op(self, op_type: str, *inputs: Value | None, domain: str = "", **attributes: Any) -> str:
        """Adds a node with one output, and returns that output's name. None stands for an input that is left out."""
        return self.op_with_outputs(op_type, inputs, 1, domain, **attributes)[0]

    def op_with_outputs(
        self, op_type: str, inputs: Iterable[Value | None], num_outputs: int, domain: str = "", **attributes: Any
    ) -> list[str]:
        """Adds a node, and returns the names of its outputs."""
        names = ["" if value is None else self.name_of(value) for value in inputs]
        key = (op_type, tuple(names), num_outputs, repr(attributes))
        if key not in self._outputs_by_node:
            outputs = [self.new_name(op_type) for _ in range(num_outputs)]
            self.nodes.append(helper.make_node(op_type, names, outputs, outputs[0], domain=domain, **attributes))
            self._outputs_by_node[key] = outputs
        return self._outputs_by_node[key]

    def new_name(self, prefix: str) -> str:
        """Returns a name that no other value has."""
        self._num_names += 1
        return f"{prefix}_{self._num_names}"

    def name_of(self, value: Value) -> str:
        """Returns the name by which nodes read a value, and adds an array to the graph's constants.

        A constant is named by its content, so that two graphs can share its bytes in the weights file.
        """
        if isinstance(value, str):
            return value
        if not isinstance(value, Weight):
            array = np.asarray(value)
            digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
            value = Weight(f"constant_{digest[:16]}", array)
        self.constants[value.name] = value.array
        return value.name

    def cast(self, x: Value, dtype: Any) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: Value, shape: Sequence[Size]) -> str:
        """Reshapes a value. Several reshapes in a row become one."""
        name = self.name_of(x)
        original = self._original_by_reshaped.get(name, name)
        reshaped = self.op("Reshape", original, self.sizes(shape), allowzero=1)
        self._original_by_reshaped[reshaped] = original
        return reshaped

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        return self.op("Transpose", x, perm=[int(axis) for axis in order])

    def sizes(self, sizes: Sequence[Size]) -> Value:
        """Returns an int64 vector of sizes or axes. The dynamic ones are computed from the shapes of the inputs."""
        if all(isinstance(size, int | np.integer) for size in sizes):
            return np.array(sizes, np.int64)
        # A symbolic dimension prints as a formula, such as "2*length^2 - 1".
        formulas = [ast.parse(str(size).replace("^", "**"), mode="eval").body for size in sizes]
        return self.op("Concat", *map(self._compute_size, formulas), axis=0)

    @contextmanager
    def subgraph(self) -> Iterator[list[onnx.NodeProto]]:
        """Yields the list that takes the nodes of a loop's body. They may read every value from outside the loop."""
        outer_nodes = self.nodes
        self.nodes = []
        self._outputs_by_node = self._outputs_by_node.new_child()
        yield self.nodes
        self.nodes = outer_nodes
        self._outputs_by_node = self._outputs_by_node.parents

    def _compute_size(self, formula: ast.expr) -> Value:
        match formula:
            case ast.Name(name):
                source, axis = self.input_axis_by_size[name]
                return self.op("Shape", source, start=axis, end=axis + 1)
            case ast.UnaryOp(ast.USub(), operand):
                return self.op("Neg", self._compute_size(operand))
            case ast.BinOp(left, operation, right):
                return self.op(_SIZE_OPERATORS[type(operation)], self._compute_size(left), self._compute_size(right))
            case ast.Call(ast.Name(function), operands):
                return self.op(_SIZE_FUNCTIONS[function], *map(self._compute_size, operands))
        return np.array([ast.literal_eval(formula)], np.int64)


def needed_nodes(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """Returns the nodes on which the outputs depend, and the names of all the values that those read."""
    names = set(outputs)
    needed = []
    for node in reversed(nodes):
        if names.isdisjoint(node.output):
            continue
        needed.append(node)
        names.update(node.input)
        for attribute in node.attribute:
            names.update(name for inner_node in attribute.g.node for name in inner_node.input)
    return needed[::-1], names


def stored_dtype(dtype: Any) -> np.dtype:
    """Returns the type in which the graph holds such values: bool, int32 or float32.

    Runtimes lack most operators for other integer types. The sums and products of uint32 wrap around as int32's do.
    """
    if np.dtype(dtype) == bool:
        return np.dtype(bool)
    if np.issubdtype(dtype, np.integer):
        return np.dtype(np.int32)
    return np.dtype(np.float32)
