"""Splits a batch's rows into micro-batches and over devices, and pads it with rows of zeros so that it divides."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from lmjax.common.arrays import Array
from lmjax.common.errors import require
from lmjax.nn.execution import BATCH_AXES
from lmjax.training.config import TrainConfig


def row_multiple(num_devices: int, num_micro_batches: int, rows_per_group: int = 1) -> int:
    """Returns the number that a batch's rows must be a multiple of, for each device to get whole groups of rows."""
    return num_devices * num_micro_batches * rows_per_group


def check_batch_size(config: TrainConfig, devices: int | None = None) -> None:
    """Refuses a batch size that does not divide evenly over the devices and the micro-batches."""
    devices = devices or jax.device_count()
    multiple = row_multiple(devices, config.accumulation)
    require(
        config.batch % multiple == 0,
        f"`train.batch_size={config.batch}` does not divide over {devices} device(s) and"
        f" `train.accumulation={config.accumulation}`. Use a multiple of {multiple}.",
    )


@dataclass(frozen=True)
class BatchLayout:
    """Turns arrays `[row, ...]` on the host into arrays `[micro-batch, row, ...]` whose rows are sharded.

    The rows keep their order. Each micro-batch is a range of adjacent rows, and each device holds a range of those.
    """

    mesh: Mesh
    num_micro_batches: int = 1
    rows_per_group: int = 1
    """Each group of this many adjacent rows stays on one device and in one micro-batch."""

    @property
    def sharding(self) -> NamedSharding:
        """The sharding of every array of a batch."""
        return NamedSharding(self.mesh, P(None, BATCH_AXES))

    def padded_size(self, num_rows: int) -> int:
        """Returns the number of rows that a batch has after padding."""
        if num_rows % self.rows_per_group:
            raise ValueError(f"A batch of {num_rows} rows is not made of whole groups of {self.rows_per_group}.")
        multiple = row_multiple(self.mesh.size, self.num_micro_batches, self.rows_per_group)
        padding = -num_rows % multiple
        return num_rows + padding

    def local_rows(self, num_rows: int) -> np.ndarray:
        """Returns the indices `[micro-batch, row]` of this host's rows. Those from `num_rows` on are padding."""
        rows = np.arange(self.padded_size(num_rows)).reshape(self.num_micro_batches, self.mesh.size, -1)
        is_local = [device.process_index == jax.process_index() for device in self.mesh.devices.flat]
        return rows[:, is_local].reshape(self.num_micro_batches, -1)

    def put(self, batch: Any) -> Any:
        """Puts a batch on the devices. Every host passes the whole batch."""
        return self.put_local(jax.tree.map(lambda x: take_rows(x, self.local_rows(len(x))), batch))

    def put_local(self, local_batch: Any) -> Any:
        """Puts a batch on the devices. Every host passes only its `local_rows`, as `[micro-batch, row, ...]`."""
        if not self.mesh.is_multi_process:
            return jax.device_put(local_batch, self.sharding)

        def assemble(local: np.ndarray) -> Array:
            rows_per_device = local.shape[1] // len(self.mesh.local_devices)
            shape = (len(local), rows_per_device * self.mesh.size, *local.shape[2:])
            return jax.make_array_from_process_local_data(self.sharding, local, shape)

        return jax.tree.map(assemble, local_batch)

    def shapes(self, batch: Any) -> Any:
        """Returns the shapes, dtypes and shardings that `put` would give, without touching a device."""

        def shape_of(x: np.ndarray) -> jax.ShapeDtypeStruct:
            shape = (self.num_micro_batches, self.padded_size(len(x)) // self.num_micro_batches, *x.shape[1:])
            return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(x.dtype), sharding=self.sharding)

        return jax.tree.map(shape_of, batch)


def take_rows(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns `x[rows]`, with zeros for the indices past the end of `x`."""
    taken = np.take(np.asarray(x), rows, axis=0, mode="clip")
    taken[rows >= len(x)] = 0
    return taken
