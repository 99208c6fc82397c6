"""Chooses the fused attention kernel of a GPU or a TPU, and checks it against plain attention before its first use."""

import logging
import math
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
from lmjax.nn.dot_product_attention import AttentionPattern, dot_product_attention, keys_for_heads
from lmjax.nn.execution import BATCH_AXES, ExecutionConfig

logger = logging.getLogger(__name__)

_TOLERANCE = 0.03  # This is relative to the norm. Rounding to bf16 gives under 0.01.


@dataclass(frozen=True)
class Kernel:
    """A fused kernel, and the shapes and features that it supports."""

    name: str
    block_sizes: Sequence[int]
    """The numbers of tokens that it can take at once. The first that divides a row's length is used."""
    head_dims: Sequence[int]
    has_dropout: bool
    function_name: str
    """The kernel as "module:function". It is imported on first use, since Pallas is slow to import."""
    pallas_backend: str
    """The module of `jax.experimental.pallas` that compiles it."""


KERNELS = {
    "gpu": Kernel(
        name="flash",
        block_sizes=(64, 32),
        head_dims=(16, 32, 64, 128),
        has_dropout=True,
        function_name="lmjax.nn.flash_attention:flash_attention",
        pallas_backend="triton",
    ),
    "tpu": Kernel(
        name="splash",
        block_sizes=(512, 256, 128),
        head_dims=range(8, 129, 8),
        has_dropout=False,
        function_name="lmjax.nn.splash_attention:splash_attention",
        pallas_backend="tpu",
    ),
}


@dataclass(frozen=True)
class FusedAttention:
    """A kernel that is set up for one layer's self-attention.

    It assumes that each text's tokens are adjacent and in order, so their indices in the row serve as positions.
    """

    kernel: Kernel
    pattern: AttentionPattern
    block_size: int

    def __call__(
        self,
        qkv: Float[Array, "row token 3 head dim"],
        segments: Int[AnyArray, "row token"],
        dropout_keys: UInt32[Array, "row token"] | None,
        execution: ExecutionConfig,
    ) -> Float[Array, "row token head dim"]:
        function = pkgutil.resolve_name(self.kernel.function_name)
        interpret = execution.device.platform == "cpu"

        def run(qkv: Array, segments: Array, dropout_keys: Array) -> Array:
            head_keys = keys_for_heads(dropout_keys, qkv.shape[3])
            return function(qkv, segments, head_keys, self.pattern, self.block_size, interpret)

        if dropout_keys is None:
            dropout_keys = jnp.zeros(segments.shape, jnp.uint32)
        return execution.shard_map_batch(run)(qkv, jnp.asarray(segments, jnp.int32), dropout_keys)


def choose_kernel(
    pattern: AttentionPattern,
    length: int,
    head_dim: int,
    dtype: DTypeLike,
    execution: ExecutionConfig,
    *,
    has_bias: bool,
) -> FusedAttention | None:
    """Returns the fused kernel for rows of this length, or None for plain attention, which the log calls "einsum"."""
    kernel = _platform_kernel(execution)
    if kernel is None:
        execution.chosen_kernels["attention"] = "einsum"
        return None
    obstacle = _find_obstacle(kernel, pattern, length, head_dim, dtype, execution, has_bias)
    if obstacle is None:
        block_size = next(size for size in kernel.block_sizes if length % size == 0)
        attention = FusedAttention(kernel, pattern, block_size)
        if execution.has_real_devices:
            obstacle = _check(attention, head_dim, execution.mesh, execution.simulated_platform)
        if obstacle is None:
            execution.chosen_kernels["attention"] = kernel.name
            return attention
    execution.chosen_kernels["attention"] = f"einsum, since {kernel.name} {obstacle}"
    return None


def _platform_kernel(execution: ExecutionConfig) -> Kernel | None:
    if not execution.allows_custom_vjp:
        return None
    if execution.platform == "gpu" and not execution.simulated_platform:
        major_version = str(getattr(execution.device, "compute_capability", "")).partition(".")[0]
        is_ampere_or_later = major_version.isdecimal() and int(major_version) >= 8
        if not is_ampere_or_later:
            return None
    return KERNELS.get(execution.platform)


