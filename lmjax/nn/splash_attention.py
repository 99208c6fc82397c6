"""Attention on packed rows for TPUs, by the splash kernel that comes with JAX."""

import jax
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from jaxtyping import Float, Int, UInt32

from lmjax.common.arrays import Array
from lmjax.nn.dot_product_attention import AttentionPattern

_BLOCK_NAMES = ("q", "kv", "kv_compute", "q_dkv", "kv_dkv", "kv_dkv_compute")


def splash_attention(
    qkv: Float[Array, "row token 3 head dim"],
    segments: Int[Array, "row token"],
    dropout_keys: UInt32[Array, "row head token"],
    pattern: AttentionPattern,
    block_size: int,
    interpret: bool,
) -> Float[Array, "row token head dim"]:
    """Each token attends to those of its own segment. The kernel has no dropout, so `dropout_keys` is not read."""
    _, length, _, heads, size = qkv.shape
    reach_back = pattern.window or None
    reach_ahead = 0 if pattern.causal else reach_back
    mask: splash.Mask = splash.FullMask((length, length))
    if reach_ahead is not None:
        mask = splash.LocalMask((length, length), (reach_back, reach_ahead), 0)
    blocks = splash.BlockSizes(**{f"block_{name}": block_size for name in _BLOCK_NAMES}, use_fused_bwd_kernel=True)  # type: ignore[arg-type]

    def attend_in_row(qkv: Array, segments: Array) -> Array:
        kernel = splash.make_splash_mha_single_device(
            splash.MultiHeadMask([mask] * heads), block_sizes=blocks, interpret=interpret
        )
        query, key, value = qkv.transpose(1, 2, 0, 3)
        return kernel(query * size**-0.5, key, value, splash.SegmentIds(segments, segments))

    return jax.vmap(attend_in_row)(qkv, segments).swapaxes(1, 2)
