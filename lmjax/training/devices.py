"""The device mesh, and how arrays are laid out on it. A layout follows from an array's shape alone."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from lmjax.common.arrays import AnyArray, Array
from lmjax.common.errors import require
from lmjax.nn.execution import BATCH_AXES
from lmjax.training.config import TrainConfig

DTypeName = Literal["float32", "bfloat16"]

# The most bytes of weights that a device holds by default. With their gradient and Adam's moments they take four times
# as much. The first limit is for sharding within a slice, and the second for the slower network between slices.
_SHARD_BYTES = 256 << 20
_SHARD_BYTES_ACROSS_SLICES = 1 << 30
_LONG_VECTOR = 1 << 16


def make_mesh(shards: int = 1, devices: Sequence[jax.Device] | None = None) -> Mesh:
    """Arranges the devices as `[data, fsdp]`, with `shards` of them along the fsdp axis.

    A slice is a group of devices with fast links between them: a TPU slice, or the GPUs or CPUs of one machine. Weights
    are gathered along the fsdp axis in every layer, so that axis crosses as few slices as its size allows.

    The order of the devices follows their links. It depends on `shards`, and a host's devices need not be adjacent.
    """
    devices = devices or jax.devices()
    slice_size = _slice_size(devices)
    slices = len(devices) // slice_size
    if slices == 1:
        shape = (len(devices) // shards, shards)
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    else:
        shards_in_slice = math.gcd(shards, slice_size)
        slices_crossed = shards // shards_in_slice
        grid = mesh_utils.create_hybrid_device_mesh(
            mesh_shape=(slice_size // shards_in_slice, shards_in_slice),
            dcn_mesh_shape=(slices // slices_crossed, slices_crossed),
            devices=devices,
            allow_split_physical_axes=True,
        )
    return Mesh(grid, BATCH_AXES, axis_types=(AxisType.Auto, AxisType.Auto))


def _slice_size(devices: Sequence[jax.Device]) -> int:
    """The number of devices in each slice. Machines with unequal numbers form no grid, so they count as one slice."""
    # The CPU devices of a process that has joined no others have no `slice_index`.
    sizes = set(Counter(getattr(device, "slice_index", 0) for device in devices).values())
    return sizes.pop() if len(sizes) == 1 else len(devices)


def shard_counts(devices: int) -> list[int]:
    """The sizes that the fsdp axis can have on this many devices, from the smallest."""
    return [count for count in range(1, devices + 1) if devices % count == 0]


def training_mesh(config: TrainConfig, shapes: Any, devices: Sequence[jax.Device] | None = None) -> Mesh:
    """The mesh for training weights of these shapes. Its fsdp axis has the config's size, or one that suits them."""
    devices = devices or jax.devices()
    shards = config.fsdp or default_shards(shapes, len(devices), _slice_size(devices))
    require(len(devices) % shards == 0, f"`train.fsdp={shards}` does not divide the {len(devices)} device(s).")
    return make_mesh(shards, devices)


def default_shards(shapes: Any, device_count: int, slice_size: int) -> int:
    """The fewest devices of one slice that leave each a small share of the weights, or else the fewest whole slices."""
    weight_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))
    for shards in shard_counts(slice_size):
        if weight_bytes / shards <= _SHARD_BYTES:
            return shards
    for slices in shard_counts(device_count // slice_size):
        if weight_bytes / (slices * slice_size) <= _SHARD_BYTES_ACROSS_SLICES:
            return slices * slice_size
    return device_count


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, P())


def by_rows(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, P(BATCH_AXES))


def _is_sharded(shape: Sequence[int]) -> bool:
    return len(shape) > 1 or sum(shape) >= _LONG_VECTOR


def sharded(like: Any, mesh: Mesh) -> jax.ShapeDtypeStruct:
    """Split along the longest axis that the shards divide. Biases and norms stay whole."""
    shape, shards = like.shape, mesh.shape["fsdp"]
    axes = [axis for axis, size in enumerate(shape) if size % shards == 0 and shards > 1 and _is_sharded(shape)]
    spec = P(*[None] * max(axes, key=shape.__getitem__), "fsdp") if axes else P()
    return jax.ShapeDtypeStruct(shape, like.dtype, sharding=NamedSharding(mesh, spec))


