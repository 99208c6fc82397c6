"""Keeps the training state on the devices, and compiles the step that advances it, for one device or for many.

What a step computes is in the subclasses: `step.py` for most models, and `sparse_step.py` for word vectors.
"""

import logging
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from lmjax.common import randomness
from lmjax.common.arrays import Array, Batch, LossTerms, Params
from lmjax.common.programs import SharedJit
from lmjax.nn.execution import ExecutionConfig
from lmjax.training import hosts, sharding
from lmjax.training.batch_layout import BatchLayout, take_rows
from lmjax.training.chips import find_chip
from lmjax.training.compiler import compiler_options, default_execution
from lmjax.training.config import TrainConfig
from lmjax.training.flops import matmul_flops
from lmjax.training.memory import bytes_in_use, bytes_on_device, program_bytes, usable_memory
from lmjax.training.objective import BaseObjective
from lmjax.training.optimizers import peak_learning_rates

logger = logging.getLogger(__name__)

ObjectiveT = TypeVar("ObjectiveT", bound=BaseObjective)


class TrainState(NamedTuple):
    """The arrays that a step changes. The fields' names are those of a checkpoint's folders."""

    params: Params
    optimizer: optax.OptState
    carry: Any = ()
    """A recurrent model's hidden state, which is sharded as the batch's rows are."""


class DeviceBatch(NamedTuple):
    """A batch on the devices. Every array is `[micro-batch, row, ...]`."""

    micro_batches: Batch
    dropout_keys: Array


class CompiledStep(NamedTuple):
    """A step's program, and whether it recomputes blocks in the backward pass."""

    program: jax.stages.Compiled
    remat: bool


class _CachedStep(NamedTuple):
    program: jax.stages.Compiled
    seconds_at_peak: float | None


