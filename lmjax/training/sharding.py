"""The device mesh, and how arrays are laid out on it. A layout follows from an array's shape alone."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from lmjax.common.arrays import AnyArray, Array
from lmjax.common.errors import require
from lmjax.nn.execution import BATCH_AXES
from lmjax.training.config import TrainConfig

_LONG_VECTOR = 1 << 16


def replicated_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, P())


def row_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, P(BATCH_AXES))


def _is_sharded(shape: Sequence[int]) -> bool:
    return len(shape) > 1 or sum(shape) >= _LONG_VECTOR


def with_sharding(like: Any, mesh: Mesh) -> jax.ShapeDtypeStruct:
    """Split along the longest axis that the shards divide. Biases and norms stay whole."""
    shape, shards = like.shape, mesh.shape["fsdp"]
    axes = [axis for axis, size in enumerate(shape) if size % shards == 0 and shards > 1 and _is_sharded(shape)]
    spec = P(*[None] * max(axes, key=shape.__getitem__), "fsdp") if axes else P()
    return jax.ShapeDtypeStruct(shape, like.dtype, sharding=NamedSharding(mesh, spec))


def with_padded_sharding(like: Any, mesh: Mesh) -> jax.ShapeDtypeStruct:
    """A table with as many more rows as let it be split by rows, whatever the size of the vocabulary."""
    shape = like.shape
    if _is_sharded(shape) and shape[0] == max(shape):
        shape = (shape[0] + -shape[0] % mesh.shape["fsdp"], *shape[1:])
    return with_sharding(jax.ShapeDtypeStruct(shape, like.dtype), mesh)


def resize_rows(x: AnyArray, like: Any) -> Array:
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
        x = jax.device_put(x, replicated_sharding(x.sharding.mesh))  # type: ignore[attr-defined]
    return np.asarray(x)


def copy_to_devices(tree: Any, mesh: Mesh) -> Any:
    """Gives every device a copy of arrays that every host already has, without sending them between the hosts.

    Only an array that is sharded over the hosts is gathered. `jax.device_put` would gather every host's copy of each
    array, to compare them.
    """
    if mesh.is_multi_process:
        tree = jax.tree.map(to_host, tree)
    return jax.make_array_from_process_local_data(replicated_sharding(mesh), tree)


def check_batch_size(config: TrainConfig, devices: int | None = None) -> None:
    devices = devices or jax.device_count()
    require(
        config.batch % (devices * config.accumulation) == 0,
        f"`train.batch_size={config.batch}` does not divide over {devices} device(s) and"
        f" `train.accumulation={config.accumulation}`. Use a multiple of {devices * config.accumulation}.",
    )


def batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, P(None, BATCH_AXES))


def local_row_indices(count: int, mesh: Mesh, micro_batches: int = 1) -> np.ndarray:
    """`[micro-batch, row]`: the rows of a batch that lie on this host's devices. From `count` on they are padding."""
    rows = np.arange(count + -count % (mesh.size * micro_batches)).reshape(micro_batches, mesh.size, -1)
    own = [device.process_index == jax.process_index() for device in mesh.devices.flat]
    return rows[:, own].reshape(micro_batches, -1)


def take_rows(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    taken = np.take(np.asarray(x), rows, axis=0, mode="clip")
    taken[rows >= len(x)] = 0
    return taken


def local_batch_to_devices(tree: Any, mesh: Mesh) -> Any:
    """The whole batch `[micro-batch, row, ...]` on the devices, given this host's `own_rows` of it."""

    def place(x: np.ndarray) -> Array:
        shape = (len(x), x.shape[1] * mesh.size // len(mesh.local_devices), *x.shape[2:])
        return jax.make_array_from_process_local_data(batch_sharding(mesh), x, shape)

    return jax.tree.map(place, tree) if mesh.is_multi_process else jax.device_put(tree, batch_sharding(mesh))


def batch_to_devices(tree: Any, mesh: Mesh, micro_batches: int = 1) -> Any:
    """The same, given the whole batch `[row, ...]`."""
    return local_batch_to_devices(
        jax.tree.map(lambda x: take_rows(x, local_row_indices(len(x), mesh, micro_batches)), tree), mesh
    )
