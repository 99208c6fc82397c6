"""Devices to compile for without having them: a TPU slice by its name."""

import math
import os
import re
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax

from lmjax.errors import RunError, UserError
from lmjax.training.chips import Chip, find_chip
from lmjax.training.hosts import has_tpu

_FLAT = "1x1 2x2 2x4 4x4 4x8 8x8 8x16 16x16".split()
_CUBIC = "2x2x1 2x2x2 2x2x4 2x4x4 4x4x4 4x4x8 4x8x8 8x8x8 8x8x16 8x16x16".split()
# JAX's kind of device, the slices' shapes, and what a chip counts for in a slice's name.
_GENERATIONS = {
    "v4": ("TPU v4", _CUBIC, 2),
    "v5e": ("TPU v5 lite", _FLAT, 1),
    "v5p": ("TPU v5", _CUBIC, 2),
    "v6e": ("TPU v6 lite", _FLAT, 1),
}


class Topology(NamedTuple):
    devices: list[jax.Device]
    chip: Chip | None
    memory: int
    """A device's bytes."""
    pretend: str | None = None
    """Set if the devices are simulated on the CPU."""


def find_topology(name: str) -> Topology:
    """By the TPU's own compiler where libtpu is installed, and else on as many simulated devices."""
    if name == "local":
        devices = jax.devices()
        shared = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // len(devices)
        return Topology(
            devices, find_chip(devices[0].device_kind), (devices[0].memory_stats() or {}).get("bytes_limit", shared)
        )
    generation, shape = _slice(name)
    chip = find_chip(_GENERATIONS[generation][0])
    assert chip
    memory = int(chip.gibibytes * 2**30)
    if find_spec("libtpu"):
        return Topology(_described(generation, shape), chip, memory)
    from jaxlib.xla_client import make_cpu_client  # one of its own, since JAX's may have started with fewer

    client: Any = make_cpu_client(num_devices=_chips(shape))
    return Topology(client.devices(), chip, memory, "tpu")


def _chips(shape: str) -> int:
    return math.prod(map(int, shape.split("x")))


def _slice(name: str) -> tuple[str, str]:
    slices = {
        f"{generation}-{_chips(shape) * cores}": (generation, shape)
        for generation, (_, shapes, cores) in _GENERATIONS.items()
        for shape in shapes
    }
    if (plain := name.lower().replace("v5litepod", "v5e")) in slices:
        return slices[plain]
    near = [x for x in slices if x.startswith(re.sub(r"-.*", "-", plain))] if "-" in plain else []
    problem = f"--topology={name} is unknown" if name else "--topology is missing"
    raise UserError(
        f"{problem}. Give local, or a slice such as {', '.join(near or ['v4-32', 'v5e-8', 'v5p-8', 'v6e-8'])}."
    )


def _described(generation: str, shape: str) -> list[jax.Device]:
    from jax.experimental import topologies

    if not has_tpu():  # libtpu would otherwise ask a cloud's metadata server what machine this is
        for name, value in {"TPU_SKIP_MDS_QUERY": "1", "TPU_WORKER_HOSTNAMES": "localhost"}.items():
            os.environ.setdefault(name, value)
    options: dict[str, Any] = {"chips_per_host_bounds": (1, 1, 1)} if shape == "1x1" else {}
    options |= {"chip_config_name": "megacore"} if shape in _CUBIC else {}  # a chip's two cores as one device
    try:
        devices = topologies.get_topology_desc(f"{generation}:{shape}", "tpu", **options).devices
    except RuntimeError as error:
        raise RunError(f"libtpu cannot describe {generation}:{shape} ({str(error).splitlines()[0]}).") from error
    if len(devices) != _chips(shape):
        raise RunError(f"libtpu gives {len(devices)} devices for the {_chips(shape)} chips of {generation}:{shape}.")
    return devices
