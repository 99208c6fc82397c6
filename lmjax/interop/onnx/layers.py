"""The ONNX operators for the functions that `lmjax.nn.operators` marks: dense layers, norms, GELU and attention.

A rule takes the graph and then the function's own arguments, with an `Operand` for each array.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from lmjax.interop.onnx.graph import RUNTIME_DOMAIN, Graph, Size, Value
from lmjax.interop.onnx.quantization import is_quantized_matrix, multiply_quantized
from lmjax.nn import layers
from lmjax.nn.dot_product_attention import MASKED_LOGIT, dot_product_attention


class Operand(NamedTuple):
    """An array among a marked function's arguments."""

    value: Value
    shape: tuple[Size, ...]


def _linear(graph: Graph, x: Operand, kernel: Operand, bias: Operand | None, *unused: Any) -> str:
    if is_quantized_matrix(graph, kernel.value):
        tokens = graph.reshape(x.value, [prod(x.shape[:-1]), x.shape[-1]])
        product = multiply_quantized(graph, tokens, kernel.value)
        product = graph.reshape(product, [*x.shape[:-1], kernel.shape[1]])
    else:
        product = graph.op("MatMul", x.value, kernel.value)
    if bias is None:
        return product
    return graph.op("Add", product, bias.value)


def _norm(graph: Graph, x: Operand, scale: Operand, bias: Operand | None, epsilon: float, rms: bool) -> str:
    offsets = [bias.value] if bias else []
    if not rms:
        return graph.op("LayerNormalization", x.value, scale.value, *offsets, axis=-1, epsilon=float(epsilon))
    # ONNX Runtime fuses this sequence into one operator.
    mean_square = graph.op("ReduceMean", graph.op("Pow", x.value, np.float32(2)), graph.sizes([-1]))
    root = graph.op("Sqrt", graph.op("Add", mean_square, np.float32(epsilon)))
    output = graph.op("Mul", graph.op("Div", x.value, root), scale.value)
    if bias is None:
        return output
    return graph.op("Add", output, bias.value)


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
    output = graph.op("MultiHeadAttention", *merged, None, None, logit_bias, domain=RUNTIME_DOMAIN, num_heads=num_heads)
    return graph.reshape(output, query.shape)


LAYER_RULES: dict[Callable[..., Any], Callable[..., str]] = {
    layers.linear: _linear,
    layers.normalize: _norm,
    layers.gelu: lambda graph, x: graph.op("Gelu", x.value),
    layers.gelu_tanh: lambda graph, x: graph.op("Gelu", x.value, approximate="tanh"),
    dot_product_attention: _attention,
}
"""The rule for each marked function."""
