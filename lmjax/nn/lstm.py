"""LSTMs over packed rows: one recurrence, with or without a projection and clipping."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int

from lmjax.common.arrays import AnyArray, Array, Role
from lmjax.nn.layers import Dense, declare_param
from lmjax.nn.matmul import dot, kernel_gradient, transposed

Kernels = tuple[Float[Array, "hidden gates"], Float[Array, "cell hidden"] | None]
"""The recurrent one, and the projection if there is one."""
State = tuple[Float[Array, "row hidden"], Float[Array, "row cell"]]


class CellConfig(NamedTuple):
    """A clip of 0 is none."""

    dtype: DTypeLike = jnp.float32
    cell_clip: float = 0.0
    projection_clip: float = 0.0


def _gates(x: Float[Array, "*batch gates"]) -> list[Array]:
    """Input, forget, candidate and output."""
    return jnp.split(x, 4, axis=-1)


def _clipped(x: Array, limit: float) -> Array:
    return jnp.clip(x, -limit, limit) if limit else x


def _through_clip(gradient: Array, clipped: Array, limit: float) -> Array:
    return jnp.where(abs(clipped) < limit, gradient, 0) if limit else gradient


def scan_lstm(
    c: CellConfig,
    inputs: Float[Array, "token row gates"],
    kernels: Kernels,
    joined: Bool[AnyArray, "token row"],
    start: State | None = None,
) -> tuple[Float[Array, "token row hidden"], State]:
    """Each token's output, and the last state. No gradient passes through `start` or the last state.

    A token that is not `joined` to the one before it starts from zeros.
    """
    rows, (hidden, gates) = inputs.shape[1], kernels[0].shape
    start = start or (jnp.zeros((rows, hidden)), jnp.zeros((rows, gates // 4)))
    states, cell = _recur(c, inputs.astype(jnp.float32), kernels, jnp.asarray(joined, jnp.float32)[..., None], start)
    return states, jax.lax.stop_gradient((states[-1], cell))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recur(c: CellConfig, inputs: Array, kernels: Kernels, joined: Array, start: State) -> tuple[Array, Array]:
    return _forward(c, inputs, kernels, joined, start)[0]


def _forward(c: CellConfig, inputs: Array, kernels: Kernels, joined: Array, start: State) -> tuple[tuple, tuple]:
    kernel, projection = jax.tree.map(lambda x: jnp.asarray(x, c.dtype), kernels)
    # A sigmoid is a scaled tanh, so one pass gives all four gates. Forgetting has a bias of 1.
    scale, bias = (np.repeat(np.array(x, np.float32), kernel.shape[1] // 4) for x in ([0.5, 0.5, 1, 0.5], [0, 1, 0, 0]))

    def step(state: State, token: tuple[Array, Array]) -> tuple[State, tuple]:
        hidden, before = (part * token[1] for part in state)
        gates = jnp.tanh((token[0] + dot(hidden.astype(c.dtype), kernel) + bias) * scale) * scale + (1 - scale)
        write, forget, candidate, read = _gates(gates)
        cell = _clipped(forget * before + write * candidate, c.cell_clip)
        hidden, unprojected = read * jnp.tanh(cell), None
        if projection is not None:
            unprojected = hidden.astype(c.dtype)
            hidden = _clipped(dot(unprojected, projection), c.projection_clip)
        return (hidden, cell), (hidden, cell, gates, unprojected)

    (_, last), (states, cells, gates, unprojected) = jax.lax.scan(step, start, (inputs, joined))
    return (states, last), (kernel, projection, joined, start, states, cells, gates, unprojected)


def _backward(c: CellConfig, saved: tuple, gradients: tuple[Array, Array]) -> tuple[Array, Kernels, None, None]:
    """JAX's own rule keeps a dozen arrays for each token, and adds to the kernels' gradients at every one."""
    kernel, projection, joined, start, states, cells, gates, unprojected = saved
    backwards, unprojection = jax.tree.map(transposed, (kernel, projection))

    def step(later: State, token: tuple[Array, ...]) -> tuple[State, tuple]:
        own, state, cell, before, gates, joined = token
        (write, forget, candidate, read), squashed = _gates(gates), jnp.tanh(cell)
        to_hidden = to_state = _through_clip(own + later[0], state, c.projection_clip)
        if projection is not None:
            to_hidden = dot(to_state.astype(c.dtype), unprojection)
        to_cell = _through_clip(later[1] + to_hidden * read * (1 - squashed**2), cell, c.cell_clip)
        to_gates = jnp.concatenate(
            [
                to_cell * candidate * write * (1 - write),
                to_cell * before * forget * (1 - forget),
                to_cell * write * (1 - candidate**2),
                to_hidden * squashed * read * (1 - read),
            ],
            axis=-1,
        )
        return (dot(to_gates.astype(c.dtype), backwards) * joined, to_cell * forget * joined), (to_gates, to_state)

    hidden, before = (jnp.concatenate([x[None], y[:-1]]) * joined for x, y in zip(start, (states, cells), strict=True))
    tokens, zeros = (gradients[0], states, cells, before, gates, joined), jax.tree.map(jnp.zeros_like, start)
    to_inputs, to_states = jax.lax.scan(step, zeros, tokens, reverse=True)[1]
    to_projection = None if projection is None else kernel_gradient(unprojected, to_states, c.dtype)
    return to_inputs, (kernel_gradient(hidden, to_inputs, c.dtype), to_projection), None, None


_recur.defvjp(_forward, _backward)


def joined_runs(runs: Int[AnyArray, "token row"]) -> Bool[Array, "token row"]:
    return jnp.pad(runs[1:] == runs[:-1], ((1, 0), (0, 0)))


class BiLSTM(nn.Module):
    """The forward state and then the backward one. Neither crosses from one run of equal `runs` to the next."""

    hidden: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, x: Float[Array, "row token _"], runs: Int[AnyArray, "row token"]
    ) -> Float[Array, "row token 2*hidden"]:
        size, x, runs = self.hidden, x.swapaxes(0, 1), jnp.asarray(runs).T
        kernels = declare_param(
            self, "kernel", nn.initializers.normal(0.5 * size**-0.5), (2, size, 4 * size), Role.TABLE
        )

        def read(name: str, kernel: Array, x: Array, runs: Array) -> Array:
            inputs = Dense(4 * size, self.dtype, std=x.shape[-1] ** -0.5, name=name)(x)
            return scan_lstm(CellConfig(), inputs, (kernel, None), joined_runs(runs))[0]

        onward, back = read("onward", kernels[0], x, runs), read("back", kernels[1], x[::-1], runs[::-1])
        return jnp.concatenate([onward, back[::-1]], axis=-1).swapaxes(0, 1)


class ProjectedLSTM(nn.Module):
    """One direction of one layer, whose cells are projected to the size of its input (Sak et al. 2014)."""

    cells: int
    cell: CellConfig

    @nn.compact
    def __call__(
        self, x: Float[Array, "token row width"], joined: Bool[AnyArray, "token row"], start: State | None
    ) -> tuple[Float[Array, "token row width"], State]:
        width, gates, normal = x.shape[-1], 4 * self.cells, nn.initializers.normal
        inputs = Dense(gates, self.cell.dtype, std=(2 * width) ** -0.5, role=Role.MATRIX, name="input")(x)
        kernel = declare_param(self, "recurrent", normal(0.5 * width**-0.5), (width, gates), Role.MATRIX)
        projection = declare_param(self, "projection", normal(self.cells**-0.5), (self.cells, width), Role.MATRIX)
        return scan_lstm(self.cell, inputs, (kernel, projection), joined, start)
