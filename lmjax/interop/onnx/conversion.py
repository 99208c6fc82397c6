"""Converts a JAX function to an ONNX model, by tracing it with symbolic sizes and translating each equation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.extend.core import Literal
from onnx import helper

from lmjax.common.arrays import Array, Params
from lmjax.interop.onnx.graph import RUNTIME_DOMAIN, Graph, Size, Value, Weight, needed_nodes, stored_dtype
from lmjax.interop.onnx.layers import LAYER_RULES, Operand
from lmjax.interop.onnx.primitives import RULES
from lmjax.interop.onnx.weights_file import WeightsFile
from lmjax.nn.operators import OPERATOR, keep_operators_whole

_PORTABLE_OPSET = 20  # This is the first opset with Gelu.
_ATTENTION_OPSET = 23  # This is the first opset with Attention.
_CALL_PRIMITIVES = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
"""The primitives that only call a jaxpr, with the name of the parameter that holds it."""


class GraphInput(NamedTuple):
    """The type of one of a graph's inputs."""

    dtype: type
    axes: tuple[str | int, ...]
    """The size of each axis, or its name if it is dynamic."""
    is_required: bool = False
    """Whether the graph declares it even if no output depends on it."""


class Program(NamedTuple):
    """A function of a model's weights and of named arrays, which returns named arrays."""

    function: Callable[[Params, dict[str, Array]], Mapping[str, Array]]
    inputs: dict[str, GraphInput]


def convert(
    program: Program, weights: Params, weights_file: WeightsFile, int8: bool, portable: bool
) -> onnx.ModelProto:
    """Returns the model, whose large constants are written to `weights_file`.

    A `portable` model has only ONNX's standard operators. If an equation has no rule that translates it, the
    `NotImplementedError` has a phrase that completes "this model uses ...".
    """
    flat_weights = flatten_dict(jax.device_get(weights), sep="/")
    jaxpr, output_names = _trace(program, flat_weights)

    graph = Graph(int8, portable)
    arguments: list[Value] = [Weight(path, np.asarray(array, np.float32)) for path, array in flat_weights.items()]
    for name, (dtype, axes, _) in program.inputs.items():
        for axis, size in enumerate(axes):
            graph.input_axis_by_size.setdefault(str(size), (name, axis))
        arguments.append(graph.cast(name, stored_dtype(dtype)))
    results = _convert_jaxpr(graph, jaxpr, arguments)
    for name, result in zip(output_names, results, strict=True):
        graph.nodes.append(helper.make_node("Identity", [graph.name_of(result)], [name]))

    nodes, used_names = needed_nodes(graph.nodes, output_names)
    inputs = [
        _declare(name, dtype, axes)
        for name, (dtype, axes, is_required) in program.inputs.items()
        if is_required or name in used_names
    ]
    outputs = [_declare_like(name, aval) for name, aval in zip(output_names, jaxpr.out_avals, strict=True)]
    constants = [weights_file.store(name, array) for name, array in graph.constants.items() if name in used_names]
    opsets = [helper.make_opsetid("", _PORTABLE_OPSET if portable else _ATTENTION_OPSET)]
    ir_version = helper.find_min_ir_version_for(opsets)
    if not portable:
        opsets.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))
    return helper.make_model(
        helper.make_graph(nodes, "lmjax", inputs, outputs, constants),
        opset_imports=opsets,
        ir_version=ir_version,
        producer_name="lmjax",
    )


def _trace(program: Program, flat_weights: Params) -> tuple[Any, list[str]]:
    """Returns a jaxpr that takes the weights and then the inputs, in their order, and the names of its outputs."""
    output_names: list[str] = []

    def run(weights: list[Array], inputs: list[Array]) -> list[Array]:
        params = unflatten_dict(dict(zip(flat_weights, weights, strict=True)), sep="/")
        outputs = program.function(params, dict(zip(program.inputs, inputs, strict=True)))
        output_names.extend(outputs)
        return list(outputs.values())

    scope = jax.export.SymbolicScope()
    weight_types = [jax.ShapeDtypeStruct(array.shape, np.float32) for array in flat_weights.values()]
    input_types = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(",".join(map(str, axes)), scope=scope), stored_dtype(dtype))
        for dtype, axes, _ in program.inputs.values()
    ]
    try:
        with keep_operators_whole():
            return jax.make_jaxpr(run)(weight_types, input_types), output_names
    except jax.errors.InconclusiveDimensionOperation as error:
        raise NotImplementedError("a step that needs a fixed batch size or length") from error


