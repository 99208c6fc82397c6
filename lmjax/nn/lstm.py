"""LSTM layers over rows that each hold one or more packed texts."""

import flax.linen as nn
import jax.numpy as jnp
from jax.nn.initializers import normal
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int

from lmjax.common.arrays import AnyArray, Array, Role
from lmjax.nn.layers import Dense, declare_param
from lmjax.nn.lstm_recurrence import CellConfig, State, scan_lstm
from lmjax.nn.module import Module


def continues_segment(segments: Int[AnyArray, "token row"]) -> Bool[Array, "token row"]:
    """Tells for each token whether it has the same segment number as the token before it."""
    return jnp.pad(segments[1:] == segments[:-1], ((1, 0), (0, 0)))


class BiLSTM(Module):
    """Returns each token's forward and backward state, concatenated. No state crosses from one segment to the next."""

    hidden_size: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, x: Float[Array, "row token _"], segments: Int[AnyArray, "row token"]
    ) -> Float[Array, "row token 2*hidden"]:
        size = self.hidden_size
        kernels = declare_param(self, "kernel", normal(0.5 * size**-0.5), (2, size, 4 * size), Role.TABLE)

        def run_direction(name: str, kernel: Array, x: Array, segments: Array) -> Array:
            project = Dense(4 * size, self.dtype, init_std=x.shape[-1] ** -0.5, execution=self.execution, name=name)
            continues = continues_segment(segments)
            outputs, _ = scan_lstm(CellConfig(), project(x), (kernel, None), continues, execution=self.execution)
            return outputs

        x = x.swapaxes(0, 1)
        segments = jnp.asarray(segments).T
        # Saved models store the two input projections under the names "onward" and "back".
        forward = run_direction("onward", kernels[0], x, segments)
        backward = run_direction("back", kernels[1], x[::-1], segments[::-1])
        return jnp.concatenate([forward, backward[::-1]], axis=-1).swapaxes(0, 1)


class ProjectedLSTM(Module):
    """A one-directional LSTM whose output is projected to the size of its input (Sak et al. 2014)."""

    cell_size: int
    config: CellConfig

    @nn.compact
    def __call__(
        self, x: Float[Array, "token row width"], continues: Bool[AnyArray, "token row"], initial_state: State | None
    ) -> tuple[Float[Array, "token row width"], State]:
        """A token that `continues` starts from the previous token's state, and any other from zeros."""
        width = x.shape[-1]
        gates_size = 4 * self.cell_size
        input_projection = Dense(
            gates_size,
            self.config.dtype,
            init_std=(2 * width) ** -0.5,
            role=Role.MATRIX,
            execution=self.execution,
            name="input",
        )
        gate_inputs = input_projection(x)
        kernel = declare_param(self, "recurrent", normal(0.5 * width**-0.5), (width, gates_size), Role.MATRIX)
        projection = declare_param(
            self, "projection", normal(self.cell_size**-0.5), (self.cell_size, width), Role.MATRIX
        )
        return scan_lstm(self.config, gate_inputs, (kernel, projection), continues, initial_state, self.execution)
