"""Running a function of the weights and a batch over the device mesh, without training."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from lmjax.arrays import Params, Terms
from lmjax.training.devices import make_mesh, shard_rows


class Forward:
    """A compiled `function(params, batch, *static)`, with the batch's rows spread over the devices."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.mesh = make_mesh()
        self._run = jax.jit(
            lambda params, batch, static: function(params, jax.tree.map(lambda x: x[0], batch), *static),
            static_argnums=2,
        )

    def __call__(self, params: Params, batch: Any, *static: Any) -> Any:
        return jax.device_get(self._run(params, shard_rows(batch, self.mesh), static))


def mean_terms(parts: Iterable[Terms]) -> dict[str, float]:
    """Each term's total over its total weight."""
    fetched = jax.device_get(list(parts))
    totals = {name: np.sum([terms[name] for terms in fetched], axis=0, dtype=float) for name in fetched[0]}
    return {name: float(total / max(weight, 1e-9)) for name, (total, weight) in totals.items()}
