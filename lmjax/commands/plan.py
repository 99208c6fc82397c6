"""`lmjax plan`: says whether a pretraining run fits on named GPUs or TPUs, and how long it would take."""

import logging
import math
from typing import Any

from lmjax.commands.plan_report import show_plan
from lmjax.common.arrays import DTypeName
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.pretraining.config import PretrainConfig
from lmjax.pretraining.planning import Phase, RunPlan, find_settings_that_fit, plan_run
from lmjax.training.planning.topologies import find_topology
from lmjax.training.precision import fastest_dtype

logger = logging.getLogger(__name__)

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
    """Returns the figures of the run and of each phase. If it does not fit, "remedy" has flags that make it fit."""
    config.check()
    require(0 < config.utilization <= 1, "`utilization` must be above 0, and at most 1.")
    require(0 < config.tokens < math.inf, "`tokens` must be positive.")
    topology = find_topology(config.topology)
    if topology.simulated_platform:
        logger.warning(_MISSING_COMPILER[topology.simulated_platform])
    run_plan = plan_run(config, topology, _choose_dtype(config))
    first = run_plan.phases[0].cost
    largest = run_plan.largest.cost
    result = {
        "parameters": largest.parameters,
        "fsdp": largest.fsdp,
        "bytes_per_device": largest.bytes_per_device,
        "fits": largest.fits,
        "attention": largest.attention,
        "megabytes_per_token": first.megabytes_per_token,
        "max_tokens_per_second": first.max_tokens_per_second,
        "devices": len(topology.devices),
        "device_memory": topology.memory,
        "usable_memory": topology.usable_memory,
        "estimated": topology.simulated_platform is not None,
        "days": run_plan.days(config.utilization, config.tokens),
        "remedy": _remedy_flags(run_plan),
        "phases": [_phase_result(phase) for phase in run_plan.phases],
    }
    show_plan(result, topology.chip, _describe_duration(config, run_plan))
    return result


def _choose_dtype(config: PlanConfig) -> DTypeName:
    if config.dtype:
        return config.dtype
    if config.topology == "local":
        return fastest_dtype()
    return "bfloat16"


def _phase_result(phase: Phase) -> dict[str, Any]:
    cost = phase.cost
    return {
        "state_bytes": cost.state_bytes,
        "tokens": cost.tokens,
        "model_flops": cost.model_flops,
        "flops": cost.flops,
        "collectives": cost.collectives,
        "megabytes_per_token": cost.megabytes_per_token,
        "max_tokens_per_second": cost.max_tokens_per_second,
        "bytes_per_device": cost.bytes_per_device,
        "remat": cost.remat,
        "fits": cost.fits,
        "attention": cost.attention,
        "share": phase.share,
    }


def _remedy_flags(run_plan: RunPlan) -> str | None:
    if run_plan.largest.cost.fits:
        return None
    changes = find_settings_that_fit(run_plan)
    if changes is None:
        return None
    return " ".join(f"--{name}={str(value).lower()}" for name, value in changes.items())


def _describe_duration(config: PlanConfig, run_plan: RunPlan) -> str | None:
    days = run_plan.days(config.utilization, config.tokens)
    if days is None or config.train.minutes:
        return None
    description = f"It takes {days:.3g} days at {config.utilization:.0%} of the peak FLOPs"
    if config.train.epochs:
        description += f" on a corpus of `tokens={config.tokens:g}`"
    fewest_days = run_plan.fewest_days(config.tokens)
    if fewest_days is None or fewest_days <= days:
        return f"{description}."
    return f"{description}. The bound on speed is below that share, and allows no fewer than {fewest_days:.3g} days."
