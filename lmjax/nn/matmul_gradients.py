"""A backward pass for matrix multiplication that is faster than JAX's own.

JAX's rule multiplies by the fp32 gradient, which leaves two thirds of bf16 training's matmuls in fp32. It also asks for
transposed operands, for which XLA has no fast CPU kernel. This rule rounds the gradient, and transposes explicitly.
"""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Float

from lmjax.common.arrays import Array

_TRANSPOSE_BLOCK = 16  # rows or columns
_ROWS_PER_CHUNK = 1024
_LARGE_WEIGHT_ELEMENTS = 3 << 20


def dot(
    lhs: Array,
    rhs: Array,
    transpose_rhs: bool = False,
    bias: Array | None = None,
    output_dtype: DTypeLike = jnp.float32,
) -> Array:
    """Returns `lhs @ rhs + bias` by one `dot_general`, without casting the operands."""
    precision = None
    if lhs.dtype == jnp.float32:
        precision = "highest"  # Accelerators round fp32 operands otherwise.
    rhs_axis = rhs.ndim - 1 if transpose_rhs else rhs.ndim - 2
    batch_axes = tuple(range(lhs.ndim - 2))
    dimensions = (((lhs.ndim - 1,), (rhs_axis,)), (batch_axes, batch_axes))
    output = jax.lax.dot_general(lhs, rhs, dimensions, precision, preferred_element_type=output_dtype)
    if bias is None:
        return output
    return output + bias


def gains_from_custom_vjp(lhs: Array, rhs: Array, dtype: DTypeLike, platform: str) -> bool:
    """Tells whether `matmul_with_custom_vjp` is faster. In fp32 it is only for a large weight matrix on a CPU."""
    if jnp.dtype(dtype) != jnp.float32:
        return True
    return platform == "cpu" and lhs.ndim == 2 and rhs.size > _LARGE_WEIGHT_ELEMENTS


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def matmul_with_custom_vjp(
    dtype: DTypeLike, transpose_rhs: bool, platform: str, lhs: Array, rhs: Array, bias: Array | None
) -> Array:
    """Returns `lhs @ rhs + bias` in fp32. The matmuls of both passes take their operands in `dtype`."""
    output, _ = _forward(dtype, transpose_rhs, platform, lhs, rhs, bias)
    return output


def _forward(
    dtype: DTypeLike, transpose_rhs: bool, platform: str, lhs: Array, rhs: Array, bias: Array | None
) -> tuple[Array, tuple]:
    lhs = lhs.astype(dtype)
    rhs = rhs.astype(dtype)
    return dot(lhs, rhs, transpose_rhs, bias), (lhs, rhs, bias)


def _backward(
    dtype: DTypeLike, transpose_rhs: bool, platform: str, residuals: tuple, gradient: Array
) -> tuple[Array, Array, Array | None]:
    lhs, rhs, bias = residuals
    rounded_gradient = gradient.astype(dtype)
    lhs_gradient = dot(rounded_gradient, rhs, not transpose_rhs)

    if platform == "cpu" and lhs.ndim == 2:
        rhs_gradient, bias_gradient = _cpu_dense_gradients(lhs, gradient, rounded_gradient, has_bias=bias is not None)
        if transpose_rhs:
            # Without the barrier XLA moves the transposition into the matmul, in a form that its CPU runtime refuses.
            rhs_gradient = jax.lax.optimization_barrier(rhs_gradient).T
        return lhs_gradient, rhs_gradient, bias_gradient

    bias_gradient = None
    if bias is not None:
        bias_gradient = gradient.reshape(-1, len(bias)).sum(0)
    if transpose_rhs:
        rhs_gradient = dot(transpose(rounded_gradient, platform), lhs)
    else:
        rhs_gradient = dot(transpose(lhs, platform), rounded_gradient)
    return lhs_gradient, rhs_gradient, bias_gradient


matmul_with_custom_vjp.defvjp(_forward, _backward)


def _cpu_dense_gradients(
    x: Float[Array, "row m"], gradient: Float[Array, "row n"], rounded_gradient: Float[Array, "row n"], has_bias: bool
) -> tuple[Float[Array, "m n"], Float[Array, " n"] | None]:
    """Returns the gradients of `kernel` and `bias` in `x @ kernel + bias`, given the gradient of the result."""
    if not has_bias:
        return _cpu_transposed_dot(x, rounded_gradient), None
    if x.shape[1] < gradient.shape[1]:
        # A column of ones gives the bias's gradient too, so the wide result's gradient is never written in fp32.
        x_with_ones = jnp.pad(x, ((0, 0), (0, 1)), constant_values=1)
        stacked = _cpu_transposed_dot(x_with_ones, rounded_gradient)
        return stacked[:-1], stacked[-1]
    # A matmul with ones is several times faster than a sum.
    return _cpu_transposed_dot(x, rounded_gradient), jnp.ones(len(gradient)) @ gradient


def kernel_gradient(
    x: Float[Array, "*batch m"], gradient: Float[Array, "*batch n"], dtype: DTypeLike, platform: str
) -> Float[Array, "m n"]:
    """Returns the gradient of `kernel` in `x @ kernel`, given the gradient of the result."""
    x = x.reshape(-1, x.shape[-1]).astype(dtype)
    gradient = gradient.reshape(-1, gradient.shape[-1]).astype(dtype)
    is_large = x.shape[1] * gradient.shape[1] > _LARGE_WEIGHT_ELEMENTS
    if platform == "cpu" and (is_large or jnp.dtype(dtype) != jnp.float32):
        return _cpu_transposed_dot(x, gradient)
    return dot(x.T, gradient)


def _cpu_transposed_dot(x: Float[Array, "row m"], y: Float[Array, "row n"]) -> Float[Array, "m n"]:
    """Returns `x.T @ y` by chunks of rows, since XLA's CPU kernel is a quarter slower on thousands of rows at once."""
    has_whole_chunks = len(x) > _ROWS_PER_CHUNK and len(x) % _ROWS_PER_CHUNK == 0
    if not has_whole_chunks or x.shape[1] * y.shape[1] > _LARGE_WEIGHT_ELEMENTS:
        return dot(transpose(x, "cpu"), y)
    x_chunks = transpose(x.reshape(-1, _ROWS_PER_CHUNK, x.shape[1]), "cpu")
    y_chunks = y.reshape(-1, _ROWS_PER_CHUNK, y.shape[1])
    return reduce(jnp.add, dot(x_chunks, y_chunks))


def transpose(x: Float[Array, "*batch m n"], platform: str) -> Float[Array, "*batch n m"]:
    """Swaps the last two axes. On a CPU it does so in blocks, which XLA cannot fold into the matmul that follows."""
    if platform != "cpu":
        return x.mT
    *batch, rows, columns = x.shape
    # A wide array moves several times faster in blocks of columns than in blocks of rows.
    if columns > _TRANSPOSE_BLOCK and columns % _TRANSPOSE_BLOCK == 0:
        blocks = x.reshape(*batch, rows, -1, _TRANSPOSE_BLOCK).swapaxes(-3, -2)
        return _transpose_in_fp32(blocks).reshape(*batch, columns, rows)
    if rows % _TRANSPOSE_BLOCK == 0:
        blocks = x.reshape(*batch, -1, _TRANSPOSE_BLOCK, columns)
        return _transpose_in_fp32(blocks).swapaxes(-3, -2).reshape(*batch, columns, rows)
    return x.mT


def _transpose_in_fp32(x: Array) -> Array:
    return x.astype(jnp.float32).mT.astype(x.dtype)
