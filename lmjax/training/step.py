"""One optimizer step on the gradient of all the parameters."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import optax

from lmjax.common.arrays import Array, Batch, LossTerms, Params, Role
from lmjax.common.errors import require
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.training.objective import MayCoupleRows, Objective, RecurrentObjective
from lmjax.training.optimizers import make_optimizer, trainable
from lmjax.training.sharding import resize_rows
from lmjax.training.stepper import DeviceBatch, DeviceStepper, TrainState


def compute_gradients(
    objective: Objective | RecurrentObjective,
    params: Params,
    batches: Batch,
    keys: Array | None,
    carry: Any = (),
    execution: ExecutionConfig = DEFAULT_EXECUTION,
) -> tuple[Params, LossTerms, Any]:
    """The gradient over micro-batches `[micro-batch, row, ...]`, equal to that of their rows in one batch."""
    parts = len(jax.tree.leaves(batches)[0])
    if parts > 1 and isinstance(objective, MayCoupleRows):
        require(
            not objective.couples_rows,
            f"The objective's loss on a row depends on the other rows of its batch, so `train.accumulation={parts}`"
            " would change it. Leave that out. To save memory, give `train.remat` or take more devices.",
        )
    roles, inputs = objective.roles, (batches, keys, jax.tree.map(lambda x: x.reshape(parts, -1, *x.shape[1:]), carry))

    def loss(params: Params, part: Any) -> tuple[LossTerms, Any]:
        if isinstance(objective, RecurrentObjective):
            return objective.recurrent_loss(params, part[0], part[1], part[2], execution)
        return objective.loss(params, part[0], part[1], execution), ()

    def weights(terms: LossTerms) -> dict[str, Array]:
        return {name: jax.lax.stop_gradient(weight) for name, (_, weight) in terms.items()}

    # Only the weights are read from this pass, so the compiler removes the model from it.
    every = jax.lax.map(lambda part: weights(loss(params, part)[0]), inputs) if parts > 1 else None

    def share(free: Params, part: Any) -> tuple[Array, tuple[LossTerms, Any]]:
        terms, carry = loss(jax.tree.map(lambda old, new: old if new is None else new, params, free), part)
        totals = {name: jnp.maximum(weight.sum(), 1e-9) for name, weight in (every or weights(terms)).items()}
        scaled = [scale * terms[name][0] / totals[name] for name, scale in objective.loss_weights.items()]
        return jnp.stack(scaled).sum(), (terms, carry)

    def one(part: Any) -> tuple[Params, LossTerms, Any]:
        grads, (terms, carry) = jax.grad(share, has_aux=True)(trainable(params, roles), part)
        return grads, terms, carry

    def add(total: Any, part: Any) -> tuple[Any, Any]:
        grads, terms, carry = one(part)
        return jax.tree.map(jnp.add, total, (grads, terms)), carry

    first = jax.tree.map(lambda x: x[0], inputs)
    if parts == 1:
        return one(first)
    (grads, terms), carry = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, jax.eval_shape(one, first)[:2]), inputs)
    return grads, terms, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), carry)


class GradientStepper(DeviceStepper[Objective | RecurrentObjective]):
    """Steps of AdamW, Muon or Adagrad."""

    @cached_property
    def optimizer(self) -> optax.GradientTransformation:
        return make_optimizer(self.config, self.objective.roles, self.execution)

    def _start(self, params: Params) -> TrainState:
        carry = self.objective.initial_carry() if isinstance(self.objective, RecurrentObjective) else ()
        return TrainState(params, self.optimizer.init(trainable(params, self.objective.roles)), carry)

    def _gradient(
        self, state: TrainState, placed: DeviceBatch, execution: ExecutionConfig
    ) -> tuple[Params, LossTerms, Any]:
        params = jax.tree.map(resize_rows, state.params, self.objective.shapes)
        grads, terms, carry = compute_gradients(self.objective, params, *placed, state.carry, execution)
        return jax.tree.map(resize_rows, grads, trainable(state.params, self.objective.roles)), terms, carry

    def _update(
        self, state: TrainState, placed: DeviceBatch, rates: dict[str, Array], execution: ExecutionConfig
    ) -> tuple[TrainState, LossTerms]:
        roles = self.objective.roles
        grads, terms, carry = self._gradient(state, placed, execution)
        directions, optimizer = self.optimizer.update(grads, state.optimizer, trainable(state.params, roles))

        def move(path: tuple[Any, ...], param: Array, direction: Array | None, role: Role) -> Array:
            pace = self.objective.learning_rate_scales.get(path[0].key, 1.0)
            return param if direction is None else param - pace * rates[role.value] * direction

        params = jax.tree.map_with_path(move, state.params, directions, roles)
        return TrainState(params, optimizer, carry), terms | {"gradient_norm": (optax.tree.norm(grads), jnp.ones(()))}
