"""Compiling a run's training step for devices that are not at hand, to learn whether it fits and how long it takes."""

import logging
import math
import re
from collections.abc import Iterator
from typing import Any

import jax

from lmjax.console import log_table
from lmjax.errors import require
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.weights import count_parameters
from lmjax.runs.presets import override
from lmjax.runs.pretrain import method_of
from lmjax.runs.pretrain_config import PretrainConfig
from lmjax.settings import settings
from lmjax.training.collectives import collectives
from lmjax.training.devices import fastest_dtype
from lmjax.training.loop import make_stepper
from lmjax.training.topologies import Topology, find_topology

logger = logging.getLogger(__name__)

_USABLE = 0.95  # of a device's memory; the runtime and the next batch take some
_FOR_MEMORY = {"xla_cpu_enable_concurrency_optimized_scheduler": False}


@settings
class PlanConfig(PretrainConfig):
    """Compiles the training step for a named slice, with no corpus and no accelerator, and says whether it fits."""

    topology: str = ""
    """A TPU slice, such as v5e-8 or v4-32; or local, for this machine's devices."""
    utilization: float = 0.4
    """The share of the chips' peak FLOPs at which the days are reckoned."""
    tokens: float = 1e9
    """The size of the corpus, for a budget in epochs."""


def plan(config: PlanConfig) -> dict[str, Any]:
    """Each phase's figures, and those of the whole run. If it does not fit, `remedy` has flags with which it would."""
    config.check()
    require(0 < config.utilization <= 1, "--utilization must be above 0, and at most 1.")
    require(0 < config.tokens < math.inf, "--tokens must be positive.")
    topology = find_topology(config.topology)
    if topology.pretend:
        logger.warning(
            "libtpu is not installed, so the TPU's program is compiled by XLA for as many simulated devices, and the"
            " memory is an estimate. For the TPU's own compiler, on Linux: pip install 'lmjax[tpu]'"
        )
    final = getattr(config.data, "final_length", None) and getattr(config.data, "final_share", 0)
    shares = {0.0: 1 - final, 1.0: final} if final else {0.0: 1.0}
    phases: dict[float, dict[str, Any]] = {
        progress: _compile(config, topology, progress) | {"share": x} for progress, x in shares.items()
    }
    worst = max(phases, key=lambda progress: phases[progress]["bytes_per_device"])
    result = {name: phases[worst][name] for name in ("parameters", "fsdp", "bytes_per_device", "fits", "attention")}
    result |= {
        "devices": len(topology.devices),
        "device_memory": topology.memory,
        "estimated": bool(topology.pretend),
        "days": _days(config, topology, list(phases.values())),
        "remedy": None if result["fits"] else _remedy(config, topology, worst, result["fsdp"]),
        "phases": [
            {x: value for x, value in phase.items() if x not in ("parameters", "fsdp")} for phase in phases.values()
        ],
    }
    _show(config, result)
    return result


def _compile(config: PlanConfig, topology: Topology, progress: float) -> dict[str, Any]:
    dtype = config.dtype or (fastest_dtype() if config.topology == "local" else "bfloat16")
    objective = method_of(config).rehearsal(config, dtype, len(topology.devices))
    stepper = make_stepper(objective, config.train, topology.devices, topology.pretend)
    batch = objective.batch(0, progress)
    placed, tokens = stepper.batch_shapes(batch), int(batch["tokens"].sum())
    logger.info(f"Compiling a step of {len(batch['tokens']):,} rows and {tokens:,} tokens.")
    found: dict[str, Any] = {"flops": None, "collectives": {}}
    try:
        compiled = stepper.trace(placed).lower().compile(_FOR_MEMORY if topology.pretend else None)
    except jax.errors.JaxRuntimeError as error:  # the TPU's compiler refuses what does not fit
        if not re.search(r"RESOURCE_EXHAUSTED.*\bhbm\b", str(error), re.IGNORECASE):
            raise
        used = re.search(r"Used ([\d.]+)G", str(error))
        size = max(int(float(used[1]) * 2**30) if used else 0, topology.memory)
    else:
        memory, (looped, once) = compiled.memory_analysis(), stepper.flops(placed, config.train.remat)
        size = memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
        size += memory.output_size_in_bytes - memory.alias_size_in_bytes
        flops = compiled.cost_analysis()["flops"] * len(topology.devices) + looped - once  # XLA counts a loop once
        found = {"flops": flops, "collectives": collectives(compiled.as_text())}
    return found | {
        "parameters": count_parameters(objective.shapes),
        "fsdp": stepper.mesh.shape["fsdp"],
        "tokens": tokens,
        "bytes_per_device": size,
        "fits": size <= _USABLE * topology.memory,
        "model_flops": stepper.flops(placed)[0],
        "attention": stepper.target.notes.get("attention"),
    }


