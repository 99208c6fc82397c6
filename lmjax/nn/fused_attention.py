"""Chooses the fused attention kernel of a GPU or a TPU, and checks it against plain attention before its first use."""

import logging
import pkgutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Float, Int, UInt32

from lmjax.common.arrays import AnyArray, Array
from lmjax.nn.attention import AttentionPattern, attend, keys_for_heads
from lmjax.nn.execution import BATCH_AXES, ExecutionConfig, on_each_device, target
from lmjax.nn.matmul import is_narrow

logger = logging.getLogger(__name__)

_TOLERANCE = 0.03  # This is relative to the norm. Rounding to bf16 gives under 0.01.


@dataclass(frozen=True)
class Kernel:
    """A fused kernel, and the shapes and features that it takes."""

    name: str
    block_sizes: Sequence[int]
    """The tokens that it can take at once. The first that divides a row's length is used."""
    head_sizes: Sequence[int]
    has_dropout: bool
    function_name: str
    """It is imported on first use, since Pallas is slow to import and a CPU needs none of it."""
    pallas_backend: str
    """The module of `jax.experimental.pallas` that compiles it."""


KERNELS = {
    "gpu": Kernel(
        name="flash",
        block_sizes=(64, 32),
        head_sizes=(16, 32, 64, 128),
        has_dropout=True,
        function_name="lmjax.nn.flash_attention:flash_attention",
        pallas_backend="triton",
    ),
    "tpu": Kernel(
        name="splash",
        block_sizes=(512, 256, 128),
        head_sizes=range(8, 129, 8),
        has_dropout=False,
        function_name="lmjax.nn.splash_attention:splash_attention",
        pallas_backend="tpu",
    ),
}


@dataclass(frozen=True)
class FusedAttention:
    """A kernel that is set up for one layer's self-attention.

    It takes a segment's tokens to stand together and in order, so that their columns serve as their positions.
    """

    kernel: Kernel
    pattern: AttentionPattern
    block_size: int

    def __call__(
        self,
        qkv: Float[Array, "row token 3 head size"],
        segments: Int[AnyArray, "row token"],
        dropout_keys: UInt32[Array, "row token"] | None,
    ) -> Float[Array, "row token head size"]:
        function = pkgutil.resolve_name(self.kernel.function_name)
        interpret = target().device.platform == "cpu"

        def run(qkv: Array, segments: Array, dropout_keys: Array) -> Array:
            head_keys = keys_for_heads(dropout_keys, qkv.shape[3])
            return function(qkv, segments, head_keys, self.pattern, self.block_size, interpret)

        if dropout_keys is None:
            dropout_keys = jnp.zeros(segments.shape, jnp.uint32)
        return on_each_device(run)(qkv, jnp.asarray(segments, jnp.int32), dropout_keys)


def choose_kernel(
    pattern: AttentionPattern, length: int, head_size: int, dtype: DTypeLike, has_bias: bool
) -> FusedAttention | None:
    """Gives the fused kernel for rows of this length, or None for plain attention. The target notes which, and why."""
    notes = target().notes
    kernel = _platform_kernel()
    if kernel is None:
        notes["attention"] = "einsum"
        return None
    obstacle = _obstacle(kernel, pattern, length, head_size, dtype, has_bias)
    if obstacle is None:
        block_size = next(size for size in kernel.block_sizes if length % size == 0)
        attention = FusedAttention(kernel, pattern, block_size)
        if target().can_run:
            obstacle = _check(attention, head_size, target().mesh, target().pretend)
        if obstacle is None:
            notes["attention"] = kernel.name
            return attention
    notes["attention"] = f"einsum, since {kernel.name} {obstacle}"
    return None


def _platform_kernel() -> Kernel | None:
    now = target()
    if now.mesh is None and jax.device_count() > 1:  # XLA cannot split a kernel over devices without knowing the mesh.
        return None
    if now.platform == "gpu" and not now.pretend:
        major_version = str(getattr(now.device, "compute_capability", "")).partition(".")[0]
        if not (major_version.isdecimal() and int(major_version) >= 8):  # It needs NVIDIA's Ampere or later.
            return None
    return KERNELS.get(now.platform)


