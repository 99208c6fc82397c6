"""Runs a stack of layers with rematerialisation, or with the identical layers as one `jax.lax.scan`.

Flax's `nn.scan` needs the layers' parameters to be stored stacked. Saved models keep one tree for each layer, so here
they are stacked inside the step.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from lmjax.common.arrays import Array
from lmjax.nn.execution import ExecutionConfig

LayerFunction = Callable[[int, Any, Array], Array]
"""Takes a layer's index, a tree of its own arrays (such as its parameters) and its input. Returns its output."""


def run_layer_stack(
    layer: LayerFunction, layer_arrays: Sequence[Any], x: Array, repeating: range, execution: ExecutionConfig
) -> list[Array]:
    """Returns the output of each layer.

    `repeating` says where the layers repeat: from its start to its stop, each layer differs only in its arrays from the
    one that is `repeating.step` before it.
    """
    period = repeating.step
    num_iterations = (repeating.stop - repeating.start) // period
    scanned = range(0)
    if execution.scan and num_iterations > 1:
        scanned = range(repeating.start, repeating.start + num_iterations * period)

    def run_layer(index: int, arrays: Any, x: Array) -> Array:
        function = partial(layer, index)
        if execution.remat:
            return jax.checkpoint(function, prevent_cse=index not in scanned)(arrays, x)
        return function(arrays, x)

    outputs: list[Array] = []
    while len(outputs) < len(layer_arrays):
        index = len(outputs)
        if index in scanned:
            outputs += _scan_layers(run_layer, layer_arrays, x, scanned, period)
        else:
            outputs.append(run_layer(index, layer_arrays[index], x))
        x = outputs[-1]
    return outputs


def _scan_layers(
    layer: LayerFunction, layer_arrays: Sequence[Any], x: Array, indices: range, period: int
) -> list[Array]:
    """Returns the outputs of the layers at `indices`. Each iteration of the scan runs `period` of them."""

    def iteration(x: Array, group: list[Any]) -> tuple[Array, list[Array]]:
        group_outputs = []
        for offset, arrays in enumerate(group):
            x = layer(indices.start + offset, arrays, x)
            group_outputs.append(x)
        return x, group_outputs

    groups = [list(layer_arrays[start : start + period]) for start in indices[::period]]
    stacked_groups = jax.tree.map(lambda *arrays: jnp.stack(arrays), *groups)
    last_output, stacked_outputs = jax.lax.scan(iteration, x, stacked_groups)

    outputs = [stacked_outputs[number % period][number // period] for number in range(len(indices) - 1)]
    # The last output comes from the carry, so that XLA drops the stacked ones if nothing else reads them.
    return [*outputs, last_output]
