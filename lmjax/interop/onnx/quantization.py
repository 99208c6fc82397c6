"""The encoder's matrices and token embeddings as 8-bit integers, and the nodes that compute with them.

A matrix has one scale for each of its outputs. Its input is quantised as the model runs, with one scale for each token.
So no data is needed for calibration, and the other texts of a batch have no effect on a text's scales.
"""

from typing import TypeGuard

import numpy as np
from jaxtyping import Float, Int8

from lmjax.interop.onnx.graph import RUNTIME_DOMAIN, Graph, Size, Value, Weight

_INT8_MAX = 127
_ZERO_POINT = np.uint8(128)
_SMALLEST_SCALE = np.float32(1e-20)  # A vector of zeros must not be divided by 0.


def is_quantized_matrix(kernel: Value, graph: Graph) -> TypeGuard[Weight]:
    """Tells whether a dense layer is quantised. Layers after the encoder take little time, and stay float32."""
    return graph.int8 and isinstance(kernel, Weight) and kernel.name.startswith("encoder/")


def is_quantized_table(table: Value, graph: Graph) -> TypeGuard[Weight]:
    """Tells whether an embedding table is quantised. Only the token embeddings are large enough to be worth it."""
    return graph.int8 and isinstance(table, Weight) and table.name.endswith("/tokens")


def quantize_matrix(kernel: Float[np.ndarray, "input output"]) -> tuple[Int8[np.ndarray, "input output"], np.ndarray]:
    """Returns the integers, and each output's scale.

    An x86 CPU without VNNI multiplies two neighbouring inputs, of up to 255, by their weights, and adds the two
    products in 16 bits. The scale keeps the sum of two such weights within 128, so that this never overflows.
    """
    pair_sums = kernel[0:-1:2] + kernel[1::2]
    largest = np.maximum(abs(kernel).max(0), abs(pair_sums).max(0, initial=0))
    scales = np.maximum(largest / _INT8_MAX, _SMALLEST_SCALE)
    return np.rint(kernel / scales).astype(np.int8), scales


def multiply_quantized(graph: Graph, x: Value, num_tokens: Size, kernel: Weight) -> str:
    """Returns `x @ kernel` for an `x` of `[token, input]`, by a product of integers."""
    integers, scales = quantize_matrix(kernel.array)
    weights = Weight(f"{kernel.name}/int8", integers)
    weight_scales = Weight(f"{kernel.name}/scales", scales)

    # A token of zeros is divided by a scale of 0. Whatever integers that gives, its product is multiplied by 0 again.
    largest = graph.op("ReduceMax", graph.op("Abs", x), graph.sizes([1]))
    token_scales = graph.op("Div", largest, np.float32(_INT8_MAX))
    zero_points = graph.op("Expand", _ZERO_POINT, graph.sizes([num_tokens]))
    tokens = graph.op("QuantizeLinear", x, graph.reshape(token_scales, [-1]), zero_points, axis=0)

    if graph.portable:
        product = graph.cast(graph.op("MatMulInteger", tokens, weights, _ZERO_POINT), np.float32)
        return graph.op("Mul", graph.op("Mul", product, weight_scales), token_scales)
    inputs = (tokens, weights, token_scales, weight_scales, _ZERO_POINT)
    return graph.op("MatMulIntegerToFloat", *inputs, domain=RUNTIME_DOMAIN)


def look_up_quantized(graph: Graph, table: Weight, rows: Value) -> str:
    """Returns `table[rows]`, from integers with one scale for each row."""
    scales = np.maximum(abs(table.array).max(1, keepdims=True) / _INT8_MAX, _SMALLEST_SCALE)
    integers = np.rint(table.array / scales).astype(np.int8)
    vectors = graph.op("Gather", Weight(f"{table.name}/int8", integers), rows)
    row_scales = graph.op("Gather", Weight(f"{table.name}/scales", scales), rows)
    return graph.op("Mul", graph.cast(vectors, np.float32), row_scales)
