"""Writes the result of `lmjax plan` to the log, as a table of the run's phases and a verdict."""

import logging
from typing import Any

from lmjax.display.console import log_table
from lmjax.training.chips import Chip

logger = logging.getLogger(__name__)

_HEADER = [
    "share",
    "tokens",
    "GiB a device",
    "remat",
    "model TFLOPs",
    "compiled TFLOPs",
    "collectives (largest, MiB)",
]


def show_plan(result: dict[str, Any], chip: Chip | None, duration: str | None) -> None:
    """Logs a plan's result. `duration` is a sentence on how long the run takes, if that is known."""
    log_table(_HEADER, map(_table_row, result["phases"]))
    logger.info(
        f"{result['parameters']:,} parameters, each copy split over {result['fsdp']} of {result['devices']} devices."
    )
    if result["attention"]:
        logger.info(f"Attention: {result['attention']}.")
    for phase in result["phases"]:
        if phase["megabytes_per_token"]:
            logger.info(_describe_bound(phase, chip, result["devices"]))
    if duration:
        logger.info(duration)
    logger.info(_verdict(result))


def _table_row(phase: dict[str, Any]) -> list[Any]:
    collectives = [
        f"{sent['count']} {kind} ({sent['largest'] / 2**20:.3g})" for kind, sent in phase["collectives"].items()
    ]
    return [
        f"{phase['share']:.0%}",
        phase["tokens"],
        f"{phase['bytes_per_device'] / 2**30:.3g}",
        "yes" if phase["remat"] else "no",
        f"{phase['model_flops'] / 1e12:.4g}",
        f"{phase['flops'] / 1e12:.4g}" if phase["flops"] else "",
        "\n".join(collectives),
    ]


def _describe_bound(phase: dict[str, Any], chip: Chip | None, devices: int) -> str:
    traffic = (
        f"A step of {phase['tokens']:,} tokens moves {phase['megabytes_per_token']:.3g} MB a token outside matrix"
        " products."
    )
    speed = phase["max_tokens_per_second"]
    if not (speed and chip):
        return traffic
    share_of_peak = speed * phase["model_flops"] / phase["tokens"] / (devices * chip.teraflops * 1e12)
    return (
        f"{traffic} That bounds its speed at {speed:,.0f} tokens/s, or {share_of_peak:.0%} of the peak FLOPs."
        " This is a bound from the compiled program, and no measurement."
    )


def _verdict(result: dict[str, Any]) -> str:
    need = (
        f"{result['bytes_per_device'] / 2**30:.3g} GiB, where a step may take {result['usable_memory'] / 2**30:.3g}"
        f" of a device's {result['device_memory'] / 2**30:.0f}"
    )
    if result["fits"]:
        return f"It fits: it needs {need}."
    if result["remedy"]:
        return f"It does not fit: it needs {need}. It does with {result['remedy']}"
    return f"It does not fit: it needs {need}. Take more devices, or a smaller model."
