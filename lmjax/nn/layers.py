"""Dense and norm layers whose parameters declare their role."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer, constant, ones, zeros
from jax.typing import DTypeLike

from lmjax.common.arrays import Array, Role
from lmjax.nn.matmul import matmul

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Declared:
    role: Role


def declare_param(module: nn.Module, name: str, init: Initializer, shape: tuple[int, ...], role: Role) -> Array:
    """A parameter of the module, with its role noted for the optimizer."""
    if module.is_initializing():
        module.put_variable("roles", name, _Declared(role))
    return module.param(name, init, shape)


class Dense(nn.Module):
    features: int
    dtype: DTypeLike = jnp.float32
    bias: bool = True
    std: float = 0.02
    role: Role = Role.TABLE
    first_bias: float = 0.0

    def __call__(self, x: Array) -> Array:
        return self.project(x, *self.weights(x.shape[-1]))

    @nn.compact
    def weights(self, inputs: int) -> tuple[Array, Array | None]:
        """Gives the kernel for vectors of that size, and the bias if there is one."""
        kernel = declare_param(self, "kernel", nn.initializers.normal(self.std), (inputs, self.features), self.role)
        if not self.bias:
            return kernel, None
        return kernel, declare_param(self, "bias", constant(self.first_bias), (self.features,), Role.OFFSET)

    @nn.nowrap
    def project(self, x: Array, kernel: Array, bias: Array | None) -> Array:
        y = matmul(x.reshape(-1, x.shape[-1]), kernel, self.dtype, bias=bias, narrow=self.role is Role.MATRIX)
        return y.reshape(*x.shape[:-1], kernel.shape[1])


def joint_projection(layers: Sequence[Dense], x: Array) -> Array:
    """Applies layers of the same `dtype`, `bias` and `role` in one product, and gives their outputs side by side."""
    kernels, biases = zip(*(layer.weights(x.shape[-1]) for layer in layers), strict=True)
    first = layers[0]
    kernel = jnp.concatenate([kernel.astype(first.dtype) for kernel in kernels], axis=1)
    if not first.bias:
        return first.project(x, kernel, None)
    # Without the barrier XLA sums each layer's bias gradient in a kernel of its own.
    return first.project(x, kernel, jax.lax.optimization_barrier(jnp.concatenate(biases)))


class Norm(nn.Module):
    """Layer norm, or RMS norm. It computes in fp32, and gives the type that it was given."""

    epsilon: float
    bias: bool = True
    rms: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        y = self.normalized(x) * declare_param(self, "scale", ones, x.shape[-1:], Role.OFFSET)
        if self.bias:
            y += declare_param(self, "bias", zeros, x.shape[-1:], Role.OFFSET)
        return y.astype(x.dtype)

    @nn.nowrap
    def normalized(self, x: Array) -> Array:
        if x.dtype == jnp.bfloat16:
            return _normalized_bf16(x, self.epsilon, self.rms)
        centred = x if self.rms else x - x.mean(-1, keepdims=True)
        return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + self.epsilon)


def _normalized_bf16(x: Array, epsilon: float, rms: bool) -> Array:
    """Takes the mean and the variance in one pass, for which fp32 has digits to spare over bf16."""
    x = x.astype(jnp.float32)
    mean = 0.0 if rms else x.mean(-1, keepdims=True)
    variance = jnp.maximum(jnp.square(x).mean(-1, keepdims=True) - jnp.square(mean), 0)
    # Without the barrier XLA computes the mean and the factor again for the gradient, and writes an fp32 array of x.
    mean, factor = jax.lax.optimization_barrier((mean, jax.lax.rsqrt(variance + epsilon)))
    return (x - mean) * factor