def _days(config: PlanConfig, topology: Topology, phases: list[dict[str, Any]]) -> float | None:
    train = config.train
    if train.minutes or not topology.chip:
        return train.minutes and train.minutes / 1440
    steps = train.steps or (train.epochs or 1) * config.tokens / phases[0]["tokens"]
    flops = steps * sum(phase["share"] * phase["model_flops"] for phase in phases)
    return flops / (topology.chip.teraflops * 1e12 * len(topology.devices) * config.utilization) / 86_400


def _savings(config: PlanConfig, devices: int, fsdp: int) -> Iterator[dict[str, Any]]:
    """Ever more of the settings that save memory and leave the run the same."""
    changes: dict[str, Any] = {}
    if isinstance(config.model, TransformerConfig) and not config.train.remat:
        yield (changes := {"train.remat": True})
    if fsdp < devices:
        yield (changes := changes | {"train.fsdp": devices})
    rows, parts = config.train.batch // devices, config.train.accumulation
    for more in range(2, rows + 1) if hasattr(config.data, "length") else ():
        if rows % more == 0 and more > parts and (more >= 2 * parts or more == rows):
            yield changes | {"train.accumulation": (parts := more)}


def _remedy(config: PlanConfig, topology: Topology, progress: float, fsdp: int) -> str | None:
    for changes in _savings(config, len(topology.devices), fsdp):
        flags = " ".join(f"--{name}={str(value).lower()}" for name, value in changes.items())
        logger.info(f"That does not fit. Trying {flags}.")
        if _compile(override(config, changes), topology, progress)["fits"]:
            return flags
    return None


def _show(config: PlanConfig, result: dict[str, Any]) -> None:
    header = ["share", "tokens a step", "GiB a device", "model TFLOPs", "compiled TFLOPs", "collectives (largest, MiB)"]
    rows = (
        [
            f"{x['share']:.0%}",
            x["tokens"],
            x["bytes_per_device"] / 2**30,
            f"{x['model_flops'] / 1e12:.4g}",
            f"{x['flops'] / 1e12:.4g}" if x["flops"] else "",
            "\n".join(f"{y['count']} {kind} ({y['largest'] / 2**20:.3g})" for kind, y in x["collectives"].items()),
        ]
        for x in result["phases"]
    )
    log_table(header, rows)
    logger.info(
        f"{result['parameters']:,} parameters, each copy split over {result['fsdp']} of {result['devices']} devices."
    )
    if result["attention"]:
        logger.info(f"Attention: {result['attention']}.")
    if result["days"] is not None and not config.train.minutes:
        corpus = f" on a corpus of --tokens={config.tokens:g}" * bool(config.train.epochs)
        logger.info(f"It takes {result['days']:.3g} days at {config.utilization:.0%} of the peak FLOPs{corpus}.")
    need = f"{result['bytes_per_device'] / 2**30:.1f} of a device's {result['device_memory'] / 2**30:.0f} GiB"
    remedy = f"It does with {result['remedy']}" if result["remedy"] else "Take a larger slice, or a smaller model."
    logger.info(f"It fits, in {need}." if result["fits"] else f"It does not fit: it needs {need}. {remedy}")
