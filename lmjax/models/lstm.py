"""A bidirectional LSTM over packed rows."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from lmjax.arrays import AnyArray, Array, Role
from lmjax.models.layers import Dense, declare
from lmjax.models.products import product


def _gates(x: Float[Array, "*batch gates"]) -> list[Array]:
    """Input, forget, candidate and output."""
    return jnp.split(x, 4, axis=-1)


@jax.custom_vjp
def _recur(
    inputs: Float[Array, "token row gates"], kernel: Float[Array, "hidden gates"], joined: Float[Array, "token row 1"]
) -> Float[Array, "token row hidden"]:
    """A token whose `joined` is 0 starts from a zero state."""
    return _forward(inputs, kernel, joined)[0]


def _forward(inputs: Array, kernel: Array, joined: Array) -> tuple[Array, tuple]:
    size = len(kernel)
    # A sigmoid is a scaled tanh, so one pass gives all four gates. Forgetting has a bias of 1.
    scale, bias = (np.repeat(np.array(x, np.float32), size) for x in ([0.5, 0.5, 1, 0.5], [0, 1, 0, 0]))

    def step(state: tuple[Array, Array], token: tuple[Array, Array]) -> tuple[tuple[Array, Array], tuple]:
        hidden, before = (part * token[1] for part in state)
        gates = jnp.tanh((token[0] + product(hidden, kernel, jnp.float32) + bias) * scale) * scale + (1 - scale)
        write, forget, candidate, read = _gates(gates)
        cell = forget * before + write * candidate
        hidden = read * jnp.tanh(cell)
        return (hidden, cell), (hidden, cell, gates)

    zeros = jnp.zeros((inputs.shape[1], size))
    states, cells, gates = jax.lax.scan(step, (zeros, zeros), (inputs, joined))[1]
    return states, (kernel, joined, states, cells, gates)


def _backward(saved: tuple, gradient: Array) -> tuple[Array, Array, None]:
    """JAX's own rule keeps a dozen arrays for each token, and adds to the kernel's gradient at every one."""
    kernel, joined, states, cells, gates = saved
    transposed = kernel.T

    def step(later: tuple[Array, Array], token: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        own, cell, before, gates, joined = token
        (write, forget, candidate, read), squashed = _gates(gates), jnp.tanh(cell)
        to_hidden = own + later[0]
        to_cell = later[1] + to_hidden * read * (1 - squashed**2)
        to_gates = jnp.concatenate(
            [
                to_cell * candidate * write * (1 - write),
                to_cell * before * forget * (1 - forget),
                to_cell * write * (1 - candidate**2),
                to_hidden * squashed * read * (1 - read),
            ],
            axis=-1,
        )
        return (product(to_gates, transposed, jnp.float32) * joined, to_cell * forget * joined), to_gates

    zeros, (hidden, before) = jnp.zeros_like(states[0]), (jnp.roll(x, 1, axis=0) * joined for x in (states, cells))
    to_inputs = jax.lax.scan(step, (zeros, zeros), (gradient, cells, before, gates, joined), reverse=True)[1]
    return to_inputs, jnp.einsum("trh,trg->hg", hidden, to_inputs, precision="highest"), None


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
        kernels = declare(self, "kernel", nn.initializers.normal(0.5 * size**-0.5), (2, size, 4 * size), Role.TABLE)

        def read(name: str, kernel: Array, x: Array, runs: Array) -> Array:
            joined = jnp.pad(runs[1:] == runs[:-1], ((1, 0), (0, 0)))[..., None].astype(jnp.float32)
            return _recur(Dense(4 * size, self.dtype, std=x.shape[-1] ** -0.5, name=name)(x), kernel, joined)

        onward, back = read("onward", kernels[0], x, runs), read("back", kernels[1], x[::-1], runs[::-1])
        return jnp.concatenate([onward, back[::-1]], axis=-1).swapaxes(0, 1)