class DeviceStepper(ABC, Generic[ObjectiveT]):
    """Makes the training state, puts batches on the devices, and takes steps.

    In the state, a sharded embedding table may have rows of padding. A checkpoint has none, so it suits any mesh.
    """

    is_dense: ClassVar[bool] = True
    """Whether a step multiplies by whole matrices. Only then do FLOPs predict time, or micro-batches save memory."""

    def __init__(
        self, objective: ObjectiveT, config: TrainConfig, mesh: Mesh, simulated_platform: str | None = None
    ) -> None:
        self.objective = objective
        self.config = config
        self.mesh = mesh
        self.layout = BatchLayout(mesh, config.accumulation, objective.rows_per_group)
        self.execution = replace(default_execution(mesh, simulated_platform), remat=bool(config.remat))
        if config.scan is not None:
            self.execution = replace(self.execution, scan=config.scan)
        self._steps_by_shape: dict[tuple, _CachedStep] = {}

    def __call__(
        self, state: TrainState, batch: DeviceBatch, learning_rate_factor: float
    ) -> tuple[TrainState, LossTerms]:
        """Starts one step, and returns the next state and the losses without waiting. It overwrites `state`."""
        return self._cached_step(batch).program(state, batch, self._learning_rates(learning_rate_factor))

    @abstractmethod
    def _initial_state(self, params: Params) -> TrainState:
        """Returns the state of a new run that starts from these weights."""

    @abstractmethod
    def _step(
        self, state: TrainState, batch: DeviceBatch, learning_rates: dict[str, Array], execution: ExecutionConfig
    ) -> tuple[TrainState, LossTerms]:
        """Computes one step. `learning_rates` has a rate for each kind of parameter, keyed by `Role.value`."""

    @abstractmethod
    def _gradients(self, state: TrainState, batch: DeviceBatch, execution: ExecutionConfig) -> Any:
        """Computes the forward and backward passes of a step, without the update."""

    # The state.

    @cached_property
    def shapes(self) -> TrainState:
        """The shapes, dtypes and shardings of the state between steps."""
        padded = jax.tree.map(lambda x: sharding.with_padded_sharding(x, self.mesh), self.objective.shapes)
        return self._state_shapes(padded)

    @cached_property
    def checkpoint_shapes(self) -> TrainState:
        """The shapes, dtypes and shardings that a checkpoint is restored into."""
        return self._state_shapes(self.objective.shapes)

    def init(self) -> TrainState:
        """Returns the state of a new run."""
        initial_state = SharedJit(
            self._initial_state, self.mesh, donate_argnums=0, out_shardings=_shardings(self.shapes)
        )
        return initial_state(self._initial_params())

    def to_checkpoint(self, state: TrainState) -> TrainState:
        """Removes the padding of the state's tables."""
        return jax.tree.map(_resize, state, self.checkpoint_shapes)

    def from_checkpoint(self, state: TrainState) -> TrainState:
        """Pads the tables of a restored state."""
        return jax.tree.map(_resize, state, self.shapes)

    def _initial_params(self) -> Params:
        """Initialises new weights directly in their shards, and sends each device its shard of the pretrained ones."""
        targets, structure = jax.tree.flatten(self.shapes.params)
        pretrained = {}

        def draw_fresh() -> dict[int, Array]:
            fresh = {}
            for index, (leaf, target) in enumerate(zip(jax.tree.leaves(self.objective.init()), targets, strict=True)):
                if isinstance(leaf, jax.core.Tracer):
                    fresh[index] = jax.lax.with_sharding_constraint(
                        sharding.pad_or_trim_table(leaf, target), target.sharding
                    )
                else:  # As an output, it would be compiled into the program as a constant.
                    pretrained[index] = leaf
            return fresh

        leaves = SharedJit(draw_fresh, self.mesh)()
        leaves |= {index: sharding.from_host(leaf, targets[index]) for index, leaf in pretrained.items()}
        return jax.tree.unflatten(structure, [leaves[index] for index in range(len(targets))])

    def _state_shapes(self, param_shapes: Params) -> TrainState:
        unsharded = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), param_shapes)
        state = jax.eval_shape(self._initial_state, unsharded)
        carry = jax.tree.map(lambda x: x.update(sharding=sharding.row_sharding(self.mesh)), state.carry)
        return jax.tree.map(lambda x: sharding.with_sharding(x, self.mesh), state)._replace(carry=carry)

    # Batches.

    def load_batch(self, step: int, progress: float) -> tuple[DeviceBatch, int]:
        """Returns a step's batch on the devices, and its number of tokens. `progress` is the run's share done."""
        if self.mesh.is_multi_process and self.objective.supports_partial_batches:
            return self._load_local_rows(step, progress)
        batch = self.objective.batch(step, progress)
        return self.put_batch(batch, step), int(batch["tokens"].sum())

    def put_batch(self, batch: Batch, step: int) -> DeviceBatch:
        """Puts a whole batch on the devices, with the step's dropout keys."""
        dropout_keys = self._dropout_keys(step, np.arange(len(batch["tokens"])))
        return DeviceBatch(*self.layout.put((batch, dropout_keys)))

    def batch_shapes(self, batch: Batch) -> DeviceBatch:
        """Returns the shapes, dtypes and shardings that `put_batch` would give."""
        dropout_keys = self._dropout_keys(0, np.arange(len(batch["tokens"])))
        return DeviceBatch(*self.layout.shapes((batch, dropout_keys)))

    def _load_local_rows(self, step: int, progress: float) -> tuple[DeviceBatch, int]:
        """Makes only this host's rows of a batch. The whole batch's number of tokens is estimated from them."""
        objective: Any = self.objective
        batch_size = objective.batch_size
        rows = self.layout.local_rows(batch_size)
        real_rows = rows[rows < batch_size]
        if len(real_rows) == 0:  # This host has only padding, whose shapes it learns from another host's rows.
            real_rows = np.arange(batch_size - objective.rows_per_group, batch_size)
        batch = objective.batch(step, progress, real_rows)
        # An index past the end of the batch gives a row of zeros.
        indices = np.where(rows < batch_size, np.arange(rows.size).reshape(rows.shape), len(real_rows))
        local_batch = jax.tree.map(lambda x: take_rows(x, indices), batch)
        device_batch = DeviceBatch(*self.layout.put_local((local_batch, self._dropout_keys(step, rows))))
        return device_batch, int(batch["tokens"].mean() * batch_size)

    def _dropout_keys(self, step: int, rows: np.ndarray) -> np.ndarray:
        """A key depends on the row's index in the whole batch, so dropout is the same on any number of devices."""
        return randomness.bits(self.config.seed, "dropout", step, rows).astype(np.uint32)

    def _learning_rates(self, factor: float) -> dict[str, np.float32]:
        return {role: np.float32(peak * factor) for role, peak in peak_learning_rates(self.config).items()}

    # Compilation.

    def compile(self, state: TrainState, batch: DeviceBatch) -> float | None:
        """Compiles the step if the batch has a new shape. Returns its seconds at the chips' peak FLOPs, if known."""
        return self._cached_step(batch).seconds_at_peak

    def trace(self, batch: DeviceBatch, remat: bool = False) -> jax.stages.Traced:
        """Traces a step. Blocks are recomputed in the backward pass if `remat` or the config says so."""
        return self._jit_step(remat).trace(self.shapes, batch, self._learning_rates(0.0))

    def _compile_step(self, batch: DeviceBatch, remat: bool = False) -> jax.stages.Compiled:
        return self._jit_step(remat).compile(self.shapes, batch, self._learning_rates(0.0))

    def _jit_step(self, remat: bool) -> SharedJit:
        execution = replace(self.execution, remat=remat or self.execution.remat)

        def step(state: TrainState, batch: DeviceBatch, learning_rates: dict[str, Array]) -> Any:
            return self._step(state, batch, learning_rates, execution)

        return SharedJit(
            step,
            self.mesh,
            donate_argnums=0,
            out_shardings=(_shardings(self.shapes), sharding.replicated_sharding(self.mesh)),
            compiler_options=compiler_options(execution),
        )

    def compile_within(self, batch: DeviceBatch, memory: int) -> CompiledStep:
        """Compiles a step. If `train.remat` is unset, remat is turned on when the step exceeds `memory` bytes."""
        if self.config.remat is not None or not self.objective.supports_remat:
            return CompiledStep(self._compile_step(batch), self.execution.remat)
        try:
            program = self._compile_step(batch)
            fits = program_bytes(program) <= memory
        except jax.errors.JaxRuntimeError as error:  # A TPU's compiler refuses a step that is too large.
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            fits = False
        if all(hosts.all_gather(fits)):
            return CompiledStep(program, remat=False)
        logger.info(f"A step needs more than {memory / 2**30:.1f} GiB, so it is compiled with `train.remat`.")
        return CompiledStep(self._compile_step(batch, remat=True), remat=True)

    def flops(self, batch: DeviceBatch, remat: bool = False) -> tuple[float, float]:
        """Counts the FLOPs of the gradient's matrix products: with all iterations of each loop, and with only one."""
        execution = replace(self.execution, remat=remat, fused_attention=False, chosen_kernels={})
        return matmul_flops(lambda state, batch: self._gradients(state, batch, execution), self.shapes, batch)

    def _cached_step(self, batch: DeviceBatch) -> _CachedStep:
        shapes = tuple(x.shape for x in jax.tree.leaves(batch))
        if shapes not in self._steps_by_shape:
            self._steps_by_shape[shapes] = _CachedStep(self._compile_and_log(batch), self._seconds_at_peak(batch))
        return self._steps_by_shape[shapes]

    def _compile_and_log(self, batch: DeviceBatch) -> jax.stages.Compiled:
        logged_kernels = dict(self.execution.chosen_kernels)
        memory = self._memory_for_step()
        program = self.compile_within(batch, memory).program
        needed = program_bytes(program)
        if needed > memory:
            logger.warning(
                f"A step needs {needed / 2**30:.1f} GiB on a device that has {memory / 2**30:.1f} to spare."
                " `lmjax plan --topology=local` finds settings with which it fits, such as `train.accumulation`."
            )
        for name, kernel in self.execution.chosen_kernels.items() - logged_kernels.items():
            logger.info(f"{name.capitalize()}: {kernel}.")
        return program

    def _seconds_at_peak(self, batch: DeviceBatch) -> float | None:
        chip = find_chip(self.execution.device.device_kind)
        if chip is None:
            return None
        flops, _ = self.flops(batch)
        return flops / (chip.teraflops * 1e12 * self.mesh.size)

    def _memory_for_step(self) -> int:
        """Returns the bytes that a device has left for a step, which include the training state's."""
        device = self.mesh.local_devices[0]
        state_bytes = bytes_on_device(self.shapes)
        # Other arrays, such as the pretrained weights, may lie on the device too.
        reserved = max(bytes_in_use(device) - state_bytes, 0)
        if self.config.patience or self.config.average > 1:  # Each keeps a copy of the weights.
            reserved += bytes_on_device(self.shapes.params)
        if device.platform == "cpu":  # A checkpoint's copy of the state is written while the steps go on.
            reserved += state_bytes
        return usable_memory(device) - reserved


def _shardings(shapes: TrainState) -> TrainState:
    return jax.tree.map(lambda x: x.sharding, shapes)


def _resize(array: Array, target: jax.ShapeDtypeStruct) -> Array:
    if array.shape == target.shape:
        return array
    return jax.jit(sharding.pad_or_trim_table, static_argnums=1, out_shardings=target.sharding)(array, target)
