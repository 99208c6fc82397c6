"""Running a transformer's blocks in turn: one by one, or those that are alike as one loop."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from lmjax.common.arrays import Array
from lmjax.nn.execution import target


def run_layers(block: Callable[[int, Any, Array], Array], own: Sequence[Any], x: Array, alike: range) -> list[Array]:
    """Each layer's output, where layer n gives `block(n, own[n], x)`.

    Within `alike`, layers that are a multiple of its step apart differ in their `own` arrays alone.
    """
    now, first, period = target(), alike.start, alike.step
    turns = (alike.stop - first) // period if now.scan else 0
    looped = range(first, first + turns * period) if turns > 1 else range(0)

    def layer(n: int, arrays: Any, x: Array) -> Array:
        def run(arrays: Any, x: Array) -> Array:
            return block(n, arrays, x)

        return (jax.checkpoint(run, prevent_cse=n not in looped) if now.remat else run)(arrays, x)

    def turn(x: Array, group: list[Any]) -> tuple[Array, list[Array]]:
        outputs = [x := layer(first + n, arrays, x) for n, arrays in enumerate(group)]
        return x, outputs

    layers: list[Array] = []
    while (n := len(layers)) < len(own):
        if n in looped:
            groups = [list(own[start : start + period]) for start in looped[::period]]
            x, outputs = jax.lax.scan(turn, x, jax.tree.map(lambda *arrays: jnp.stack(arrays), *groups))
            layers += [*[output[index] for index in range(turns) for output in outputs][:-1], x]
        else:
            layers.append(x := layer(n, own[n], x))
    return layers
