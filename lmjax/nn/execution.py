"""What a program is being traced for. The trainer says so, and the models choose their kernels by it.

None of this changes what a model computes, so none of it is in a model's config.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

import jax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from lmjax.common.arrays import Array

T = TypeVar("T")

BATCH_AXES = ("data", "fsdp")
"""The mesh's axes. A batch's rows are spread over both, and the parameters over the second."""


@dataclass(frozen=True)
class ExecutionConfig:
    mesh: Mesh | None = None
    remat: bool = False
    """Compute each block again in the backward pass, in place of keeping its activations."""
    scan: bool = False
    """Run like blocks as one loop."""
    fused: bool = True
    """Allow fused attention kernels."""
    pretend: str | None = None
    """A platform that the devices stand in for."""
    notes: dict[str, str] = field(default_factory=dict, compare=False)
    """The choices that the models made, for the log."""

    @property
    def device(self) -> jax.Device:
        return jax.devices()[0] if self.mesh is None else self.mesh.devices.flat[0]

    @property
    def platform(self) -> str:
        return self.pretend or self.device.platform

    @property
    def can_run(self) -> bool:
        """Whether the devices are real ones of the platform, and neither simulated nor only described to a compiler."""
        return not self.pretend and self.device.client is jax.devices()[0].client

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


_CURRENT: ContextVar[ExecutionConfig] = ContextVar("target")


def target() -> ExecutionConfig:
    return _CURRENT.get(None) or ExecutionConfig()


def spread(x: Array) -> Array:
    """Keeps rows on their devices, so that the compiler brings sharded weights to them and not the reverse."""
    return _laid_out(x, P(BATCH_AXES))


def over_shards(x: Array) -> Array:
    """Splits the first axis over the devices that share one copy of the weights."""
    return _laid_out(x, P("fsdp"))


def whole(tree: T) -> T:
    """Gives every device all of it."""
    return _laid_out(tree, P())


def _laid_out(tree: T, spec: P) -> T:
    mesh = target().mesh
    return tree if mesh is None or mesh.size == 1 else jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, spec))


def on_each_device(function: Callable[..., Array]) -> Callable[..., Array]:
    """For a kernel that the compiler cannot split: each device runs it on its own rows.

    Even on one device, the `shard_map` is what tells Pallas which GPU to lower a kernel for.
    """
    mesh = target().mesh
    if mesh is None:
        return function
    return jax.shard_map(function, mesh=mesh, in_specs=P(BATCH_AXES), out_specs=P(BATCH_AXES), check_vma=False)
