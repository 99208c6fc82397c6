"""Compiling a run's training step for devices that are not at hand, to learn whether it fits and how long it takes."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax

from lmjax.commands.plan_report import show_plan
from lmjax.common.errors import require
from lmjax.config.presets import override
from lmjax.config.settings import settings
from lmjax.models.static_encoder import VectorsConfig
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.weights import count_parameters
from lmjax.pretraining.config import PretrainConfig
from lmjax.pretraining.recipes.catalog import abstract_objective
from lmjax.training.chips import Chip
from lmjax.training.memory import bytes_on_device, program_bytes
from lmjax.training.mesh import default_fsdp_size
from lmjax.training.planning.collectives import summarize_collectives
from lmjax.training.planning.hlo import parse_hlo
from lmjax.training.planning.topologies import Topology, find_topology
from lmjax.training.planning.traffic import list_kernels
from lmjax.training.precision import fastest_dtype
from lmjax.training.sparse_step import SparseStepper
from lmjax.training.stepper import CompiledStep, DeviceBatch, DeviceStepper
from lmjax.training.stepper_choice import make_stepper

logger = logging.getLogger(__name__)

Phase = dict[str, Any]
"""The figures of a step at one of the run's row lengths."""

_SECONDS_IN_DAY = 86_400
_MISSING_COMPILER = {
    "tpu": "libtpu is not installed, so the TPU's program is compiled by XLA for as many simulated devices, and the"
    " memory is an estimate. For the TPU's own compiler, on Linux: pip install 'lmjax[tpu]'",
    "gpu": "JAX's CUDA plugin is not loaded, so the GPU's program is compiled by XLA for as many simulated devices. The"
    " memory is an estimate, and there is no bound on speed. For the GPU's own compiler, which needs Linux and no GPU:"
    " pip install 'lmjax[cuda]'. If it is installed and JAX has already failed to load it, set JAX_PLATFORMS=cpu.",
}


@settings
class PlanConfig(PretrainConfig):
    """Compiles the training step for named GPUs or TPUs, without them or a corpus, and says whether it fits."""

    topology: str = ""
    """GPUs, such as h100-8, h200-1 or a100-16; a TPU slice, such as v5e-8 or v4-32; or local, for this machine."""
    utilization: float = 0.4
    """The share of the chips' peak FLOPs at which the days are reckoned."""
    tokens: float = 1e9
    """The size of the corpus, for a budget in epochs."""


def plan(config: PlanConfig) -> dict[str, Any]:
    """Each phase's figures, and those of the whole run. If it does not fit, `remedy` has flags with which it would."""
    config.check()
    require(0 < config.utilization <= 1, "`utilization` must be above 0, and at most 1.")
    require(0 < config.tokens < math.inf, "`tokens` must be positive.")
    topology = find_topology(config.topology)
    if topology.simulated_platform:
        logger.warning(_MISSING_COMPILER[topology.simulated_platform])
    phases = {
        progress: _plan_phase(config, topology, progress) | {"share": share}
        for progress, share in _phase_shares(config).items()
    }
    largest = max(phases, key=lambda progress: phases[progress]["bytes_per_device"])
    result = {name: phases[largest][name] for name in ("parameters", "fsdp", "bytes_per_device", "fits", "attention")}
    result |= {name: phases[0.0][name] for name in ("megabytes_per_token", "max_tokens_per_second")}
    result |= {
        "devices": len(topology.devices),
        "device_memory": topology.memory,
        "usable_memory": topology.usable_memory,
        "estimated": bool(topology.simulated_platform),
        "days": _days(config, topology, list(phases.values())),
        "remedy": None if result["fits"] else _remedy(config, topology, largest, phases[largest]),
        "phases": [
            {name: value for name, value in phase.items() if name not in ("parameters", "fsdp")}
            for phase in phases.values()
        ],
    }
    show_plan(result, topology.chip, _describe_days(config, result["days"], list(phases.values())))
    return result


