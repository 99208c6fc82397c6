"""Dense and norm layers whose parameters declare their role."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer, constant, ones, zeros
from jax.typing import DTypeLike

from lmjax.arrays import Array, Role
from lmjax.models.products import product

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


def declare(module: nn.Module, name: str, init: Initializer, shape: tuple[int, ...], role: Role) -> Array:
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

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = declare(self, "kernel", nn.initializers.normal(self.std), (x.shape[-1], self.features), self.role)
        bias = declare(self, "bias", constant(self.first_bias), (self.features,), Role.OFFSET) if self.bias else None
        y = product(x.reshape(-1, x.shape[-1]), kernel, self.dtype, bias=bias, narrow=self.role is Role.MATRIX)
        return y.reshape(*x.shape[:-1], self.features)


class Norm(nn.Module):
    epsilon: float
    bias: bool = True
    rms: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        centred = x if self.rms else x - x.mean(-1, keepdims=True)
        y = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + self.epsilon)
        y *= declare(self, "scale", ones, x.shape[-1:], Role.OFFSET)
        return y + declare(self, "bias", zeros, x.shape[-1:], Role.OFFSET) if self.bias else y