def _convert_jaxpr(graph: Graph, closed_jaxpr: Any, arguments: Sequence[Value]) -> list[Value]:
    """Adds the nodes of a jaxpr to the graph, and returns its outputs."""
    jaxpr = closed_jaxpr.jaxpr
    values: dict[Any, Value] = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, constant in zip(jaxpr.constvars, closed_jaxpr.consts, strict=True):
        values[variable] = _constant(constant, variable.aval)

    def read(variable: Any) -> Value:
        if isinstance(variable, Literal):
            return _constant(variable.val, variable.aval)
        return values[variable]

    for equation in jaxpr.eqns:
        results = _convert_equation(graph, equation, [read(variable) for variable in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _constant(value: Any, aval: Any) -> np.ndarray:
    return np.asarray(value).astype(stored_dtype(aval.dtype))


def _convert_equation(graph: Graph, equation: Any, inputs: list[Value]) -> Sequence[Value]:
    name = equation.primitive.name
    if equation.primitive is OPERATOR:
        shapes = [variable.aval.shape for variable in equation.invars]
        args, kwargs = equation.params["arguments"](*map(Operand, inputs, shapes))
        return [LAYER_RULES[equation.params["function"]](graph, *args, **kwargs)]
    if name in _CALL_PRIMITIVES:
        return _convert_jaxpr(graph, equation.params[_CALL_PRIMITIVES[name]], inputs)
    if name == "scan":
        return _convert_scan(graph, equation, inputs)
    if name not in RULES:
        raise NotImplementedError(f"JAX's primitive {name}")
    result = RULES[name](graph, equation, *inputs)
    return result if isinstance(result, list) else [result]


def _convert_scan(graph: Graph, equation: Any, inputs: list[Value]) -> list[str]:
    """Converts a loop such as an LSTM's. Its inputs are the constants, the initial carry, and then the sequences."""
    step = equation.params["jaxpr"]
    num_sequences = _count_sequences(equation.invars, step.in_avals)
    num_stacked = _count_sequences(equation.outvars, step.out_avals)
    num_carried = len(equation.outvars) - num_stacked
    num_constants = len(inputs) - num_sequences - num_carried

    with graph.subgraph() as nodes:
        step_inputs = [_declare_like(graph.new_name("step_input"), aval) for aval in step.in_avals[num_constants:]]
        step_outputs = [_declare_like(graph.new_name("step_output"), aval) for aval in step.out_avals]
        results = _convert_jaxpr(graph, step, [*inputs[:num_constants], *(value.name for value in step_inputs)])
        for output, result in zip(step_outputs, results, strict=True):
            nodes.append(helper.make_node("Identity", [graph.name_of(result)], [output.name]))
    nodes, _ = needed_nodes(nodes, [output.name for output in step_outputs])
    body = helper.make_graph(nodes, graph.new_name("step"), step_inputs, step_outputs)
    if equation.params["reverse"] or not num_sequences:
        raise NotImplementedError("a scan that runs backwards or over no array")
    return graph.op_with_outputs(
        "Scan", inputs[num_constants:], len(step_outputs), body=body, num_scan_inputs=num_sequences
    )


def _count_sequences(variables: Sequence[Any], step_types: Sequence[Any]) -> int:
    """Counts a scan's inputs or outputs that have a time axis, and so one axis more than a step sees."""
    return sum(variable.aval.ndim > aval.ndim for variable, aval in zip(variables, step_types, strict=True))


def _declare(name: str, dtype: Any, shape: Sequence[Size]) -> onnx.ValueInfoProto:
    sizes = [size if isinstance(size, int) else str(size) for size in shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), sizes)


def _declare_like(name: str, aval: Any) -> onnx.ValueInfoProto:
    return _declare(name, stored_dtype(aval.dtype), aval.shape)
