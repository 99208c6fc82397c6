"""How much memory a device has, and how much of it a compiled program takes."""

import math
from typing import Any

import jax
import psutil
from jax.sharding import Mesh

from lmjax.training import hosts
from lmjax.training.chips import find_chip

USABLE_SHARE = 0.95
"""The share of an accelerator's memory that a program may take. The runtime and the next batch need the rest."""
_USABLE_SHARE_OF_HOST = 0.75  # Python, the corpus and other programs lie in the same memory.
_ASSUMED_BYTES = 4 << 30  # This is for an unknown accelerator whose allocator keeps no statistics.


def device_memory(device: jax.Device) -> int:
    """Returns the bytes that JAX may allocate on a device of this host. CPU devices share the host's memory."""
    if device.platform == "cpu":
        return psutil.virtual_memory().total // jax.local_device_count()
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return limit
    chip = find_chip(device.device_kind)
    if chip is None:
        return _ASSUMED_BYTES
    return chip.memory_bytes


def usable_memory(device: jax.Device) -> int:
    """Returns the bytes that one program may take on a device of this host."""
    share = _USABLE_SHARE_OF_HOST if device.platform == "cpu" else USABLE_SHARE
    return int(share * device_memory(device))


def free_bytes(mesh: Mesh) -> int:
    """Returns the free bytes of the mesh's fullest device. All hosts of the mesh call this, and get one answer."""
    free = min(device_memory(device) - bytes_in_use(device) for device in mesh.local_devices)
    if mesh.is_multi_process:
        return min(hosts.all_gather(free))
    return free


def bytes_in_use(device: jax.Device) -> int:
    """Returns the bytes of the arrays on a device, or 0 if its allocator does not count them."""
    return (device.memory_stats() or {}).get("bytes_in_use", 0)


def bytes_on_device(arrays: Any) -> int:
    """Returns the bytes that one device holds of a tree of sharded arrays, which may be abstract."""
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(arrays))


def program_bytes(compiled: jax.stages.Compiled) -> int:
    """Returns the bytes that a program takes on each device. An output that replaces a donated argument counts once."""
    memory = compiled.memory_analysis()
    assert memory
    arguments_and_outputs = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return arguments_and_outputs + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