def _phase_shares(config: PlanConfig) -> dict[float, float]:
    """Gives each phase's share of the steps, by a point of the run's progress that lies in it."""
    final_share = getattr(config.data, "final_length", None) and getattr(config.data, "final_share", 0)
    if not final_share:
        return {0.0: 1.0}
    return {0.0: 1 - final_share, 1.0: final_share}


def _plan_phase(config: PlanConfig, topology: Topology, progress: float) -> Phase:
    dtype = config.dtype or (fastest_dtype() if config.topology == "local" else "bfloat16")
    objective = abstract_objective(config, dtype, len(topology.devices))
    train = config.train
    if topology.machine_size and not train.fsdp:
        train = replace(train, fsdp=default_fsdp_size(objective.shapes, len(topology.devices), topology.machine_size))
    stepper = make_stepper(objective, train, topology.devices, topology.simulated_platform)
    batch = objective.batch(0, progress)
    placed = stepper.batch_shapes(batch)
    phase = {
        "parameters": count_parameters(objective.shapes),
        "fsdp": stepper.mesh.shape["fsdp"],
        "state_bytes": bytes_on_device(stepper.shapes),
        "tokens": int(batch["tokens"].sum()),
        "model_flops": stepper.flops(placed)[0],
        "flops": None,
        "collectives": {},
        "megabytes_per_token": None,
        "max_tokens_per_second": None,
    }
    logger.info(f"Compiling a step of {len(batch['tokens']):,} rows and {phase['tokens']:,} tokens.")
    try:
        with _without_cache_entries():
            step = stepper.compile_within(placed, topology.usable_memory)
    except jax.errors.JaxRuntimeError as error:  # The TPU's compiler refuses what does not fit.
        if not re.search(r"RESOURCE_EXHAUSTED.*\bhbm\b", str(error), re.IGNORECASE):
            raise
        used = re.search(r"Used ([\d.]+)G", str(error))
        phase["bytes_per_device"] = max(int(float(used[1]) * 2**30) if used else 0, topology.memory)
        phase["remat"] = config.train.remat is not False
    else:
        phase["bytes_per_device"] = program_bytes(step.program)
        phase["remat"] = step.remat
        phase["collectives"] = summarize_collectives(step.program.as_text())
        if stepper.execution.device.platform == "gpu":
            phase |= _gpu_figures(step, phase, topology.chip, stepper.mesh.size)
            if isinstance(
                stepper, SparseStepper
            ):  # It writes a few rows of its tables, which the count takes as whole.
                phase |= {"megabytes_per_token": None, "max_tokens_per_second": None}
        else:
            phase["flops"] = _compiled_flops(step, stepper, placed)
    phase["fits"] = phase["bytes_per_device"] <= topology.usable_memory
    phase["attention"] = stepper.execution.chosen_kernels.get("attention")
    return phase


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


def _compiled_flops(step: CompiledStep, stepper: DeviceStepper, placed: DeviceBatch) -> float:
    """XLA counts a loop's body once, so the products of its other iterations are added."""
    with_all_iterations, with_one_iteration = stepper.flops(placed, step.remat)
    costs: Any = step.program.cost_analysis()
    return costs["flops"] * stepper.mesh.size + with_all_iterations - with_one_iteration


def _gpu_figures(step: CompiledStep, phase: Phase, chip: Chip | None, devices: int) -> Phase:
    """The bound takes the model's products and the other kernels to run one after the other, each at its best rate."""
    on_each_device = list_kernels(parse_hlo(step.program.as_text() or ""))
    traffic = devices * sum(kernel.bytes for kernel in on_each_device)
    figures: Phase = {
        "flops": devices * sum(kernel.flops for kernel in on_each_device),
        "megabytes_per_token": traffic / phase["tokens"] / 1e6,
    }
    if chip and chip.sustained_teraflops and chip.sustained_terabytes_per_second:
        product_seconds = phase["model_flops"] / (devices * chip.sustained_teraflops * 1e12)
        traffic_seconds = traffic / (devices * chip.sustained_terabytes_per_second * 1e12)
        figures["max_tokens_per_second"] = phase["tokens"] / (product_seconds + traffic_seconds)
    return figures