def padded(like: Any, mesh: Mesh) -> jax.ShapeDtypeStruct:
    """A table with as many more rows as let it be split by rows, whatever the size of the vocabulary."""
    shape = like.shape
    if _is_sharded(shape) and shape[0] == max(shape):
        shape = (shape[0] + -shape[0] % mesh.shape["fsdp"], *shape[1:])
    return sharded(jax.ShapeDtypeStruct(shape, like.dtype), mesh)


def resized(x: AnyArray, like: Any) -> Array:
    """Under `jit`: cut or filled with zeros to the rows of `like`."""
    if x.shape == like.shape:
        return jnp.asarray(x)
    return jnp.pad(x[: like.shape[0]], [(0, max(like.shape[0] - len(x), 0))] + [(0, 0)] * (x.ndim - 1))


def from_host(x: AnyArray, like: jax.ShapeDtypeStruct) -> Array:
    """Each device gets its own part of an array that every host has."""
    whole = np.asarray(x, like.dtype)
    if whole.shape != like.shape:
        whole = np.pad(whole, [(0, wanted - size) for size, wanted in zip(whole.shape, like.shape, strict=True)])
    return jax.make_array_from_callback(like.shape, like.sharding, lambda part: np.array(whole[part]))


def to_host(x: AnyArray) -> np.ndarray:
    """The whole array, on every host."""
    if isinstance(x, jax.Array) and not x.is_fully_addressable:
        x = jax.device_put(x, replicated(x.sharding.mesh))  # type: ignore[attr-defined]
    return np.asarray(x)


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Gives every device a copy of arrays that every host already has, without sending them between the hosts.

    Only an array that is sharded over the hosts is gathered. `jax.device_put` would gather every host's copy of each
    array, to compare them.
    """
    if mesh.is_multi_process:
        tree = jax.tree.map(to_host, tree)
    return jax.make_array_from_process_local_data(replicated(mesh), tree)


def check_batch_size(config: TrainConfig, devices: int | None = None) -> None:
    devices = devices or jax.device_count()
    require(
        config.batch % (devices * config.accumulation) == 0,
        f"`train.batch_size={config.batch}` does not divide over {devices} device(s) and"
        f" `train.accumulation={config.accumulation}`. Use a multiple of {devices * config.accumulation}.",
    )


def batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, P(None, BATCH_AXES))


def own_rows(count: int, mesh: Mesh, micro_batches: int = 1) -> np.ndarray:
    """`[micro-batch, row]`: the rows of a batch that lie on this host's devices. From `count` on they are padding."""
    rows = np.arange(count + -count % (mesh.size * micro_batches)).reshape(micro_batches, mesh.size, -1)
    own = [device.process_index == jax.process_index() for device in mesh.devices.flat]
    return rows[:, own].reshape(micro_batches, -1)


def take_rows(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    taken = np.take(np.asarray(x), rows, axis=0, mode="clip")
    taken[rows >= len(x)] = 0
    return taken


def place_rows(tree: Any, mesh: Mesh) -> Any:
    """The whole batch `[micro-batch, row, ...]` on the devices, given this host's `own_rows` of it."""

    def place(x: np.ndarray) -> Array:
        shape = (len(x), x.shape[1] * mesh.size // len(mesh.local_devices), *x.shape[2:])
        return jax.make_array_from_process_local_data(batch_sharding(mesh), x, shape)

    return jax.tree.map(place, tree) if mesh.is_multi_process else jax.device_put(tree, batch_sharding(mesh))


def shard_rows(tree: Any, mesh: Mesh, micro_batches: int = 1) -> Any:
    """The same, given the whole batch `[row, ...]`."""
    return place_rows(jax.tree.map(lambda x: take_rows(x, own_rows(len(x), mesh, micro_batches)), tree), mesh)


def fastest_dtype() -> DTypeName:
    """bfloat16 where the hardware multiplies it natively."""
    device = jax.devices()[0]
    if device.platform == "cpu":
        features = Path("/proc/cpuinfo")
        native = features.exists() and "avx512_bf16" in features.read_text()
    else:  # all but NVIDIA's GPUs before Ampere
        native = not str(getattr(device, "compute_capability", "")).startswith(("5.", "6.", "7."))
    return "bfloat16" if native else "float32"
