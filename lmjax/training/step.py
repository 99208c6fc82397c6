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
from lmjax.training.devices import by_rows, replicated, shard_rows
from lmjax.training.objective import Objective, RecurrentObjective, Trainee
from lmjax.training.optimizers import make_optimizer, peak_rates, trainable

T = TypeVar("T", bound=Trainee)


class State(NamedTuple):
    params: Params
    optimizer: optax.OptState
    carry: Any = ()
    """A recurrent objective's, spread over the devices as the batch's rows are."""


def gradient(
    objective: Objective | RecurrentObjective, params: Params, batches: Batch, keys: Array | None, carry: Any = ()
) -> tuple[Params, Terms, Any]:
    """The gradient over micro-batches `[micro-batch, row, ...]`, equal to that of their rows in one batch."""
    parts = len(jax.tree.leaves(batches)[0])
    roles, inputs = objective.roles, (batches, keys, jax.tree.map(lambda x: x.reshape(parts, -1, *x.shape[1:]), carry))

    def loss(params: Params, part: Any) -> tuple[Terms, Any]:
        if isinstance(objective, RecurrentObjective):
            return objective.carried_loss(params, *part)
        return objective.loss(params, *part[:2]), ()

    # Only the weights are read from this pass, so the compiler removes the model from it.
    weights = jax.lax.map(lambda part: {name: term[1] for name, term in loss(params, part)[0].items()}, inputs)
    totals = {name: jnp.maximum(weight.sum(), 1e-9) for name, weight in weights.items()}

    def share(free: Params, part: Any) -> tuple[Array, tuple[Terms, Any]]:
        terms, carry = loss(jax.tree.map(lambda old, new: old if new is None else new, params, free), part)
        scaled = [scale * terms[name][0] / totals[name] for name, scale in objective.coefficients.items()]
        return jnp.stack(scaled).sum(), (terms, carry)

    def one(part: Any) -> tuple[Params, Terms, Any]:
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


class DeviceStepper(ABC, Generic[T]):
    """Makes the training state, puts batches on the devices, and takes steps."""

    def __init__(self, objective: T, config: TrainConfig, mesh: Mesh) -> None:
        self.objective, self.config, self.mesh = objective, config, mesh
        self._layout: Any = State(replicated(mesh), replicated(mesh), by_rows(mesh))  # type: ignore[arg-type]
        self._step = jax.jit(self._update, donate_argnums=0, out_shardings=(self._layout, replicated(mesh)))
        self._compiled: dict[Any, jax.stages.Compiled] = {}

    def init(self) -> State:
        return jax.jit(self._start, out_shardings=self._layout)(
            jax.device_put(self.objective.init(), replicated(self.mesh))
        )

    def abstract_state(self) -> State:
        """The state's shapes and layout, to restore a checkpoint into."""
        return jax.jit(self._start, out_shardings=self._layout).eval_shape(self.objective.shapes)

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


class Stepper(DeviceStepper[Objective | RecurrentObjective]):
    """Steps of AdamW, Muon or Adagrad, on the gradient of all the parameters."""

    def __init__(self, objective: Objective | RecurrentObjective, config: TrainConfig, mesh: Mesh) -> None:
        super().__init__(objective, config, mesh)
        self.optimizer = make_optimizer(config, objective.roles)

    def _start(self, params: Params) -> State:
        carry = self.objective.start_carry() if isinstance(self.objective, RecurrentObjective) else ()
        return State(params, self.optimizer.init(trainable(params, self.objective.roles)), carry)

    def _update(self, state: State, placed: tuple[Batch, Array], rates: dict[str, Array]) -> tuple[State, Terms]:
        roles = self.objective.roles
        grads, terms, carry = gradient(self.objective, state.params, *placed, state.carry)
        directions, optimizer = self.optimizer.update(grads, state.optimizer, trainable(state.params, roles))

        def move(path: tuple[Any, ...], param: Array, direction: Array | None, role: Role) -> Array:
            pace = self.objective.paces.get(path[0].key, 1.0)
            return param if direction is None else param - pace * rates[role.value] * direction

        params = jax.tree.map_with_path(move, state.params, directions, roles)
        return State(params, optimizer, carry), terms | {"gradient_norm": (optax.tree.norm(grads), jnp.ones(()))}
