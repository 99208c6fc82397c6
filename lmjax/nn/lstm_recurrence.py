"""The LSTM's loop over tokens, with a hand-written backward pass. Arrays are time-major: `[token, row, ...]`."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Bool, Float

from lmjax.common.arrays import AnyArray, Array
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.nn.matmul_gradients import dot, kernel_gradient, transpose

Kernels = tuple[Float[Array, "hidden gates"], Float[Array, "cell hidden"] | None]
"""The recurrent kernel, and the kernel that projects the output, if there is one."""
State = tuple[Float[Array, "row hidden"], Float[Array, "row cell"]]
"""The hidden state and the cell state."""


class CellConfig(NamedTuple):
    """The type of an LSTM's matmuls, and the limits at which its states are clipped. A limit of 0 clips nothing."""

    dtype: DTypeLike = jnp.float32
    cell_clip: float = 0.0
    projection_clip: float = 0.0


class _Activations(NamedTuple):
    """What the forward pass keeps of each token for the backward pass."""

    hidden: Array
    cell: Array
    gates: Array
    unprojected: Array | None


def scan_lstm(
    config: CellConfig,
    gate_inputs: Float[Array, "token row gates"],
    kernels: Kernels,
    continues: Bool[AnyArray, "token row"],
    initial_state: State | None = None,
    execution: ExecutionConfig = DEFAULT_EXECUTION,
) -> tuple[Float[Array, "token row hidden"], State]:
    """Returns each token's output, and the final state. No gradient passes through the initial or the final state.

    `gate_inputs` are the inputs after their projection. A token that `continues` starts from the previous token's
    state, and any other from zeros.
    """
    if initial_state is None:
        num_rows = gate_inputs.shape[1]
        hidden_size, gates_size = kernels[0].shape
        initial_state = (jnp.zeros((num_rows, hidden_size)), jnp.zeros((num_rows, gates_size // 4)))
    state_mask = jnp.asarray(continues, jnp.float32)[..., None]
    scan = _scan_with_custom_vjp if execution.allows_custom_vjp else _scan
    outputs, final_cell = scan(
        config,
        execution.platform,
        gate_inputs.astype(jnp.float32),
        kernels,
        state_mask,
        jax.lax.stop_gradient(initial_state),
    )
    return outputs, jax.lax.stop_gradient((outputs[-1], final_cell))


def _scan(
    config: CellConfig, platform: str, gate_inputs: Array, kernels: Kernels, state_mask: Array, initial_state: State
) -> tuple[Array, Array]:
    result, _ = _forward(config, platform, gate_inputs, kernels, state_mask, initial_state)
    return result


def _forward(
    config: CellConfig, platform: str, gate_inputs: Array, kernels: Kernels, state_mask: Array, initial_state: State
) -> tuple[tuple[Array, Array], tuple]:
    kernel, projection = jax.tree.map(lambda x: jnp.asarray(x, config.dtype), kernels)
    cell_size = kernel.shape[1] // 4
    # Since sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, one tanh gives all four gates. The forget gate has a bias of 1.
    scale = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), cell_size)
    bias = np.repeat(np.array([0, 1, 0, 0], np.float32), cell_size)

    def step(state: State, token: tuple[Array, Array]) -> tuple[State, _Activations]:
        token_inputs, mask = token
        previous_hidden = state[0] * mask
        previous_cell = state[1] * mask
        logits = token_inputs + dot(previous_hidden.astype(config.dtype), kernel) + bias
        gates = jnp.tanh(logits * scale) * scale + (1 - scale)
        input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=-1)

        cell = _clip(forget_gate * previous_cell + input_gate * candidate, config.cell_clip)
        hidden = output_gate * jnp.tanh(cell)
        unprojected = None
        if projection is not None:
            unprojected = hidden.astype(config.dtype)
            hidden = _clip(dot(unprojected, projection), config.projection_clip)
        return (hidden, cell), _Activations(hidden, cell, gates, unprojected)

    (_, final_cell), activations = jax.lax.scan(step, initial_state, (gate_inputs, state_mask))
    return (activations.hidden, final_cell), (kernel, projection, state_mask, initial_state, activations)


def _backward(
    config: CellConfig, platform: str, residuals: tuple, gradients: tuple[Array, Array]
) -> tuple[Array, Kernels, None, None]:
    """Computes each weight matrix's gradient in one matmul after the loop. A name `d_x` means the gradient of `x`.

    JAX's autodiff would keep a dozen arrays for each token, and add to the weights' gradients at every token.
    """
    kernel, projection, state_mask, initial_state, activations = residuals
    kernel_t, projection_t = jax.tree.map(partial(transpose, platform=platform), (kernel, projection))

    def step(d_next_state: State, token: tuple) -> tuple[State, tuple[Array, Array]]:
        d_output, hidden, cell, previous_cell, gates, mask = token
        input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=-1)
        tanh_cell = jnp.tanh(cell)

        d_hidden = _clip_gradient(d_output + d_next_state[0], hidden, config.projection_clip)
        d_unprojected = d_hidden
        if projection is not None:
            d_unprojected = dot(d_hidden.astype(config.dtype), projection_t)
        d_cell = d_next_state[1] + d_unprojected * output_gate * (1 - tanh_cell**2)
        d_cell = _clip_gradient(d_cell, cell, config.cell_clip)
        d_logits = jnp.concatenate(
            [
                d_cell * candidate * input_gate * (1 - input_gate),
                d_cell * previous_cell * forget_gate * (1 - forget_gate),
                d_cell * input_gate * (1 - candidate**2),
                d_unprojected * tanh_cell * output_gate * (1 - output_gate),
            ],
            axis=-1,
        )
        d_previous_hidden = dot(d_logits.astype(config.dtype), kernel_t) * mask
        d_previous_cell = d_cell * forget_gate * mask
        return (d_previous_hidden, d_previous_cell), (d_logits, d_hidden)

    previous_hidden = jnp.concatenate([initial_state[0][None], activations.hidden[:-1]]) * state_mask
    previous_cell = jnp.concatenate([initial_state[1][None], activations.cell[:-1]]) * state_mask
    d_outputs, _ = gradients
    tokens: tuple = (d_outputs, activations.hidden, activations.cell, previous_cell, activations.gates, state_mask)
    d_final_state = jax.tree.map(jnp.zeros_like, initial_state)
    token_gradients: tuple[Array, Array]
    _, token_gradients = jax.lax.scan(step, d_final_state, tokens, reverse=True)
    d_logits, d_hidden = token_gradients

    d_projection = None
    if projection is not None:
        d_projection = kernel_gradient(activations.unprojected, d_hidden, config.dtype, platform)
    d_kernel = kernel_gradient(previous_hidden, d_logits, config.dtype, platform)
    return d_logits, (d_kernel, d_projection), None, None


_scan_with_custom_vjp = jax.custom_vjp(_scan, nondiff_argnums=(0, 1))
_scan_with_custom_vjp.defvjp(_forward, _backward)


def _clip(x: Array, limit: float) -> Array:
    if not limit:
        return x
    return jnp.clip(x, -limit, limit)


def _clip_gradient(gradient: Array, clipped: Array, limit: float) -> Array:
    """Returns the gradient before `_clip`, which is zero where the value reached the limit."""
    if not limit:
        return gradient
    return jnp.where(abs(clipped) < limit, gradient, 0)