def _find_obstacle(
    kernel: Kernel,
    pattern: AttentionPattern,
    length: int,
    head_dim: int,
    dtype: DTypeLike,
    execution: ExecutionConfig,
    has_bias: bool,
) -> str | None:
    """Says what rules the kernel out, as the rest of a sentence that begins with the kernel's name."""
    if not execution.fused_attention:
        return "is switched off"
    if pattern.dropout and not kernel.has_dropout:
        return "has no attention dropout"
    if has_bias:
        return "has no relative positions"
    if jnp.dtype(dtype) != jnp.bfloat16:
        return "needs bfloat16"
    if length % min(kernel.block_sizes):
        return f"needs rows of a multiple of {min(kernel.block_sizes)} tokens"
    if head_dim not in kernel.head_dims:
        return f"takes no heads of size {head_dim}"
    if not (execution.simulated_platform or find_spec(f"jax.experimental.pallas.{kernel.pallas_backend}")):
        return f"needs Pallas's {kernel.pallas_backend} backend, which JAX {jax.__version__} lacks"
    return None


@cache
def _check(attention: FusedAttention, head_dim: int, mesh: Mesh, simulated_platform: str | None) -> str | None:
    """Runs the kernel on a small batch, and says what is wrong with it, if anything. All hosts get the same answer."""
    local_mesh = Mesh(np.array(mesh.local_devices)[:, None], BATCH_AXES)
    execution = ExecutionConfig(local_mesh, simulated_platform=simulated_platform)
    # The caller is being traced. JAX's trace state is thread-local, so a new thread really runs the check.
    with ThreadPoolExecutor(1) as thread:
        fault = thread.submit(_find_fault, attention, head_dim, execution).result()
        if mesh.is_multi_process:
            faulty_hosts = thread.submit(multihost_utils.process_allgather, np.array(fault is not None)).result()
            if faulty_hosts.any() and fault is None:
                fault = "failed its check on another host"
    if fault:
        name = attention.kernel.name
        logger.warning(f"The {name} attention kernel {fault}. Plain attention is used, which is slower.")
    return fault


def _find_fault(attention: FusedAttention, head_dim: int, execution: ExecutionConfig) -> str | None:
    try:
        error = _kernel_error(attention, head_dim, execution)
    except Exception as failure:  # Pallas, XLA and the driver raise many kinds.
        first_line = str(failure).partition("\n")[0][:200]
        return f"failed on a small batch ({type(failure).__name__}: {first_line})"
    if error <= _TOLERANCE:
        return None
    return f"differs from plain attention by {error:.0%} on a small batch"


def _kernel_error(attention: FusedAttention, head_dim: int, execution: ExecutionConfig) -> float:
    """Returns the largest relative error of the kernel's output and gradients, against plain attention in fp32.

    Every device takes two rows: one with three texts and padding, and one with a single long text.
    """
    assert execution.mesh is not None
    pattern = attention.pattern
    blocks_in_window = math.ceil(pattern.window / attention.block_size)
    length = (3 + blocks_in_window) * attention.block_size
    columns = np.arange(length)
    segment_lengths = [length // 4, 1, length - length // 4 - 10, 9]
    packed_row = np.repeat([1, 2, 3, 0], segment_lengths)  # Segment 0 is padding.
    segments = np.tile([packed_row, np.ones(length, int)], (execution.mesh.size, 1))
    mask = pattern.mask(segments[:, :, None], segments[:, None], columns - columns[:, None])

    def plain(qkv: Array, dropout_keys: Array) -> Array:
        query, key, value = jnp.unstack(qkv, axis=2)
        return dot_product_attention(
            query, key, value, mask, jnp.float32, execution, dropout_rate=pattern.dropout, dropout_keys=dropout_keys
        )

    def fused(qkv: Array, dropout_keys: Array) -> Array:
        return attention(qkv.astype(jnp.bfloat16), segments, dropout_keys, execution).astype(jnp.float32)

    def largest_error() -> Array:
        seeds = jax.random.split(jax.random.key(0), 3)
        qkv = jax.random.normal(seeds[0], (*segments.shape, 3, 2, head_dim))
        output_gradient = jax.random.normal(seeds[1], (*segments.shape, 2, head_dim))
        dropout_keys = jax.random.bits(seeds[2], segments.shape, jnp.uint32)

        def output_and_gradients(function: Callable[[Array, Array], Array]) -> Array:
            output, backward = jax.vjp(lambda qkv: function(qkv, dropout_keys), qkv)
            (qkv_gradient,) = backward(output_gradient)
            return jnp.stack([output, *jnp.unstack(qkv_gradient, axis=2)]).reshape(4, -1)

        expected = output_and_gradients(plain)
        errors = jnp.linalg.norm(output_and_gradients(fused) - expected, axis=1)
        return (errors / jnp.linalg.norm(expected, axis=1)).max()

    return float(jax.jit(largest_error)())
