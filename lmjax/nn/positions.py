"""Position encodings, as far as they have no parameters."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from lmjax.common.arrays import AnyArray, Array


def _waves(positions: AnyArray, width: int, base: float, limit: int) -> tuple[Array, Array]:
    """Sines and cosines from a table, which XLA cannot recompute in every loop that reads them."""
    angles = np.arange(limit)[:, None] * base ** (-np.arange(0, width, 2) / width)
    return jnp.asarray(np.sin(angles), jnp.float32)[positions], jnp.asarray(np.cos(angles), jnp.float32)[positions]


def sinusoids(positions: Int[AnyArray, "*batch"], width: int, limit: int) -> Float[Array, "*batch width"]:
    """Vaswani et al.'s encoding of positions under `limit`: sines in the even columns, cosines in the odd."""
    return jnp.stack(_waves(positions, width, 10_000.0, limit), axis=-1).reshape(*positions.shape, width)


def rotate(
    x: Float[Array, "row token head size"], positions: Int[AnyArray, "row token"], base: float, limit: int
) -> Array:
    """Rotary positions (Su et al.): columns i and i + size/2 turn as a pair, by an angle that grows with position."""
    sin, cos = _waves(positions[..., None], x.shape[-1], base, limit)
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def rotate_qkv(
    qkv: Float[Array, "row token 3 head size"], positions: Int[AnyArray, "row token"], base: float, limit: int
) -> Float[Array, "row token 3 head size"]:
    """Does what `rotate` does to the queries and the keys, in one pass that leaves the values as they are."""
    values_at_zero = positions[:, :, None] * np.array([1, 1, 0], np.int32)  # Position 0 turns by no angle.
    sin, cos = _waves(values_at_zero[..., None, None], qkv.shape[-1], base, limit)
    halves = qkv.reshape(*qkv.shape[:-1], 2, -1).astype(jnp.float32)
    signs = np.array([[-1], [1]], np.float32)
    rotated = halves * cos + halves[..., ::-1, :] * (sin * signs)
    return rotated.astype(qkv.dtype).reshape(qkv.shape)


def distance_buckets(distances: Int[AnyArray, "*batch"], buckets: int, farthest: int, causal: bool) -> Array:
    """T5's bucket for a key's place minus a query's. Half are exact, and the others widen up to `farthest`."""
    every, side = np.arange(-farthest, farthest + 1), buckets if causal else buckets // 2
    far, exact = np.maximum(-every, 0) if causal else abs(every), side // 2
    growth = np.log(np.maximum(far, 1).astype(np.float32) / exact) / np.float32(np.log(farthest / exact))
    table = np.where(far < exact, far, np.minimum(exact + (growth * (side - exact)).astype(int), side - 1))
    return jnp.asarray(table + side * (every > 0) * (not causal))[jnp.clip(distances, -farthest, farthest) + farthest]
