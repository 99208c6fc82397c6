"""A transformer's feed-forward layer."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Float

from lmjax.common.arrays import Array
from lmjax.nn.layers import Dense


class MLP(nn.Module):
    """Computes `down(activation(up(x)))`. With a `gate`, it is a gated linear unit such as GeGLU (Shazeer 2020)."""

    up: Dense
    down: Dense
    activation: Callable[[Array], Array]
    gate: Dense | None = None

    def __call__(self, x: Float[Array, "row token width"]) -> Float[Array, "row token width"]:
        hidden = self.activation(self.up(x).astype(jnp.float32))
        if self.gate is not None:
            hidden *= self.gate(x)
        return self.down(hidden)
