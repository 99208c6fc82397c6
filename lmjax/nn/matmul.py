"""The one matrix multiplication that all layers use. Its operands are fp32 or bf16, and it accumulates in fp32."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Float

from lmjax.common.arrays import AnyArray, Array
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.nn.matmul_gradients import dot, gains_from_custom_vjp, matmul_with_custom_vjp


def matmul(
    lhs: Float[AnyArray, "*batch m k"],
    rhs: Float[AnyArray, "*batch _ _"],
    dtype: DTypeLike,
    execution: ExecutionConfig = DEFAULT_EXECUTION,
    *,
    transpose_rhs: bool = False,
    bias: Float[Array, " n"] | None = None,
    output_dtype: DTypeLike = jnp.float32,
) -> Float[Array, "*batch m n"]:
    """Returns `lhs @ rhs + bias`, with both operands cast to `dtype`. With `transpose_rhs`, `rhs` is `[n, k]`."""
    if jnp.dtype(output_dtype) != jnp.float32:
        output = dot(jnp.asarray(lhs, dtype), jnp.asarray(rhs, dtype), transpose_rhs, output_dtype=output_dtype)
        if bias is None:
            return output
        return _add_bias(output, bias)

    lhs = jnp.asarray(lhs, jnp.float32)
    rhs = jnp.asarray(rhs, jnp.float32)
    if execution.allows_custom_vjp and gains_from_custom_vjp(lhs, rhs, dtype, execution.platform):
        return matmul_with_custom_vjp(dtype, transpose_rhs, execution.platform, lhs, rhs, bias)
    return dot(lhs.astype(dtype), rhs.astype(dtype), transpose_rhs, bias)


def activation_dtype(dtype: DTypeLike, execution: ExecutionConfig) -> DTypeLike:
    """Returns the type in which a transformer's activations pass between kernels, given that of its matmuls.

    An accelerator spends much of a step moving them, so there they are bf16 if the matmuls are. A CPU gains nothing.
    """
    if jnp.dtype(dtype) == jnp.bfloat16 and execution.platform != "cpu":
        return jnp.bfloat16
    return jnp.float32


@jax.custom_jvp
def _add_bias(x: Array, bias: Array) -> Array:
    """Adds in the type of `x`, so that cuBLAS does it as it writes the matmul's result."""
    return x + bias.astype(x.dtype)


@_add_bias.defjvp
def _add_bias_jvp(arguments: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Adds the tangents in fp32, so that the bias's gradient is summed over the tokens in fp32."""
    x_tangent, bias_tangent = tangents
    return _add_bias(*arguments), (x_tangent + bias_tangent).astype(x_tangent.dtype)
