"""The device mesh, whose two axes are `data` and `fsdp`.

A batch's rows are split over both axes. The weights are split over `fsdp` (fully sharded data parallelism) and repeated
along `data`. A slice is a group of devices with fast links between them: a TPU slice, or the devices of one machine.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh

from lmjax.common.errors import require
from lmjax.nn.execution import BATCH_AXES
from lmjax.training.config import TrainConfig

# The most bytes of weights that a device holds by default. With their gradient and Adam's moments they take four times
# as much. The first limit is for sharding within a slice, and the second for the slower network between slices.
_SHARD_BYTES = 256 << 20
_SHARD_BYTES_ACROSS_SLICES = 1 << 30


def make_mesh(fsdp_size: int = 1, devices: Sequence[jax.Device] | None = None) -> Mesh:
    """Arranges the devices as `[data, fsdp]`.

    Weights are gathered along the fsdp axis in every layer, so that axis crosses as few slices as its size allows. The
    order of the devices follows their links, so one host's devices need not be adjacent in the mesh.
    """
    devices = devices or jax.devices()
    slice_size = _slice_size(devices)
    num_slices = len(devices) // slice_size
    if num_slices == 1:
        shape = (len(devices) // fsdp_size, fsdp_size)
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    else:
        fsdp_within_slice = math.gcd(fsdp_size, slice_size)
        fsdp_across_slices = fsdp_size // fsdp_within_slice
        grid = mesh_utils.create_hybrid_device_mesh(
            mesh_shape=(slice_size // fsdp_within_slice, fsdp_within_slice),
            dcn_mesh_shape=(num_slices // fsdp_across_slices, fsdp_across_slices),
            devices=devices,
            allow_split_physical_axes=True,
        )
    return Mesh(grid, BATCH_AXES, axis_types=(AxisType.Auto, AxisType.Auto))


def training_mesh(config: TrainConfig, param_shapes: Any, devices: Sequence[jax.Device] | None = None) -> Mesh:
    """Returns the mesh for a run. Its fsdp axis has the config's size, or else a size that suits the weights."""
    devices = devices or jax.devices()
    fsdp_size = config.fsdp or default_fsdp_size(param_shapes, len(devices), _slice_size(devices))
    require(len(devices) % fsdp_size == 0, f"`train.fsdp={fsdp_size}` does not divide the {len(devices)} device(s).")
    return make_mesh(fsdp_size, devices)


def default_fsdp_size(param_shapes: Any, num_devices: int, slice_size: int) -> int:
    """Returns the smallest fsdp size that keeps each device's shard of the weights small, within a slice if it can."""
    weight_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(param_shapes))
    for fsdp_size in _divisors(slice_size):
        if weight_bytes / fsdp_size <= _SHARD_BYTES:
            return fsdp_size
    for num_slices in _divisors(num_devices // slice_size):
        if weight_bytes / (num_slices * slice_size) <= _SHARD_BYTES_ACROSS_SLICES:
            return num_slices * slice_size
    return num_devices


def _slice_size(devices: Sequence[jax.Device]) -> int:
    """Counts the devices in each slice. Machines with unequal numbers form no grid, so they count as one slice."""
    # The CPU devices of a process that has joined no others have no `slice_index`.
    devices_by_slice = Counter(getattr(device, "slice_index", 0) for device in devices)
    sizes = set(devices_by_slice.values())
    if len(sizes) > 1:
        return len(devices)
    return sizes.pop()


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]
