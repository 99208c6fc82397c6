"""The device mesh, and how arrays are laid out on it. A layout follows from an array's shape alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from lmjax.arrays import AnyArray, Array
from lmjax.errors import require
from lmjax.target import ROWS
from lmjax.training.config import TrainConfig

DTypeName = Literal["float32", "bfloat16"]

_SHARD_BYTES = 256 << 20  # of weights on a device; with their gradient and Adam's moments, a gigabyte
_LONG_VECTOR = 1 << 16


def make_mesh(shards: int = 1, devices: Sequence[jax.Device] | None = None) -> Mesh:
    devices = devices or jax.devices()
    return jax.make_mesh((len(devices) // shards, shards), ROWS, (AxisType.Auto,) * 2, devices=devices)


def shard_counts(devices: int) -> list[int]:
    return [count for count in range(1, devices + 1) if devices % count == 0]


def training_mesh(config: TrainConfig, shapes: Any, devices: Sequence[jax.Device] | None = None) -> Mesh:
    count, size = len(devices or jax.devices()), sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))
    require(count % (config.fsdp or 1) == 0, f"--train.fsdp={config.fsdp} does not divide the {count} device(s).")
    enough = next((shards for shards in shard_counts(count) if size / shards <= _SHARD_BYTES), count)
    return make_mesh(config.fsdp or enough, devices)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, P())


def by_rows(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, P(ROWS))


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


def check_batch_size(config: TrainConfig, devices: int | None = None) -> None:
    devices = devices or jax.device_count()
    require(
        config.batch % (devices * config.accumulation) == 0,
        f"--train.batch_size={config.batch} does not divide over {devices} device(s) and"
        f" --train.accumulation={config.accumulation}. Use a multiple of {devices * config.accumulation}.",
    )


def batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, P(None, ROWS))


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
