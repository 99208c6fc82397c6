"""The ONNX nodes that compute each of JAX's primitives.

A rule takes the graph, the jaxpr's equation and a value for each of its inputs, and returns its output or outputs.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from lmjax.interop.onnx.graph import Graph, Size, Value, stored_dtype
from lmjax.interop.onnx.indexing import gather, scatter

Equation = Any
Rule = Callable[..., Value | list[str]]

_SAME_OPERATOR = {
    "abs": "Abs",
    "add": "Add",
    "and": "And",
    "cos": "Cos",
    "div": "Div",
    "eq": "Equal",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "log": "Log",
    "logistic": "Sigmoid",
    "lt": "Less",
    "max": "Max",
    "min": "Min",
    "mul": "Mul",
    "neg": "Neg",
    "not": "Not",
    "or": "Or",
    "pow": "Pow",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "sub": "Sub",
    "tanh": "Tanh",
}
"""The ONNX operator for each elementwise primitive that has an exact counterpart."""
_ONE = np.float32(1)


def _input_shape(equation: Equation, index: int = 0) -> tuple[Size, ...]:
    return equation.invars[index].aval.shape


def _output_shape(equation: Equation) -> tuple[Size, ...]:
    return equation.outvars[0].aval.shape


def _output_dtype(equation: Equation) -> np.dtype:
    return stored_dtype(equation.outvars[0].aval.dtype)


def _same_operator(op_type: str, graph: Graph, equation: Equation, *inputs: Value) -> Value:
    return graph.op(op_type, *inputs)


def _convert_element_type(graph: Graph, equation: Equation, x: Value) -> Value:
    if stored_dtype(equation.invars[0].aval.dtype) == _output_dtype(equation):
        return x
    return graph.cast(x, _output_dtype(equation))


def _integer_pow(graph: Graph, equation: Equation, x: Value) -> Value:
    return graph.op("Pow", x, np.array(equation.params["y"], _output_dtype(equation)))


def _select(graph: Graph, equation: Equation, choice: Value, *cases: Value) -> Value:
    """Picks among the cases by a number, or between two by a boolean."""
    picks_booleans = _output_dtype(equation) == np.bool_
    if picks_booleans:  # ONNX Runtime's Where has no kernel for boolean cases.
        cases = tuple(graph.cast(case, np.int32) for case in cases)
    picked = cases[0]
    for number, case in enumerate(cases[1:], 1):
        is_chosen = choice
        if equation.invars[0].aval.dtype != np.bool_:
            is_chosen = graph.op("Equal", choice, np.int32(number))
        picked = graph.op("Where", is_chosen, case, picked)
    return graph.cast(picked, bool) if picks_booleans else picked


def _reduce(op_type: str, graph: Graph, equation: Equation, x: Value) -> Value:
    axes = graph.sizes(equation.params["axes"])
    dtype = _output_dtype(equation)
    if dtype == np.float32:
        return graph.op(op_type, x, axes, keepdims=0, noop_with_empty_axes=1)
    # ONNX Runtime cannot reduce booleans, and its sum of int32 saturates where JAX's wraps around.
    wide_dtype = np.int64 if op_type == "ReduceSum" else np.int32
    reduced = graph.op(op_type, graph.cast(x, wide_dtype), axes, keepdims=0, noop_with_empty_axes=1)
    return graph.cast(reduced, dtype)


def _argmax(graph: Graph, equation: Equation, x: Value) -> Value:
    (axis,) = equation.params["axes"]
    if equation.invars[0].aval.dtype == bool:
        x = graph.cast(x, np.int32)
    return graph.cast(graph.op("ArgMax", x, axis=axis, keepdims=0), np.int32)


def _cumsum(graph: Graph, equation: Equation, x: Value) -> Value:
    return graph.op("CumSum", x, np.int64(equation.params["axis"]), reverse=int(equation.params["reverse"]))


def _reshape(graph: Graph, equation: Equation, x: Value, *unused: Value) -> Value:
    x = graph.transpose(x, equation.params.get("dimensions") or ())
    return graph.reshape(x, _output_shape(equation))


def _broadcast(graph: Graph, equation: Equation, x: Value) -> Value:
    shape = _output_shape(equation)
    size_by_axis = dict(zip(equation.params["broadcast_dimensions"], _input_shape(equation), strict=True))
    new_axes = [axis for axis in range(len(shape)) if axis not in size_by_axis]
    if new_axes:
        x = graph.op("Unsqueeze", x, graph.sizes(new_axes))
    if all(size_by_axis.get(axis, 1) == size for axis, size in enumerate(shape)):
        return x
    return graph.op("Expand", x, graph.sizes(shape))


def _iota(graph: Graph, equation: Equation) -> Value:
    shape = _output_shape(equation)
    axis = equation.params["dimension"]
    count = graph.op("Squeeze", graph.sizes([shape[axis]]))
    numbers = graph.cast(graph.op("Range", np.int64(0), count, np.int64(1)), _output_dtype(equation))
    if len(shape) == 1:
        return numbers
    other_axes = [other for other in range(len(shape)) if other != axis]
    return graph.op("Expand", graph.op("Unsqueeze", numbers, graph.sizes(other_axes)), graph.sizes(shape))


def _size_as_value(graph: Graph, equation: Equation) -> Value:
    return graph.cast(graph.op("Squeeze", graph.sizes([equation.params["dim"]])), np.int32)


def _slice(graph: Graph, equation: Equation, x: Value) -> Value:
    starts = equation.params["start_indices"]
    limits = equation.params["limit_indices"]
    strides = equation.params["strides"] or [1] * len(starts)
    return graph.op("Slice", x, *map(graph.sizes, (starts, limits, range(len(starts)), strides)))


def _dynamic_slice(graph: Graph, equation: Equation, x: Value, *starts: Value) -> Value:
    sizes = graph.sizes(_output_shape(equation))
    first = graph.op("Concat", *(graph.reshape(graph.cast(start, np.int64), [1]) for start in starts), axis=0)
    last_possible = graph.op("Sub", graph.sizes(_input_shape(equation)), sizes)
    first = graph.op("Max", graph.op("Min", first, last_possible), np.int64(0))
    return graph.op("Slice", x, first, graph.op("Add", first, sizes))


def _reverse(graph: Graph, equation: Equation, x: Value) -> Value:
    axes = equation.params["dimensions"]
    from_last = np.full(len(axes), -1, np.int64)
    past_first = np.full(len(axes), np.iinfo(np.int64).min)
    steps = np.full(len(axes), -1, np.int64)
    return graph.op("Slice", x, from_last, past_first, graph.sizes(axes), steps)


def _pad(graph: Graph, equation: Equation, x: Value, fill: Value) -> Value:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    if any(between):
        raise NotImplementedError("padding between elements")
    return graph.op("Pad", x, graph.sizes([*before, *after]), fill)


def _stack(graph: Graph, equation: Equation, *inputs: Value) -> Value:
    axis = equation.params["axis"]
    return graph.op("Concat", *(graph.op("Unsqueeze", x, graph.sizes([axis])) for x in inputs), axis=axis)


def _unstack(graph: Graph, equation: Equation, x: Value) -> list[str]:
    indices = range(len(equation.outvars))
    return [graph.op("Gather", x, np.int64(index), axis=equation.params["axis"]) for index in indices]


def _split(graph: Graph, equation: Equation, x: Value) -> list[str]:
    sizes = equation.params["sizes"]
    return graph.op_with_outputs("Split", [x, graph.sizes(sizes)], len(sizes), axis=int(equation.params["axis"]))


def _dot_general(graph: Graph, equation: Equation, lhs: Value, rhs: Value) -> Value:
    """Brings the operands to `[*batch, m, k]` and `[*batch, k, n]`, which is what MatMul takes."""
    (lhs_summed, rhs_summed), (lhs_batch, rhs_batch) = equation.params["dimension_numbers"]
    lhs_shape = _input_shape(equation, 0)
    rhs_shape = _input_shape(equation, 1)
    lhs_free = [axis for axis in range(len(lhs_shape)) if axis not in (*lhs_summed, *lhs_batch)]
    rhs_free = [axis for axis in range(len(rhs_shape)) if axis not in (*rhs_summed, *rhs_batch)]
    lhs = graph.transpose(lhs, [*lhs_batch, *lhs_free, *lhs_summed])
    rhs = graph.transpose(rhs, [*rhs_batch, *rhs_summed, *rhs_free])
    if len(lhs_free) == len(rhs_free) == len(lhs_summed) == 1:
        return graph.op("MatMul", lhs, rhs)

    batch = [lhs_shape[axis] for axis in lhs_batch]
    depth = prod(lhs_shape[axis] for axis in lhs_summed)
    lhs = graph.reshape(lhs, [*batch, prod(lhs_shape[axis] for axis in lhs_free), depth])
    rhs = graph.reshape(rhs, [*batch, depth, prod(rhs_shape[axis] for axis in rhs_free)])
    return graph.reshape(graph.op("MatMul", lhs, rhs), _output_shape(equation))


RULES: dict[str, Rule] = {
    **{name: partial(_same_operator, op_type) for name, op_type in _SAME_OPERATOR.items()},
    "argmax": _argmax,
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, equation, *inputs: graph.op("Concat", *inputs, axis=equation.params["dimension"]),
    "convert_element_type": _convert_element_type,
    "copy": lambda graph, equation, x: x,
    "cumsum": _cumsum,
    "dim_as_value": _size_as_value,
    "dot_general": _dot_general,
    "dynamic_slice": _dynamic_slice,
    "expm1": lambda graph, equation, x: graph.op("Sub", graph.op("Exp", x), _ONE),
    "gather": gather,
    "integer_pow": _integer_pow,
    "iota": _iota,
    "log1p": lambda graph, equation, x: graph.op("Log", graph.op("Add", x, _ONE)),
    "log2": lambda graph, equation, x: graph.op("Div", graph.op("Log", x), np.float32(np.log(2))),
    "ne": lambda graph, equation, x, y: graph.op("Not", graph.op("Equal", x, y)),
    "pad": _pad,
    "reduce_and": partial(_reduce, "ReduceMin"),
    "reduce_max": partial(_reduce, "ReduceMax"),
    "reduce_min": partial(_reduce, "ReduceMin"),
    "reduce_or": partial(_reduce, "ReduceMax"),
    "reduce_sum": partial(_reduce, "ReduceSum"),
    "rem": lambda graph, equation, x, y: graph.op("Mod", x, y, fmod=1),
    "reshape": _reshape,
    "rev": _reverse,
    "rsqrt": lambda graph, equation, x: graph.op("Reciprocal", graph.op("Sqrt", x)),
    "scatter-add": partial(scatter, "add"),
    "scatter-max": partial(scatter, "max"),
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "square": lambda graph, equation, x: graph.op("Mul", x, x),
    "squeeze": lambda graph, equation, x: graph.op("Squeeze", x, graph.sizes(equation.params["dimensions"])),
    "stack": _stack,
    "stop_gradient": lambda graph, equation, x: x,
    "transpose": lambda graph, equation, x: graph.transpose(x, equation.params["permutation"]),
    "unstack": _unstack,
}
"""The rule for each primitive, by its name."""