def _days(config: PlanConfig, topology: Topology, phases: list[Phase]) -> float | None:
    train = config.train
    if train.minutes or not topology.chip:
        return train.minutes and train.minutes / 1440
    # Word vectors' steps move rows of tables, so their FLOPs say nothing of the time.
    if isinstance(config.model, VectorsConfig):
        return None
    flops = _steps(config, phases) * sum(phase["share"] * phase["model_flops"] for phase in phases)
    return flops / (topology.chip.teraflops * 1e12 * len(topology.devices) * config.utilization) / _SECONDS_IN_DAY


def _describe_days(config: PlanConfig, days: float | None, phases: list[Phase]) -> str | None:
    if days is None or config.train.minutes:
        return None
    corpus = f" on a corpus of `tokens={config.tokens:g}`" if config.train.epochs else ""
    description = f"It takes {days:.3g} days at {config.utilization:.0%} of the peak FLOPs{corpus}."
    if not all(phase["max_tokens_per_second"] for phase in phases):
        return description
    step_seconds = sum(phase["share"] * phase["tokens"] / phase["max_tokens_per_second"] for phase in phases)
    fewest_days = _steps(config, phases) * step_seconds / _SECONDS_IN_DAY
    if fewest_days <= days:
        return description
    return f"{description} The bound is lower than that share, and allows no fewer than {fewest_days:.3g} days."


def _steps(config: PlanConfig, phases: list[Phase]) -> float:
    return config.train.steps or (config.train.epochs or 1) * config.tokens / phases[0]["tokens"]


def _savings(config: PlanConfig, devices: int, phase: Phase) -> Iterator[dict[str, Any]]:
    """Gives ever more of the settings that save memory and leave the run the same."""
    changes: dict[str, Any] = {}
    if isinstance(config.model, TransformerConfig) and not phase["remat"]:
        changes = {"train.remat": True}
        yield changes
    if phase["fsdp"] < devices:
        changes = changes | {"train.fsdp": devices}
        yield changes
    if not hasattr(config.data, "length"):  # Word vectors take no micro-batches.
        return
    rows = config.train.batch // devices
    micro_batches = config.train.accumulation
    for more in range(micro_batches + 1, rows + 1):
        if rows % more == 0 and (more >= 2 * micro_batches or more == rows):
            micro_batches = more
            yield changes | {"train.accumulation": micro_batches}


def _remedy(config: PlanConfig, topology: Topology, progress: float, phase: Phase) -> str | None:
    """Compiles with ever more savings until the step fits, and passes over those that cannot be enough."""
    logger.info(f"That does not fit: it needs {phase['bytes_per_device'] / 2**30:.3g} GiB.")
    last = phase
    last_accumulation = config.train.accumulation
    for changes in _savings(config, len(topology.devices), phase):
        accumulation = changes.get("train.accumulation", last_accumulation)
        # Micro-batches at best divide the memory by their number, and leave the training state as it is.
        least_bytes = max(last["bytes_per_device"] * last_accumulation / accumulation, last["state_bytes"])
        if accumulation > last_accumulation and least_bytes > topology.usable_memory:
            continue
        flags = " ".join(f"`{name}={str(value).lower()}`" for name, value in changes.items())
        logger.info(f"Trying {flags}.")
        # A run that is left to choose ends up with `remat` where it must, so only that form is compiled.
        last = _plan_phase(override(config, {"train.remat": phase["remat"]} | changes), topology, progress)
        last_accumulation = accumulation
        if last["fits"]:
            return flags
    return None
