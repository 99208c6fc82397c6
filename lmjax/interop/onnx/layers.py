"""The ONNX operators for the functions that `lmjax.nn.operators` marks: dense layers, norms, GELU and attention.

A rule takes the graph and then the function's own arguments, with an `Operand` for each array.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from lmjax.interop.onnx.graph import Graph, Size, Value
from lmjax.interop.onnx.quantization import is_quantized_matrix, multiply_quantized
from lmjax.nn import layers
from lmjax.nn.dot_product_attention import MASKED_LOGIT, dot_product_attention


class Operand(NamedTuple):
    """An array among a marked function's arguments."""

    value: Value
    shape: tuple[Size, ...]


def _as_vectors(graph: Graph, x: Operand) -> str:
    """Returns `x` as `[token, width]`.

    With two axes, ONNX Runtime does not fuse a bias with a GELU, or a residual sum with a norm. On a CPU, those fused
    operators are the slower ones.
    """
    return graph.reshape(x.value, [-1, x.shape[-1]])


def _linear(graph: Graph, x: Operand, kernel: Operand, bias: Operand | None, *unused: Any) -> str:
    vectors = _as_vectors(graph, x)
    if is_quantized_matrix(kernel.value, graph):
        output = multiply_quantized(graph, vectors, prod(x.shape[:-1]), kernel.value)
    else:
        output = graph.op("MatMul", vectors, kernel.value)
    if bias is not None:
        output = graph.op("Add", output, bias.value)
    return graph.reshape(output, [*x.shape[:-1], kernel.shape[1]])


def _norm(graph: Graph, x: Operand, scale: Operand, bias: Operand | None, epsilon: float, rms: bool) -> str:
    vectors = _as_vectors(graph, x)
    if not rms:
        offsets = [bias.value] if bias else []
        output = graph.op("LayerNormalization", vectors, scale.value, *offsets, axis=-1, epsilon=float(epsilon))
        return graph.reshape(output, x.shape)
    mean_square = graph.op("ReduceMean", graph.op("Pow", vectors, np.float32(2)), graph.sizes([-1]))
    root = graph.op("Sqrt", graph.op("Add", mean_square, np.float32(epsilon)))
    output = graph.op("Mul", graph.op("Div", vectors, root), scale.value)
    if bias is not None:
        output = graph.op("Add", output, bias.value)
    return graph.reshape(output, x.shape)


def _attention(
    graph: Graph,
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand,
    *unused: Any,
    bias: Operand | None = None,
    **dropout: Any,
) -> str:
    _, _, num_heads, head_dim = query.shape
    mask_bias = graph.op("Where", mask.value, np.float32(0), np.float32(MASKED_LOGIT))
    logit_bias = graph.op("Unsqueeze", mask_bias, graph.sizes([1]))
    if bias is not None:
        logit_bias = graph.op("Add", logit_bias, bias.value)

    if graph.portable:
        queries = graph.transpose(query.value, [0, 2, 1, 3])
        logits = graph.op("MatMul", queries, graph.transpose(key.value, [0, 2, 3, 1]))
        logits = graph.op("Mul", logits, np.float32(head_dim**-0.5))
        weights = graph.op("Softmax", graph.op("Add", logits, logit_bias), axis=-1)
        heads = graph.op("MatMul", weights, graph.transpose(value.value, [0, 2, 1, 3]))
        return graph.op("Transpose", heads, perm=[0, 2, 1, 3])

    merged = [graph.reshape(x.value, [*x.shape[:2], num_heads * head_dim]) for x in (query, key, value)]
    output = graph.op("Attention", *merged, logit_bias, q_num_heads=num_heads, kv_num_heads=num_heads)
    return graph.reshape(output, query.shape)


LAYER_RULES: dict[Callable[..., Any], Callable[..., str]] = {
    layers.linear: _linear,
    layers.normalize: _norm,
    layers.gelu: lambda graph, x: graph.op("Gelu", x.value),
    layers.gelu_tanh: lambda graph, x: graph.op("Gelu", x.value, approximate="tanh"),
    dot_product_attention: _attention,
}
"""The rule for each marked function."""
