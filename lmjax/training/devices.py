"""The device mesh, and how arrays are laid out on it."""

from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from lmjax.errors import require
from lmjax.training.config import TrainConfig

DTypeName = Literal["float32", "bfloat16"]


def make_mesh() -> Mesh:
    return jax.make_mesh((jax.device_count(),), ("data",), axis_types=(AxisType.Auto,))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, P())


def by_rows(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, P("data"))


def check_batch_size(config: TrainConfig) -> None:
    devices, parts = jax.device_count(), jax.device_count() * config.accumulation
    require(
        config.batch % parts == 0,
        f"--train.batch_size={config.batch} does not divide over {devices} device(s) and"
        f" --train.accumulation={config.accumulation}. Use a multiple of {parts}.",
    )


def shard_rows(tree: Any, mesh: Mesh, micro_batches: int = 1) -> Any:
    """Arrays `[row, ...]` as `[micro-batch, row, ...]` with the rows spread over the devices, padded with zeros."""

    def split(x: np.ndarray) -> np.ndarray:
        if missing := -len(x) % (mesh.size * micro_batches):
            x = np.concatenate([x, np.zeros((missing, *x.shape[1:]), x.dtype)])
        return x.reshape(micro_batches, -1, *x.shape[1:])

    return jax.device_put(jax.tree.map(split, tree), NamedSharding(mesh, P(None, "data")))


def fastest_dtype() -> DTypeName:
    """bfloat16 where the hardware multiplies it natively."""
    device = jax.devices()[0]
    if device.platform == "cpu":
        features = Path("/proc/cpuinfo")
        native = features.exists() and "avx512_bf16" in features.read_text()
    else:  # all but NVIDIA's GPUs before Ampere
        native = not str(getattr(device, "compute_capability", "")).startswith(("5.", "6.", "7."))
    return "bfloat16" if native else "float32"
