"""The training state on the devices, and a compiled step of it: the same program for one device or many."""

import logging
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from lmjax.common import randomness
from lmjax.common.arrays import Array, Batch, LossTerms, Params
from lmjax.nn.execution import ExecutionConfig
from lmjax.training import hosts
from lmjax.training import sharding as devices
from lmjax.training.chips import find_chip
from lmjax.training.compiler import compiler_options
from lmjax.training.config import TrainConfig
from lmjax.training.flops import matmul_flops
from lmjax.training.memory import bytes_in_use, bytes_on_device, program_bytes, usable_memory
from lmjax.training.objective import BaseObjective, Divisible
from lmjax.training.optimizers import peak_rates

logger = logging.getLogger(__name__)

T = TypeVar("T", bound=BaseObjective)
DeviceBatch = tuple[Batch, Array]
"""A batch `[micro-batch, row, ...]` and its rows' dropout keys."""


class TrainState(NamedTuple):
    params: Params
    optimizer: optax.OptState
    carry: Any = ()
    """A recurrent objective's, spread over the devices as the batch's rows are."""


class CompiledStep(NamedTuple):
    """A step's program, and whether it computes blocks again in the backward pass."""

    program: jax.stages.Compiled
    remat: bool


class DeviceStepper(ABC, Generic[T]):
    """Makes the training state, puts batches on the devices, and takes steps.

    Between steps a sharded table may have rows of padding. `exported` and `imported` take them off and put them on.
    """

    def __init__(self, objective: T, config: TrainConfig, mesh: Mesh, pretend: str | None = None) -> None:
        self.objective, self.config, self.mesh = objective, config, mesh
        scan = (pretend or mesh.devices.flat[0].platform) == "tpu" if config.scan is None else config.scan
        self.execution = ExecutionConfig(mesh, bool(config.remat), scan, simulated_platform=pretend)
        self._compiled: dict[Any, tuple[jax.stages.Compiled, float | None]] = {}

    @cached_property
    def checkpoint_shapes(self) -> TrainState:
        """With their layout, to restore a checkpoint into."""
        return self._laid_out(self.objective.shapes)

    @cached_property
    def shapes(self) -> TrainState:
        return self._laid_out(jax.tree.map(lambda x: devices.with_padded_sharding(x, self.mesh), self.objective.shapes))

    def init(self) -> TrainState:
        """`objective.init` is traced, so each device makes its own share of fresh weights. It is sent the rest."""
        likes, structure = jax.tree.leaves(self.shapes.params), jax.tree.structure(self.shapes.params)
        params: list[Any] = [None] * len(likes)

        def fresh() -> dict[int, Array]:
            params[:] = jax.tree.leaves(self.objective.init())
            made = {n: devices.resize_rows(x, likes[n]) for n, x in enumerate(params) if isinstance(x, jax.core.Tracer)}
            return {n: jax.lax.with_sharding_constraint(x, likes[n].sharding) for n, x in made.items()}

        made = jax.jit(fresh)()
        params = [made[n] if n in made else devices.from_host(x, likes[n]) for n, x in enumerate(params)]
        start = jax.jit(self._start, donate_argnums=0, out_shardings=_shardings(self.shapes))
        return start(jax.tree.unflatten(structure, params))

    def to_checkpoint(self, state: TrainState) -> TrainState:
        return jax.tree.map(_moved, state, self.checkpoint_shapes)

    def from_checkpoint(self, state: TrainState) -> TrainState:
        return jax.tree.map(_moved, state, self.shapes)

    def load_batch(self, step: int, progress: float) -> tuple[DeviceBatch, int]:
        """A step's batch on the devices, and its tokens; with several hosts, as judged from this one's rows."""
        objective = self.objective
        if not (self.mesh.is_multi_process and isinstance(objective, Divisible)):
            batch = objective.batch(step, progress)
            return self.put_batch(batch, step), int(batch["tokens"].sum())
        size = objective.batch_size
        rows = devices.local_row_indices(size, self.mesh, self.config.accumulation)
        real = np.minimum(rows[(rows < size) | (rows == rows.min())], size - 1)
        batch, places = objective.batch(step, progress, real), np.arange(rows.size).reshape(rows.shape)
        own = jax.tree.map(lambda x: devices.take_rows(x, np.where(rows < size, places, len(real))), batch)
        return devices.local_batch_to_devices((own, self._keys(step, rows)), self.mesh), int(
            batch["tokens"].mean() * size
        )

    def put_batch(self, batch: Batch, step: int) -> DeviceBatch:
        keys = self._keys(step, np.arange(len(batch["tokens"])))
        return devices.batch_to_devices((batch, keys), self.mesh, self.config.accumulation)

    def batch_shapes(self, batch: Batch) -> DeviceBatch:
        """What `place` would give."""
        parts, sharding = self.config.accumulation, devices.batch_sharding(self.mesh)

        def like(x: np.ndarray) -> jax.ShapeDtypeStruct:
            shape = (parts, -(-len(x) // (parts * self.mesh.size)) * self.mesh.size, *x.shape[1:])
            return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(x.dtype), sharding=sharding)

        return jax.tree.map(like, (batch, self._keys(0, np.arange(len(batch["tokens"])))))

    def trace(self, placed: DeviceBatch, remat: bool = False) -> jax.stages.Traced:
        """Traces a step. With `remat`, or if the config asks for that, blocks are computed again for the gradient."""
        execution = replace(self.execution, remat=remat or self.execution.remat)

        def step(state: TrainState, placed: DeviceBatch, rates: dict[str, Array]) -> tuple[TrainState, LossTerms]:
            return self._update(state, placed, rates, execution)

        layout = (_shardings(self.shapes), devices.replicated_sharding(self.mesh))
        jitted = jax.jit(step, donate_argnums=0, out_shardings=layout, compiler_options=compiler_options(execution))
        return jitted.trace(self.shapes, placed, self._rates(0.0))

    def compile_within(self, placed: DeviceBatch, memory: int) -> CompiledStep:
        """Compiles a step. If the config leaves `remat` open, a step that exceeds `memory` bytes gets it."""
        traced = self.trace(placed)
        is_transformer = "attention" in self.execution.chosen_kernels  # No other model has blocks to compute again.
        if self.config.remat is not None or not is_transformer:
            return CompiledStep(traced.lower().compile(), self.execution.remat)
        try:
            program = traced.lower().compile()
            fits = program_bytes(program) <= memory
        except jax.errors.JaxRuntimeError as error:  # A TPU's compiler refuses a step that is too large.
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            fits = False
        if all(hosts.all_gather(fits)):
            return CompiledStep(program, remat=False)
        logger.info(f"A step needs more than {memory / 2**30:.1f} GiB, so it is compiled with `train.remat`.")
        return CompiledStep(self.trace(placed, remat=True).lower().compile(), remat=True)

    def flops(self, placed: DeviceBatch, remat: bool = False) -> tuple[float, float]:
        """The `product_flops` of a gradient."""
        execution = replace(self.execution, remat=remat, fused_attention=False, chosen_kernels={})
        return matmul_flops(lambda state, placed: self._gradient(state, placed, execution), self.shapes, placed)

    def compile(self, state: TrainState, placed: DeviceBatch) -> float | None:
        """Compiles the step for each new shape of batch. Gives its seconds at the chips' peak, if that is known."""
        shapes = _shapes(placed)
        if shapes not in self._compiled:
            logged = dict(self.execution.chosen_kernels)
            memory = self._memory_for_step()
            step = self.compile_within(placed, memory)
            if (needed := program_bytes(step.program)) > memory:
                logger.warning(
                    f"A step needs {needed / 2**30:.1f} GiB on a device that has {memory / 2**30:.1f} to spare."
                    " `lmjax plan --topology=local` finds flags with which it fits, such as `train.accumulation`."
                )
            for name, choice in self.execution.chosen_kernels.items() - logged.items():
                logger.info(f"{name.capitalize()}: {choice}.")
            chip = find_chip(self.execution.device.device_kind)
            seconds_at_peak = chip and self.flops(placed)[0] / (chip.teraflops * 1e12 * self.mesh.size)
            self._compiled[shapes] = step.program, seconds_at_peak
        return self._compiled[shapes][1]

    def __call__(self, state: TrainState, placed: DeviceBatch, rate_share: float) -> tuple[TrainState, LossTerms]:
        """Consumes the state and gives the next, without waiting for it."""
        self.compile(state, placed)
        return self._compiled[_shapes(placed)][0](state, placed, self._rates(rate_share))

    def _memory_for_step(self) -> int:
        """Gives the bytes that a device has left for a step, which include the training state's."""
        device = self.mesh.local_devices[0]
        state = bytes_on_device(self.shapes)
        taken = max(bytes_in_use(device) - state, 0)  # Other arrays, such as the starting weights, lie there too.
        if self.config.patience:  # Early stopping keeps a copy of the best weights.
            taken += bytes_on_device(self.shapes.params)
        if device.platform == "cpu":  # A checkpoint's copy of the state is written while the steps go on.
            taken += state
        return usable_memory(device) - taken

    def _keys(self, step: int, rows: np.ndarray) -> np.ndarray:
        """They depend on the step and the global row alone."""
        return randomness.bits(self.config.seed, "dropout", step, rows).astype(np.uint32)

    def _rates(self, share: float) -> dict[str, np.float32]:
        return {role: np.float32(peak * share) for role, peak in peak_rates(self.config).items()}

    def _laid_out(self, params: Params) -> TrainState:
        state = jax.eval_shape(self._start, jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), params))
        carry = jax.tree.map(lambda x: x.update(sharding=devices.row_sharding(self.mesh)), state.carry)
        return jax.tree.map(lambda x: devices.with_sharding(x, self.mesh), state)._replace(carry=carry)

    @abstractmethod
    def _start(self, params: Params) -> TrainState: ...

    @abstractmethod
    def _gradient(self, state: TrainState, placed: DeviceBatch, execution: ExecutionConfig) -> Any: ...

    @abstractmethod
    def _update(
        self, state: TrainState, placed: DeviceBatch, rates: dict[str, Array], execution: ExecutionConfig
    ) -> tuple[TrainState, LossTerms]: ...


def _shapes(placed: DeviceBatch) -> tuple:
    return tuple(x.shape for x in jax.tree.leaves(placed))


def _shardings(shapes: TrainState) -> TrainState:
    return jax.tree.map(lambda x: x.sharding, shapes)


def _moved(x: Array, like: jax.ShapeDtypeStruct) -> Array:
    if x.shape == like.shape:
        return x
    return jax.jit(devices.resize_rows, static_argnums=1, out_shardings=like.sharding)(x, like)
