"""One optimizer step, compiled: the same program for one device or many."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from lmjax import randomness
from lmjax.arrays import Array, Batch, Params, Role, Terms
from lmjax.training.config import TrainConfig
from lmjax.training.devices import replicated, shard_rows
from lmjax.training.objective import Objective, Trainee
from lmjax.training.optimizers import make_optimizer, peak_rates, trainable

T = TypeVar("T", bound=Trainee)


class State(NamedTuple):
    params: Params
    optimizer: optax.OptState


def gradient(objective: Objective, params: Params, batches: Batch, keys: Array | None) -> tuple[Params, Terms]:
    """The gradient over micro-batches `[micro-batch, row, ...]`, equal to that of their rows in one batch."""
    roles, inputs = objective.roles, (batches, keys)
    # Only the weights are read from this pass, so the compiler removes the model from it.
    weights = jax.lax.map(lambda part: {name: term[1] for name, term in objective.loss(params, *part).items()}, inputs)
    totals = {name: jnp.maximum(weight.sum(), 1e-9) for name, weight in weights.items()}

    def share(free: Params, part: tuple[Batch, Array | None]) -> tuple[Array, Terms]:
        merged = jax.tree.map(lambda old, new: old if new is None else new, params, free)
        terms = objective.loss(merged, *part)
        scaled = [scale * terms[name][0] / totals[name] for name, scale in objective.coefficients.items()]
        return jnp.stack(scaled).sum(), terms

    def one(part: Any) -> tuple[Params, Terms]:
        return jax.grad(share, has_aux=True)(trainable(params, roles), part)

    first = jax.tree.map(lambda x: x[0], inputs)
    if len(jax.tree.leaves(batches)[0]) == 1:
        return one(first)
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(one, first))
    return jax.lax.scan(lambda total, part: (jax.tree.map(jnp.add, total, one(part)), None), zero, inputs)[0]


class DeviceStepper(ABC, Generic[T]):
    """Makes the training state, puts batches on the devices, and takes steps."""

    def __init__(self, objective: T, config: TrainConfig, mesh: Mesh) -> None:
        self.objective, self.config, self.mesh = objective, config, mesh
        self._step = jax.jit(self._update, donate_argnums=0, out_shardings=replicated(mesh))
        self._compiled: dict[Any, jax.stages.Compiled] = {}

    def init(self) -> State:
        return jax.jit(self._start, out_shardings=replicated(self.mesh))(
            jax.device_put(self.objective.init(), replicated(self.mesh))
        )

    def abstract_state(self) -> State:
        """The state's shapes and layout, to restore a checkpoint into."""
        shapes = jax.eval_shape(self._start, self.objective.shapes)
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated(self.mesh)), shapes)

    def place(self, batch: Batch, step: int) -> tuple[Batch, Array]:
        """The batch on the devices, with dropout keys that depend on the step and the global row alone."""
        keys = randomness.bits(self.config.seed, "dropout", step, np.arange(len(batch["tokens"]))).astype(np.uint32)
        return shard_rows((batch, keys), self.mesh, self.config.accumulation)

    def compile(self, state: State, placed: tuple[Batch, Array]) -> jax.stages.Compiled:
        """The step for batches of this shape, compiled on first sight."""
        shapes = tuple(x.shape for x in jax.tree.leaves(placed))
        if shapes not in self._compiled:
            self._compiled[shapes] = self._step.lower(state, placed, self._rates(0.0)).compile()
        return self._compiled[shapes]

    def __call__(self, state: State, placed: tuple[Batch, Array], rate_share: float) -> tuple[State, Terms]:
        """Consumes the state and gives the next, without waiting for it."""
        return self.compile(state, placed)(state, placed, self._rates(rate_share))

    def _rates(self, share: float) -> dict[str, np.float32]:
        return {role: np.float32(peak * share) for role, peak in peak_rates(self.config).items()}

    @abstractmethod
    def _start(self, params: Params) -> State: ...

    @abstractmethod
    def _update(self, state: State, placed: tuple[Batch, Array], rates: dict[str, Array]) -> tuple[State, Terms]: ...


class Stepper(DeviceStepper[Objective]):
    """Steps of AdamW or Muon, on the gradient of all the parameters."""

    def __init__(self, objective: Objective, config: TrainConfig, mesh: Mesh) -> None:
        super().__init__(objective, config, mesh)
        self.optimizer = make_optimizer(config, objective.roles)

    def _start(self, params: Params) -> State:
        return State(params, self.optimizer.init(trainable(params, self.objective.roles)))

    def _update(self, state: State, placed: tuple[Batch, Array], rates: dict[str, Array]) -> tuple[State, Terms]:
        roles = self.objective.roles
        grads, terms = gradient(self.objective, state.params, *placed)
        directions, optimizer = self.optimizer.update(grads, state.optimizer, trainable(state.params, roles))

        def move(path: tuple[Any, ...], param: Array, direction: Array | None, role: Role) -> Array:
            pace = self.objective.paces.get(path[0].key, 1.0)
            return param if direction is None else param - pace * rates[role.value] * direction

        params = jax.tree.map_with_path(move, state.params, directions, roles)
        return State(params, optimizer), terms | {"gradient_norm": (optax.tree.norm(grads), jnp.ones(()))}
