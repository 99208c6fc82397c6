"""The training step of word vectors on devices: gradient descent on just the vectors that a batch reads."""

from typing import Any

import jax
import jax.numpy as jnp

from lmjax.common.arrays import Array, LossTerms, Params, Role
from lmjax.nn.execution import ExecutionConfig
from lmjax.training.objective import SparseObjective
from lmjax.training.stepper import DeviceBatch, DeviceStepper, TrainState

_MAX_UPDATES_PER_ROW = 8
"""A table's row that a batch reads more often than this moves as if it were read this often.

Applied one by one, a common word's updates correct each other. Computed from the same weights and summed, they
overshoot.
"""


class SparseStepper(DeviceStepper[SparseObjective]):
    """Takes steps of plain gradient descent on the sum of the loss. It has no optimizer state or micro-batches."""

    is_dense = False

    def _initial_state(self, params: Params) -> TrainState:
        return TrainState(params, optimizer=())

    def _step(
        self, state: TrainState, batch: DeviceBatch, learning_rates: dict[str, Array], execution: ExecutionConfig
    ) -> tuple[TrainState, LossTerms]:
        def update_table(table: Array, indices: Array, grads: Array) -> Array:
            read_counts = jnp.zeros(len(table), jnp.int32).at[indices].add(1)[indices]
            rates = learning_rates[Role.TABLE.value] * jnp.minimum(_MAX_UPDATES_PER_ROW / read_counts, 1)
            return table.at[indices].add(-rates[..., None] * grads)

        indices, grads, losses = self._gradients(state, batch, execution)
        # Every device is sent the gradient of every vector that was read, which is far less than a table's gradient.
        indices, grads = execution.replicate((indices, grads))
        return TrainState(jax.tree.map(update_table, state.params, indices, grads), optimizer=()), losses

    def _gradients(
        self, state: TrainState, batch: DeviceBatch, execution: ExecutionConfig
    ) -> tuple[Params, Params, LossTerms]:
        """Returns the indices of the vectors that the batch reads, the gradients of those vectors, and the losses."""
        objective = self.objective
        rows = jax.tree.map(lambda x: x[0], batch.micro_batches)
        indices = objective.table_indices(rows)

        def total_loss(vectors: Params) -> tuple[Any, LossTerms]:
            losses = objective.sparse_loss(vectors, rows)
            return sum(scale * losses[name][0] for name, scale in objective.loss_weights.items()), losses

        vectors = jax.tree.map(lambda table, index: execution.shard_batch(table[index]), state.params, indices)
        grads, losses = jax.grad(total_loss, has_aux=True)(vectors)
        return indices, grads, losses
