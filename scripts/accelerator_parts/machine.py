"""Describes the machine that the figures are measured on."""

import platform
from importlib.metadata import version
from typing import Any

import jax
from benchmarks.settings import start_jax

from lmjax.io.workers import core_count


def describe(device: str) -> dict[str, Any]:
    """Returns the device's kind, the number of cores and the libraries' versions."""
    start_jax(device)
    versions = {name: version(name) for name in ("jax", "flax", "optax", "orbax-checkpoint", "torch")}
    return {
        "device": jax.devices()[0].device_kind,
        "cores": core_count(),
        "python": platform.python_version(),
        **versions,
    }
