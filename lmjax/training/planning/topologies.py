"""Turns the name of a TPU slice or of some GPUs, such as v5e-8 or h100-8, into devices to compile for."""

import math
import os
import re
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax

from lmjax.common.errors import RunError, UserError
from lmjax.training.chips import Chip, find_chip
from lmjax.training.hosts import has_tpu
from lmjax.training.memory import USABLE_SHARE, device_memory, usable_memory
from lmjax.training.planning.gpu_topologies import GPUS, GPUS_PER_MACHINE, compile_only_gpus

_2D_SHAPES = "1x1 2x2 2x4 4x4 4x8 8x8 8x16 16x16".split()
_3D_SHAPES = "2x2x1 2x2x2 2x2x4 2x4x4 4x4x4 4x4x8 4x8x8 8x8x8 8x8x16 8x16x16".split()
# For each generation: JAX's `device_kind`, the slices' shapes, and how many cores a slice's name counts for each chip.
_GENERATIONS = {
    "v4": ("TPU v4", _3D_SHAPES, 2),
    "v5e": ("TPU v5 lite", _2D_SHAPES, 1),
    "v5p": ("TPU v5", _3D_SHAPES, 2),
    "v6e": ("TPU v6 lite", _2D_SHAPES, 1),
}
_MOST_GPUS = 1024
_DEFAULT_GPU_MEMORY_FRACTION = 0.75


class TpuSlice(NamedTuple):
    """A slice that Cloud TPU offers."""

    generation: str
    device_kind: str
    shape: str
    """The chips along each axis, such as 4x4x8."""

    @property
    def chips(self) -> int:
        return _count_chips(self.shape)


class Topology(NamedTuple):
    """The devices that a step is compiled for."""

    devices: list[jax.Device]
    chip: Chip | None
    memory: int
    """The bytes of one device's memory."""
    usable_memory: int
    """The bytes of it that a step may take."""
    simulated_platform: str | None = None
    """If the devices are simulated on the CPU, the platform that they stand for."""
    machine_size: int | None = None
    """For named GPUs, how many share a machine. Compile-only and simulated devices do not tell that."""


def _count_chips(shape: str) -> int:
    return math.prod(map(int, shape.split("x")))


TPU_SLICES = {
    f"{generation}-{_count_chips(shape) * cores}": TpuSlice(generation, device_kind, shape)
    for generation, (device_kind, shapes, cores) in _GENERATIONS.items()
    for shape in shapes
}


def find_topology(name: str) -> Topology:
    """Returns compile-only devices if the accelerator's compiler is installed, and else simulated ones on the CPU."""
    plain_name = name.lower().replace("v5litepod", "v5e")
    if plain_name == "local":
        return _local_topology()
    if plain_name in TPU_SLICES:
        return _tpu_topology(TPU_SLICES[plain_name])
    gpus = re.fullmatch(rf"({'|'.join(GPUS)})-([1-9][0-9]{{0,3}})", plain_name)
    if gpus and _is_whole_machines(int(gpus[2])):
        return _gpu_topology(gpus[1], int(gpus[2]))
    if not name:
        raise UserError(f"`topology` is missing. Give {_known_topologies(plain_name)}.")
    raise UserError(f"`topology={name}` is unknown. Give {_known_topologies(plain_name)}.")


def _is_whole_machines(gpus: int) -> bool:
    return gpus <= GPUS_PER_MACHINE or (gpus % GPUS_PER_MACHINE == 0 and gpus <= _MOST_GPUS)


def _known_topologies(name: str) -> str:
    """Lists the valid topologies for a message, with every size of the TPU generation that `name` begins with."""
    generation = name.partition("-")[0]
    slices = [known for known, tpu in TPU_SLICES.items() if tpu.generation == generation]
    slices = slices or ["v4-32", "v5e-8", "v5p-8", "v6e-8"]
    gpus = ", ".join(f"{model}-N" for model in GPUS)
    return (
        f"local; or GPUs as {gpus}, where N is 1 to {GPUS_PER_MACHINE} or a multiple of {GPUS_PER_MACHINE} up to"
        f" {_MOST_GPUS}, such as h100-8; or a TPU slice such as {', '.join(slices)}"
    )


def _local_topology() -> Topology:
    devices = jax.devices()
    first = devices[0]
    return Topology(devices, find_chip(first.device_kind), device_memory(first), usable_memory(first))


def _gpu_topology(model: str, count: int) -> Topology:
    chip = find_chip(GPUS[model].device_kind)
    assert chip
    memory = chip.memory_bytes
    usable = int(USABLE_SHARE * _gpu_memory_fraction() * memory)
    machine_size = min(count, GPUS_PER_MACHINE)
    if devices := compile_only_gpus(GPUS[model], count, memory):
        return Topology(devices, chip, memory, usable, machine_size=machine_size)
    return Topology(_simulated_devices(count), chip, memory, usable, "gpu", machine_size)


def _gpu_memory_fraction() -> float:
    """Returns the share of a GPU's memory that JAX would take in this environment."""
    for name in ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"):
        if value := os.environ.get(name):
            with suppress(ValueError):
                if 0 < float(value) <= 1:
                    return float(value)
            raise UserError(f"{name} is {value!r}. Set it to a share above 0 and at most 1, such as 0.9.")
    return _DEFAULT_GPU_MEMORY_FRACTION


def _tpu_topology(tpu: TpuSlice) -> Topology:
    chip = find_chip(tpu.device_kind)
    assert chip
    memory = chip.memory_bytes
    if find_spec("libtpu"):
        return Topology(_compile_only_tpus(tpu), chip, memory, int(USABLE_SHARE * memory))
    return Topology(_simulated_devices(tpu.chips), chip, memory, int(USABLE_SHARE * memory), "tpu")


def _simulated_devices(count: int) -> list[jax.Device]:
    """Makes a CPU client of its own, since JAX's may have started with fewer devices."""
    from jaxlib.xla_client import make_cpu_client

    client: Any = make_cpu_client(num_devices=count)
    return client.devices()


def _compile_only_tpus(tpu: TpuSlice) -> list[jax.Device]:
    from jax.experimental import topologies

    if not has_tpu():  # libtpu would otherwise ask a cloud's metadata server what machine this is.
        for name, value in {"TPU_SKIP_MDS_QUERY": "1", "TPU_WORKER_HOSTNAMES": "localhost"}.items():
            os.environ.setdefault(name, value)
    options: dict[str, Any] = {}
    if tpu.shape == "1x1":
        options["chips_per_host_bounds"] = (1, 1, 1)
    if tpu.shape in _3D_SHAPES:
        options["chip_config_name"] = "megacore"  # A chip's two cores act as one device.
    name = f"{tpu.generation}:{tpu.shape}"
    try:
        devices = topologies.get_topology_desc(name, "tpu", **options).devices
    except RuntimeError as error:
        raise RunError(f"libtpu cannot describe {name} ({str(error).splitlines()[0]}).") from error
    if len(devices) != tpu.chips:
        raise RunError(f"libtpu gives {len(devices)} devices for the {tpu.chips} chips of {name}.")
    return devices