def _obstacle(
    kernel: Kernel, pattern: AttentionPattern, length: int, head_size: int, dtype: DTypeLike, has_bias: bool
) -> str | None:
    """Says what rules the kernel out, as the rest of a sentence that begins with its name."""
    if not target().fused:
        return "is switched off"
    if pattern.dropout and not kernel.has_dropout:
        return "has no attention dropout"
    if has_bias:
        return "has no relative positions"
    if not is_narrow(dtype):
        return "needs bfloat16"
    if length % min(kernel.block_sizes):
        return f"needs rows of a multiple of {min(kernel.block_sizes)} tokens"
    if head_size not in kernel.head_sizes:
        return f"takes no heads of size {head_size}"
    if not (target().pretend or find_spec(f"jax.experimental.pallas.{kernel.pallas_backend}")):
        return f"needs Pallas's {kernel.pallas_backend} backend, which JAX {jax.__version__} lacks"
    return None


@cache
def _check(attention: FusedAttention, head_size: int, mesh: Mesh | None, pretend: str | None) -> str | None:
    """Runs the kernel on a small batch, and says what is wrong with it, if anything. All hosts come to one verdict."""
    # The caller is being traced. JAX's trace state is thread-local, so a new thread really runs the check.
    with ThreadPoolExecutor(1) as thread:
        own_devices = mesh and Mesh(np.array(mesh.local_devices)[:, None], BATCH_AXES)
        fault = thread.submit(_find_fault, attention, head_size, ExecutionConfig(own_devices, pretend=pretend)).result()
        if mesh and mesh.is_multi_process:
            faulty_hosts = thread.submit(multihost_utils.process_allgather, np.array(fault is not None)).result()
            if faulty_hosts.any() and fault is None:
                fault = "failed its check on another host"
    if fault:
        name = attention.kernel.name
        logger.warning(f"The {name} attention kernel {fault}. Plain attention is used, which is slower.")
    return fault


def _find_fault(attention: FusedAttention, head_size: int, on: ExecutionConfig) -> str | None:
    try:
        error = _kernel_error(attention, head_size, on)
    except Exception as failure:  # Pallas, XLA and the driver raise many kinds.
        first_line = str(failure).partition("\n")[0][:200]
        return f"failed on a small batch ({type(failure).__name__}: {first_line})"
    if error <= _TOLERANCE:
        return None
    return f"differs from plain attention by {error:.0%} on a small batch"


def _kernel_error(attention: FusedAttention, head_size: int, on: ExecutionConfig) -> float:
    """Gives the largest relative error of the kernel's output and gradients, against plain attention in fp32.

    Every device of the target takes two rows: one with three texts and padding, and one with a single long text.
    """
    blocks_in_window = -(-attention.pattern.window // attention.block_size)
    length = (3 + blocks_in_window) * attention.block_size
    columns = np.arange(length)
    packed = np.repeat([1, 2, 3, 0], [length // 4, 1, length - length // 4 - 10, 9])
    segments = np.tile([packed, np.ones(length, int)], (on.mesh.size if on.mesh else 1, 1))
    allowed = attention.pattern.allows(segments[:, :, None], segments[:, None], columns - columns[:, None])

    def plain(qkv: Array, keys: Array) -> Array:
        query, key, value = jnp.unstack(qkv, axis=2)
        return attend(query, key, value, allowed, jnp.float32, None, attention.pattern.dropout, keys)

    def fused(qkv: Array, keys: Array) -> Array:
        return attention(qkv.astype(jnp.bfloat16), segments, keys).astype(jnp.float32)

    def largest_error() -> Array:
        seeds = jax.random.split(jax.random.key(0), 3)
        qkv = jax.random.normal(seeds[0], (*segments.shape, 3, 2, head_size))
        output_gradient = jax.random.normal(seeds[1], (*segments.shape, 2, head_size))
        keys = jax.random.bits(seeds[2], segments.shape, jnp.uint32)

        def output_and_gradients(function: Callable[[Array, Array], Array]) -> Array:
            output, backward = jax.vjp(lambda qkv: function(qkv, keys), qkv)
            return jnp.stack([output, *jnp.unstack(backward(output_gradient)[0], axis=2)]).reshape(4, -1)

        expected = output_and_gradients(plain)
        errors = jnp.linalg.norm(output_and_gradients(fused) - expected, axis=1)
        return (errors / jnp.linalg.norm(expected, axis=1)).max()

    with on.active():
        return float(jax.jit(largest_error)())
