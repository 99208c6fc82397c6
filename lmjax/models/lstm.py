"""A bidirectional LSTM over packed rows."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int

from lmjax.arrays import AnyArray, Array, Role
from lmjax.models.layers import Dense, declare
from lmjax.models.products import product


def _scan(
    inputs: Float[Array, "token way row gates"],
    kernel: Float[Array, "way hidden gates"],
    joined: Bool[Array, "token way row 1"],
) -> Float[Array, "token way row hidden"]:
    """The gates are input, forget, candidate and output. A token that is not `joined` starts from a zero state."""

    def step(state: tuple[Array, Array], token: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        hidden, cell = (jnp.where(token[1], part, 0) for part in state)
        write, forget, candidate, read = jnp.split(token[0] + product(hidden, kernel, jnp.float32), 4, axis=-1)
        cell = jax.nn.sigmoid(forget + 1) * cell + jax.nn.sigmoid(write) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(read) * jnp.tanh(cell)
        return (hidden, cell), hidden

    zeros = jnp.zeros((*inputs.shape[1:3], kernel.shape[1]))
    return jax.lax.scan(step, (zeros, zeros), (inputs, joined))[1]


_recur = jax.custom_vjp(_scan)


def _forward(inputs: Array, kernel: Array, joined: Array) -> tuple[Array, tuple]:
    states, pull_back = jax.vjp(lambda x: _scan(x, kernel, joined), inputs)
    return states, (pull_back, states, joined)


def _backward(saved: tuple[Any, Array, Array], gradient: Array) -> tuple[Array, Array, None]:
    """The kernel's gradient is one large product after the scan, where JAX's own rule adds to it at every token."""
    pull_back, states, joined = saved
    (gates,) = pull_back(gradient)
    before = jnp.where(joined, jnp.roll(states, 1, axis=0), 0)
    return gates, jnp.einsum("twrh,twrg->whg", before, gates, precision="highest"), None


_recur.defvjp(_forward, _backward)


class BiLSTM(nn.Module):
    """The forward state and then the backward one. Neither crosses from one run of equal `runs` to the next."""

    hidden: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, x: Float[Array, "row token _"], runs: Int[AnyArray, "row token"]
    ) -> Float[Array, "row token 2*hidden"]:
        size, x, runs = self.hidden, x.swapaxes(0, 1), jnp.asarray(runs).T
        onward, back = (Dense(4 * size, self.dtype, std=x.shape[-1] ** -0.5, name=way)(x) for way in ("onward", "back"))
        kernel = declare(self, "kernel", nn.initializers.normal(0.5 * size**-0.5), (2, size, 4 * size), Role.TABLE)
        runs = jnp.stack([runs, runs[::-1]], axis=1)
        joined = jnp.pad(runs[1:] == runs[:-1], ((1, 0), (0, 0), (0, 0)))
        states = _recur(jnp.stack([onward, back[::-1]], axis=1), jnp.asarray(kernel), joined[..., None])
        return jnp.concatenate([states[:, 0], states[::-1, 1]], axis=-1).swapaxes(0, 1)
