"""How a model is to be run: on which devices, with which kernels, and how it trades time for memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import jax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from lmjax.common.arrays import Array

Tree = TypeVar("Tree")

BATCH_AXES = ("data", "fsdp")
"""The axes of the device mesh. A batch's rows are sharded over both, and the parameters over "fsdp"."""


@dataclass(frozen=True)
class ExecutionConfig:
    """The settings that change a model's compiled program but not its results, so a saved model has none of them.

    Modules take one as their field `execution`. The trainer and batched inference make it from their device mesh.
    """

    mesh: Mesh | None = None
    """The devices that the program runs on. It is None for a module that a user applies directly."""
    remat: bool = False
    """Whether the backward pass recomputes each transformer block instead of keeping its activations."""
    scan: bool = False
    """Whether identical transformer blocks run as one `jax.lax.scan`, which compiles faster."""
    fused_attention: bool = True
    """Whether attention may use the accelerator's fused kernel."""
    simulated_platform: str | None = None
    """If set to "gpu" or "tpu", CPU devices trace the program that this platform would run."""
    chosen_kernels: dict[str, str] = field(default_factory=dict, compare=False)
    """An output, for the log. Tracing a transformer stores the name of its attention kernel here, under "attention"."""

    @property
    def device(self) -> jax.Device:
        """The first of the devices, which are all of one kind."""
        if self.mesh is None:
            return jax.devices()[0]
        return self.mesh.devices.flat[0]

    @property
    def platform(self) -> str:
        """The platform that the program is traced for: "cpu", "gpu" or "tpu"."""
        return self.simulated_platform or self.device.platform

    @property
    def is_one_cpu(self) -> bool:
        """Whether the program runs on a single CPU device, where skipping work pays and no rows are sharded."""
        return self.platform == "cpu" and (self.mesh is None or self.mesh.size == 1)

    @property
    def has_real_devices(self) -> bool:
        """Whether the program can run, which it cannot on simulated or compile-only devices."""
        return not self.simulated_platform and self.device.client is jax.devices()[0].client

    @property
    def allows_custom_vjp(self) -> bool:
        """Whether layers may use their faster, hand-written backward passes.

        A `jax.custom_vjp` rules out `jax.jvp`, so a module that a user applies directly uses JAX's own autodiff.
        """
        return self.mesh is not None

    def shard_batch(self, x: Array) -> Array:
        """Keeps each row on its device, so that XLA moves sharded weights to the rows and not the reverse."""
        return self._constrain(x, P(BATCH_AXES))

    def shard_over_fsdp(self, x: Array) -> Array:
        """Shards the first axis over the mesh's "fsdp" axis."""
        return self._constrain(x, P("fsdp"))

    def replicate(self, tree: Tree) -> Tree:
        """Gives every device a whole copy of each array."""
        return self._constrain(tree, P())

    def shard_map_batch(self, function: Callable[..., Array]) -> Callable[..., Array]:
        """Wraps a kernel that XLA cannot partition, so that each device runs it on its own rows.

        Even on one device, the `shard_map` is what tells Pallas which GPU to lower a kernel for.
        """
        if self.mesh is None:
            return function
        return jax.shard_map(function, mesh=self.mesh, in_specs=P(BATCH_AXES), out_specs=P(BATCH_AXES), check_vma=False)

    def _constrain(self, tree: Tree, spec: P) -> Tree:
        if self.mesh is None or self.mesh.size == 1:
            return tree
        return jax.lax.with_sharding_constraint(tree, NamedSharding(self.mesh, spec))


DEFAULT_EXECUTION = ExecutionConfig()
"""Plain JAX on the default device."""
