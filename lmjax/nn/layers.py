"""Dense and normalisation layers. Unlike Flax's own, they record each parameter's `Role` for the optimizer.

A `MATRIX` is a hidden layer's kernel, and a `TABLE` an embedding table or a head's kernel. Both have weight decay. An
`OFFSET` is a bias or a norm's scale, and has none.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer, constant, normal, ones, zeros
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from lmjax.common.arrays import AnyArray, Array, Role
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.matmul import activation_dtype, matmul
from lmjax.nn.module import Module
from lmjax.nn.operators import operator


@operator
def gelu(x: Array) -> Array:
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


@operator
def gelu_tanh(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=True)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}

ROLES_COLLECTION = "intermediates"
"""The Flax collection in which `init` records each parameter's role. Flax leaves this one out unless asked for it."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class DeclaredRole:
    """A parameter's role, wrapped so that it can pass through `jax.jit`."""

    role: Role


def declare_param(module: nn.Module, name: str, init: Initializer, shape: tuple[int, ...], role: Role) -> Array:
    """Calls `module.param`, and records the parameter's role, which decides its weight decay and its optimizer."""
    if module.is_initializing() and module.is_mutable_collection(ROLES_COLLECTION):
        module.put_variable(ROLES_COLLECTION, name, DeclaredRole(role))
    return module.param(name, init, shape)


def take_columns(
    x: Float[AnyArray, "row token ..."], columns: Int[AnyArray, "row chosen"]
) -> Float[Array, "row chosen ..."]:
    """Gathers tokens by their columns, which are their indices in the row: `x[row, columns[row]]` for each row."""
    return jax.vmap(lambda row, row_columns: row[row_columns])(x, columns)


class Dense(Module):
    """A linear layer with fp32 parameters, which multiplies in `dtype`."""

    features: int
    dtype: DTypeLike = jnp.float32
    use_bias: bool = True
    init_std: float = 0.02
    role: Role = Role.TABLE
    initial_bias: float = 0.0

    def __call__(self, x: Array) -> Array:
        kernel, bias = self.kernel_and_bias(x.shape[-1])
        return self.project(x, kernel, bias)

    @nn.compact
    def kernel_and_bias(self, input_features: int) -> tuple[Array, Array | None]:
        """Returns the layer's parameters for inputs of that size."""
        kernel = declare_param(self, "kernel", normal(self.init_std), (input_features, self.features), self.role)
        if not self.use_bias:
            return kernel, None
        bias = declare_param(self, "bias", constant(self.initial_bias), (self.features,), Role.OFFSET)
        return kernel, bias

    @nn.nowrap
    def project(self, x: Array, kernel: Array, bias: Array | None) -> Array:
        """Returns `x @ kernel + bias`. With `Role.MATRIX` the output may be bf16, and otherwise it is fp32."""
        output_dtype: DTypeLike = jnp.float32
        if self.role is Role.MATRIX:
            output_dtype = activation_dtype(self.dtype, self.execution)
        return linear(x, kernel, bias, self.dtype, output_dtype, self.execution)


@operator
def linear(
    x: Array, kernel: Array, bias: Array | None, dtype: DTypeLike, output_dtype: DTypeLike, execution: ExecutionConfig
) -> Array:
    """Returns `x @ kernel + bias`, for an `x` with any number of leading axes."""
    vectors = x.reshape(-1, x.shape[-1])
    output = matmul(vectors, kernel, dtype, execution, bias=bias, output_dtype=output_dtype)
    return output.reshape(*x.shape[:-1], kernel.shape[1])


def joint_projection(layers: Sequence[Dense], x: Array) -> Array:
    """Applies layers that differ only in their parameters in one matmul, and returns their outputs concatenated."""
    parameters = [layer.kernel_and_bias(x.shape[-1]) for layer in layers]
    kernels, biases = zip(*parameters, strict=True)
    first = layers[0]
    kernel = jnp.concatenate([kernel.astype(first.dtype) for kernel in kernels], axis=1)
    if not first.use_bias:
        return first.project(x, kernel, None)
    # Without the barrier XLA sums each layer's bias gradient in a kernel of its own.
    bias = jax.lax.optimization_barrier(jnp.concatenate(biases))
    return first.project(x, kernel, bias)


class Norm(nn.Module):
    """Layer norm or, with `rms`, RMS norm. It computes in fp32, and returns the type of its input."""

    epsilon: float
    use_bias: bool = True
    rms: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = declare_param(self, "scale", ones, x.shape[-1:], Role.OFFSET)
        bias = None
        if self.use_bias:
            bias = declare_param(self, "bias", zeros, x.shape[-1:], Role.OFFSET)
        return normalize(x, scale, bias, self.epsilon, self.rms)


@operator
def normalize(x: Array, scale: Array, bias: Array | None, epsilon: float, rms: bool) -> Array:
    """Computes what `Norm` does, given its parameters."""
    if x.dtype == jnp.bfloat16:
        output = _normalize_bf16(x, epsilon, rms)
    else:
        output = _normalize(x, epsilon, rms)
    output *= scale
    if bias is not None:
        output += bias
    return output.astype(x.dtype)


def _normalize(x: Array, epsilon: float, rms: bool) -> Array:
    if not rms:
        x = x - x.mean(-1, keepdims=True)
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + epsilon)


def _normalize_bf16(x: Array, epsilon: float, rms: bool) -> Array:
    """Computes the mean and the variance in one pass. For bf16 inputs, fp32 is precise enough for that formula."""
    x = x.astype(jnp.float32)
    mean = 0.0 if rms else x.mean(-1, keepdims=True)
    variance = jnp.maximum(jnp.square(x).mean(-1, keepdims=True) - jnp.square(mean), 0)
    # Without the barrier XLA computes the mean and the factor again for the gradient, and writes an fp32 array of x.
    mean, factor = jax.lax.optimization_barrier((mean, jax.lax.rsqrt(variance + epsilon)))
    return (x - mean) * factor
