"""One step of gradient descent that reads and writes only the rows of each table that the batch names."""

from typing import Any

import jax
import jax.numpy as jnp

from lmjax.common.arrays import Array, LossTerms, Params, Role
from lmjax.nn.execution import ExecutionConfig
from lmjax.training.objective import SparseObjective
from lmjax.training.stepper import DeviceBatch, DeviceStepper, TrainState

_CROWD = 8
"""A row that a batch reads more often than this moves as if it were read this often.

One by one, a common word's updates correct each other. Added up from the same weights, they overshoot.
"""


class SparseStepper(DeviceStepper[SparseObjective]):
    def _start(self, params: Params) -> TrainState:
        return TrainState(params, ())

    def _gradient(
        self, state: TrainState, placed: DeviceBatch, execution: ExecutionConfig
    ) -> tuple[Params, Params, LossTerms]:
        """The rows that the batch reads, and their gradients."""
        objective = self.objective
        batch = jax.tree.map(lambda x: x[0], placed[0])
        indices = objective.table_indices(batch)

        def total(rows: Params) -> tuple[Any, LossTerms]:
            terms = objective.sparse_loss(rows, batch)
            return sum(scale * terms[name][0] for name, scale in objective.loss_weights.items()), terms

        rows = jax.tree.map(lambda table, at: execution.shard_batch(table[at]), state.params, indices)
        gradients, terms = jax.grad(total, has_aux=True)(rows)
        return indices, gradients, terms

    def _update(
        self, state: TrainState, placed: DeviceBatch, rates: dict[str, Array], execution: ExecutionConfig
    ) -> tuple[TrainState, LossTerms]:
        def move(table: Array, at: Array, gradient: Array) -> Array:
            readings = jnp.zeros(len(table), jnp.int32).at[at].add(1)[at]
            rate = rates[Role.TABLE.value] * jnp.minimum(_CROWD / readings, 1)
            return table.at[at].add(-rate[..., None] * gradient)

        indices, gradients, terms = self._gradient(state, placed, execution)
        # Each device is sent every row's gradient, which is far less than a table's.
        return TrainState(jax.tree.map(move, state.params, *execution.replicate((indices, gradients))), ()), terms
