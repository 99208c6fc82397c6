"""One training step: the loss of a batch, its gradient, and the optimizer's update of the weights.

An objective, which is a model with its data, returns each loss as a sum and a weight, such as the summed cross-entropy
and the number of predicted tokens. Dividing by the whole batch's weight gives the same gradient however the rows are
split over devices and micro-batches. The code here is written as if for one device: `stepper.py` compiles it with
`jax.jit` and shardings, and XLA adds the communication.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from lmjax.common.arrays import Array, Batch, LossTerms, Params, Role
from lmjax.common.errors import require
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.training.objective import ContrastiveObjective, GradientObjective
from lmjax.training.optimizers import make_optimizer, trainable
from lmjax.training.sharding import pad_or_trim_table
from lmjax.training.stepper import DeviceBatch, DeviceStepper, TrainState

_MIN_WEIGHT = 1e-9  # A batch may have nothing to predict.


class GradientStepper(DeviceStepper[GradientObjective]):
    """Takes steps of AdamW, Muon or Adagrad."""

    @cached_property
    def optimizer(self) -> optax.GradientTransformation:
        """The optimizer without its learning rate, which changes with each step and is applied in `_step`."""
        return make_optimizer(self.config, self.objective.roles, self.execution)

    def _initial_state(self, params: Params) -> TrainState:
        optimizer_state = self.optimizer.init(trainable(params, self.objective.roles))
        return TrainState(params, optimizer_state, self.objective.initial_carry())

    def _step(
        self, state: TrainState, batch: DeviceBatch, learning_rates: dict[str, Array], execution: ExecutionConfig
    ) -> tuple[TrainState, LossTerms]:
        # A parameter's role says whether it is a block's matrix, an embedding table, a bias or frozen.
        roles = self.objective.roles
        grads, losses, carry = self._gradients(state, batch, execution)
        updates, optimizer_state = self.optimizer.update(grads, state.optimizer, trainable(state.params, roles))

        def apply_update(path: tuple[Any, ...], param: Array, update: Array | None, role: Role) -> Array:
            if update is None:  # The parameter is frozen.
                return param
            scales = self.objective.learning_rate_scales
            part_scale = scales.get(path[0].key, 1.0)
            scale = scales.get(jax.tree_util.keystr(path[:2], simple=True, separator="/"), part_scale)
            return param - scale * learning_rates[role.value] * update

        params = jax.tree.map_with_path(apply_update, state.params, updates, roles)
        metrics = losses | {"gradient_norm": (optax.tree.norm(grads), jnp.ones(()))}
        return TrainState(params, optimizer_state, carry), metrics

    def _gradients(
        self, state: TrainState, batch: DeviceBatch, execution: ExecutionConfig
    ) -> tuple[Params, LossTerms, Any]:
        # An embedding table in the state may be padded, to split evenly over devices. The model sees no padding.
        params = jax.tree.map(pad_or_trim_table, state.params, self.objective.shapes)
        grads, losses, carry = compute_gradients(
            self.objective, params, batch.micro_batches, batch.dropout_keys, state.carry, execution
        )
        padded_grads = jax.tree.map(pad_or_trim_table, grads, trainable(state.params, self.objective.roles))
        return padded_grads, losses, carry


class _MicroBatch(NamedTuple):
    batch: Batch
    dropout_keys: Array | None
    carry: Any


def compute_gradients(
    objective: GradientObjective,
    params: Params,
    micro_batches: Batch,
    dropout_keys: Array | None,
    carry: Any = (),
    execution: ExecutionConfig = DEFAULT_EXECUTION,
) -> tuple[Params, LossTerms, Any]:
    """Accumulates the gradient over micro-batches. It equals the gradient of all their rows as one batch.

    Args:
        objective: Supplies the named losses, and the weight of each in the total.
        params: The model's weights.
        micro_batches: Arrays `[micro-batch, row, ...]`.
        dropout_keys: A uint32 for each `[micro-batch, row]`, or None for no dropout.
        carry: A recurrent model's hidden state, `[row, ...]`. Other models have none.
        execution: The devices and kernels that the model runs with.

    Returns:
        The gradients, with None for frozen parameters; each loss's sum and weight over all rows; and the next carry.
    """
    num_micro_batches = len(jax.tree.leaves(micro_batches)[0])
    if num_micro_batches > 1 and isinstance(objective, ContrastiveObjective):
        grads, losses = _cached_gradients(objective, params, micro_batches, dropout_keys, execution)
        return grads, losses, carry
    require(
        num_micro_batches == 1 or not objective.couples_rows,
        "The objective's loss on a row depends on the other rows of its batch, so"
        f" `train.accumulation={num_micro_batches}` would change it. Leave that out."
        " To save memory, give `train.remat` or take more devices.",
    )
    carries = jax.tree.map(lambda x: x.reshape(num_micro_batches, -1, *x.shape[1:]), carry)
    stacked = _MicroBatch(micro_batches, dropout_keys, carries)

    def losses_of(params: Params, micro: _MicroBatch) -> tuple[LossTerms, Any]:
        return objective.loss_and_carry(params, micro.batch, micro.dropout_keys, micro.carry, execution)

    # Each micro-batch's loss is divided by the whole batch's weight, which is found first. Only the weights are read
    # from this pass, so the compiler removes the model from it.
    denominators = None
    if num_micro_batches > 1:
        denominators = jax.lax.map(lambda micro: _weights_of(losses_of(params, micro)[0]), stacked)

    def micro_batch_loss(trainable_params: Params, micro: _MicroBatch) -> tuple[Array, tuple[LossTerms, Any]]:
        losses, next_carry = losses_of(_merge_params(params, trainable_params), micro)
        return total_loss(losses, objective.loss_weights, denominators), (losses, next_carry)

    def gradients_of(micro: _MicroBatch) -> tuple[Params, LossTerms, Any]:
        grads, (losses, next_carry) = jax.grad(micro_batch_loss, has_aux=True)(
            trainable(params, objective.roles), micro
        )
        return grads, losses, next_carry

    def accumulate(totals: tuple[Params, LossTerms], micro: _MicroBatch) -> tuple[tuple[Params, LossTerms], Any]:
        grads, losses, next_carry = gradients_of(micro)
        return jax.tree.map(jnp.add, totals, (grads, losses)), next_carry

    first = jax.tree.map(lambda x: x[0], stacked)
    if num_micro_batches == 1:
        return gradients_of(first)
    grad_shapes, loss_shapes, _ = jax.eval_shape(gradients_of, first)
    zeros = jax.tree.map(jnp.zeros_like, (grad_shapes, loss_shapes))
    (grads, losses), next_carries = jax.lax.scan(accumulate, zeros, stacked)
    return grads, losses, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), next_carries)


def _cached_gradients(
    objective: ContrastiveObjective,
    params: Params,
    micro_batches: Batch,
    dropout_keys: Array | None,
    execution: ExecutionConfig,
) -> tuple[Params, LossTerms]:
    """Computes the gradient of a loss over all rows with the activations of one micro-batch (Gao et al. 2021).

    This is gradient caching. The forward pass keeps only each micro-batch's outputs. Once their gradient is known,
    the backward pass encodes each micro-batch again, with the same dropout, and adds up the weights' gradients.
    """

    def join_micro_batches(x: Array) -> Array:
        return x.reshape(-1, *x.shape[2:])

    def whole_batch_loss(trainable_params: Params) -> tuple[Array, LossTerms]:
        def encode(micro: _MicroBatch) -> Array:
            all_params = _merge_params(params, trainable_params)
            return objective.encode(all_params, micro.batch, micro.dropout_keys, execution)

        outputs = jax.lax.map(jax.checkpoint(encode, prevent_cse=False), _MicroBatch(micro_batches, dropout_keys, ()))
        losses = objective.compare(join_micro_batches(outputs), jax.tree.map(join_micro_batches, micro_batches))
        return total_loss(losses, objective.loss_weights), losses

    return jax.grad(whole_batch_loss, has_aux=True)(trainable(params, objective.roles))


def total_loss(losses: LossTerms, scales: Mapping[str, float], denominators: dict[str, Array] | None = None) -> Array:
    """Returns the scalar to minimise: the mean of each loss that `scales` names, times its scale, summed.

    For the losses of a micro-batch, `denominators` holds the weights of the whole batch, which divide them instead.
    """
    weights = denominators or _weights_of(losses)
    weighted_means = []
    for name, scale in scales.items():
        loss_sum, _ = losses[name]
        weighted_means.append(scale * loss_sum / jnp.maximum(weights[name].sum(), _MIN_WEIGHT))
    return jnp.stack(weighted_means).sum()


def _weights_of(losses: LossTerms) -> dict[str, Array]:
    return {name: jax.lax.stop_gradient(weight) for name, (_, weight) in losses.items()}


def _merge_params(params: Params, trainable_params: Params) -> Params:
    """Returns `trainable_params`, with each None filled by the frozen parameter from `params`."""
    return jax.tree.map(lambda frozen, trained: frozen if trained is None else trained, params, trainable_params)
