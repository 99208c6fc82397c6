"""Compiles a training step for given accelerators, and reads the step's memory, FLOPs and communication."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import jax

from lmjax.training.chips import Chip
from lmjax.training.config import TrainConfig
from lmjax.training.memory import bytes_on_device, program_bytes
from lmjax.training.mesh import default_fsdp_size
from lmjax.training.objective import BaseObjective
from lmjax.training.planning.collectives import summarize_collectives
from lmjax.training.planning.hlo import parse_hlo
from lmjax.training.planning.topologies import Topology
from lmjax.training.planning.traffic import list_kernels
from lmjax.training.stepper import CompiledStep, DeviceBatch, DeviceStepper
from lmjax.training.stepper_choice import make_stepper

logger = logging.getLogger(__name__)


@dataclass
class StepCost:
    """What one training step takes. FLOPs and speeds are totals over all devices."""

    parameters: int
    fsdp: int
    """The number of devices that share one copy of the weights."""
    state_bytes: int
    """One device's bytes of weights and optimizer state."""
    tokens: int
    model_flops: float
    """The FLOPs of the model's matrix products, forward and backward, with nothing recomputed."""
    is_dense: bool
    """Whether the step multiplies by whole matrices. A step of word vectors only updates rows of tables."""
    supports_remat: bool
    flops: float | None = None
    """The FLOPs of the compiled program."""
    collectives: dict[str, dict[str, int]] = field(default_factory=dict)
    megabytes_per_token: float | None = None
    """On a GPU, the memory traffic outside matrix products."""
    max_tokens_per_second: float | None = None
    """On a GPU, an upper bound on the speed."""
    bytes_per_device: int = 0
    remat: bool = False
    fits: bool = False
    attention: str | None = None
    """The attention kernel, for a transformer."""


def estimate_step_cost(objective: BaseObjective, config: TrainConfig, topology: Topology, progress: float) -> StepCost:
    """Compiles the step that a run would take when the share `progress` of it is done. Nothing is run."""
    if topology.machine_size and not config.fsdp:
        fsdp_size = default_fsdp_size(objective.shapes, len(topology.devices), topology.machine_size)
        config = replace(config, fsdp=fsdp_size)
    stepper = make_stepper(objective, config, topology.devices, topology.simulated_platform)
    batch = objective.batch(0, progress)
    batch_shapes = stepper.batch_shapes(batch)
    model_flops, _ = stepper.flops(batch_shapes)
    cost = StepCost(
        parameters=sum(math.prod(x.shape) for x in jax.tree.leaves(objective.shapes)),
        fsdp=stepper.mesh.shape["fsdp"],
        state_bytes=bytes_on_device(stepper.shapes),
        tokens=int(batch["tokens"].sum()),
        model_flops=model_flops,
        is_dense=stepper.is_dense,
        supports_remat=objective.supports_remat,
    )
    logger.info(f"Compiling a step of {len(batch['tokens']):,} rows and {cost.tokens:,} tokens.")
    try:
        with _without_cache_entries():
            step = stepper.compile_within(batch_shapes, topology.usable_memory)
    except jax.errors.JaxRuntimeError as error:  # The TPU's compiler refuses what does not fit.
        if not re.search(r"RESOURCE_EXHAUSTED.*\bhbm\b", str(error), re.IGNORECASE):
            raise
        cost.bytes_per_device = max(_bytes_in_refusal(str(error)), topology.memory)
        cost.remat = config.remat is not False
    else:
        cost.bytes_per_device = program_bytes(step.program)
        cost.remat = step.remat
        cost.collectives = summarize_collectives(step.program.as_text())
        if stepper.execution.device.platform == "gpu":
            _add_gpu_costs(cost, step, topology.chip, stepper.mesh.size)
        else:
            cost.flops = _compiled_flops(step, stepper, batch_shapes)
    cost.fits = cost.bytes_per_device <= topology.usable_memory
    cost.attention = stepper.execution.chosen_kernels.get("attention")
    return cost


@contextmanager
def _without_cache_entries() -> Iterator[None]:
    """Keeps programs out of JAX's compilation cache, which cannot read back those of compile-only devices."""
    setting = "jax_persistent_cache_min_compile_time_secs"
    before = jax.config.values[setting]
    jax.config.update(setting, math.inf)
    try:
        yield
    finally:
        jax.config.update(setting, before)


def _bytes_in_refusal(message: str) -> int:
    """Returns the memory that the TPU's compiler says a step needs, or 0 if it does not say."""
    gibibytes = re.search(r"Used ([\d.]+)G", message)
    if gibibytes is None:
        return 0
    return int(float(gibibytes[1]) * 2**30)


def _compiled_flops(step: CompiledStep, stepper: DeviceStepper, batch_shapes: DeviceBatch) -> float:
    """Returns XLA's count of FLOPs. It has a loop's body only once, so the other iterations' matmuls are added."""
    with_all_iterations, with_one_iteration = stepper.flops(batch_shapes, step.remat)
    analysis: Any = step.program.cost_analysis()
    return analysis["flops"] * stepper.mesh.size + with_all_iterations - with_one_iteration


def _add_gpu_costs(cost: StepCost, step: CompiledStep, chip: Chip | None, num_devices: int) -> None:
    """Adds up a GPU program's kernels. The speed bound assumes that matmuls and other kernels do not overlap."""
    kernels = list_kernels(parse_hlo(step.program.as_text() or ""))
    cost.flops = num_devices * sum(kernel.flops for kernel in kernels)
    if not cost.is_dense:  # The step writes only a few rows of its tables, but the whole tables would be counted.
        return
    traffic_bytes = num_devices * sum(kernel.bytes for kernel in kernels)
    cost.megabytes_per_token = traffic_bytes / cost.tokens / 1e6
    if chip and chip.sustained_teraflops and chip.sustained_terabytes_per_second:
        matmul_seconds = cost.model_flops / (num_devices * chip.sustained_teraflops * 1e12)
        traffic_seconds = traffic_bytes / (num_devices * chip.sustained_terabytes_per_second * 1e12)
        cost.max_tokens_per_second = cost.tokens / (matmul_seconds + traffic_seconds)
