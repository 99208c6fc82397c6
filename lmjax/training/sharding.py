"""Shards weights over the device mesh, and moves them between hosts and devices.

An array's sharding follows from its shape alone, so the optimizer's state is sharded as its weights are.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from lmjax.common.arrays import AnyArray, Array
from lmjax.nn.execution import BATCH_AXES

_SHORTEST_SHARDED_VECTOR = 1 << 16


def replicated_sharding(mesh: Mesh) -> NamedSharding:
    """Returns the sharding that gives every device the whole array."""
    return NamedSharding(mesh, P())


def row_sharding(mesh: Mesh) -> NamedSharding:
    """Returns the sharding that splits the first axis over all devices."""
    return NamedSharding(mesh, P(BATCH_AXES))


def with_sharding(array: Any, mesh: Mesh) -> jax.ShapeDtypeStruct:
    """Returns an array's shape and dtype with its sharding: the fsdp axis splits the longest axis that it divides."""
    shape = array.shape
    fsdp_size = mesh.shape["fsdp"]
    divisible_axes = [axis for axis, size in enumerate(shape) if size % fsdp_size == 0]
    spec = P()
    if fsdp_size > 1 and divisible_axes and _is_worth_sharding(shape):
        longest_axis = max(divisible_axes, key=lambda axis: shape[axis])
        spec = P(*[None] * longest_axis, "fsdp")
    return jax.ShapeDtypeStruct(shape, array.dtype, sharding=NamedSharding(mesh, spec))


def with_padded_sharding(array: Any, mesh: Mesh) -> jax.ShapeDtypeStruct:
    """Pads an embedding table's shape, so that any vocabulary can be split by rows, and applies `with_sharding`."""
    shape = array.shape
    if _is_worth_sharding(shape) and shape[0] == max(shape):
        padding = -shape[0] % mesh.shape["fsdp"]
        shape = (shape[0] + padding, *shape[1:])
    return with_sharding(jax.ShapeDtypeStruct(shape, array.dtype), mesh)


def pad_or_trim_table(array: AnyArray, target: Any) -> Array:
    """Cuts an array, or pads it with zeros, to as many rows as `target` has."""
    if array.shape == target.shape:
        return jnp.asarray(array)
    num_rows = target.shape[0]
    padding = [(0, max(num_rows - len(array), 0))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array[:num_rows], padding)


def from_host(array: AnyArray, target: jax.ShapeDtypeStruct) -> Array:
    """Pads an array that every host has to the target's shape, and gives each device its shard."""
    whole = np.asarray(array, target.dtype)
    if whole.shape != target.shape:
        whole = np.pad(whole, [(0, padded - size) for size, padded in zip(whole.shape, target.shape, strict=True)])
    return jax.make_array_from_callback(target.shape, target.sharding, lambda index: np.array(whole[index]))


def to_host(array: AnyArray) -> np.ndarray:
    """Returns the whole array, on every host."""
    if isinstance(array, jax.Array) and not array.is_fully_addressable:
        array = jax.device_put(array, replicated_sharding(array.sharding.mesh))  # type: ignore[attr-defined]
    return np.asarray(array)


def copy_to_devices(tree: Any, mesh: Mesh) -> Any:
    """Gives every device a copy of arrays that every host already has, without sending them between the hosts.

    Only an array that is sharded over the hosts is gathered. `jax.device_put` would gather every host's copy of each
    array, to compare them.
    """
    if mesh.is_multi_process:
        tree = jax.tree.map(to_host, tree)
    return jax.make_array_from_process_local_data(replicated_sharding(mesh), tree)


def _is_worth_sharding(shape: Sequence[int]) -> bool:
    """Biases and norms' scales stay whole, but a vector with an entry for each word may be long."""
    return len(shape) > 1 or sum(shape) >= _SHORTEST_SHARDED_VECTOR
