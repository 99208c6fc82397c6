"""Ways to tell a transformer the order of its tokens: sinusoids, rotary embeddings and T5's relative bias."""

from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from lmjax.common.arrays import AnyArray, Array
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.matmul import matmul


def sinusoids(positions: Int[AnyArray, "*batch"], width: int, max_length: int) -> Float[Array, "*batch width"]:
    """Returns Vaswani et al.'s encoding of the positions, with sines in the even columns and cosines in the odd."""
    sin, cos = _sin_and_cos(positions, width, 10_000.0, max_length)
    return jnp.stack([sin, cos], axis=-1).reshape(*positions.shape, width)


class RotaryEmbedding(NamedTuple):
    """Rotary positions (Su et al. 2021). Columns i and i + dim/2 turn as a pair, by an angle set by the position."""

    base: float
    max_length: int

    def rotate(self, x: Float[Array, "row token head dim"], positions: Int[AnyArray, "row token"]) -> Array:
        """Rotates queries or keys."""
        sin, cos = _sin_and_cos(positions[..., None], x.shape[-1], self.base, self.max_length)
        first, second = jnp.split(x, 2, axis=-1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    def rotate_qkv(self, qkv: Float[Array, "row token 3 head dim"], positions: Int[AnyArray, "row token"]) -> Array:
        """Rotates the queries and the keys in one pass, which leaves the values as they are."""
        qkv_positions = positions[:, :, None] * np.array([1, 1, 0], np.int32)  # Position 0 turns by no angle.
        sin, cos = _sin_and_cos(qkv_positions[..., None, None], qkv.shape[-1], self.base, self.max_length)
        halves = qkv.reshape(*qkv.shape[:-1], 2, -1).astype(jnp.float32)
        signs = np.array([[-1], [1]], np.float32)
        rotated = halves * cos + halves[..., ::-1, :] * (sin * signs)
        return rotated.astype(qkv.dtype).reshape(qkv.shape)


class RelativePositionBias(NamedTuple):
    """T5's learned attention bias, which depends on the head and on the bucket of a key's distance from the query."""

    table: Float[Array, "bucket head"]
    max_distance: int
    causal: bool

    def at(
        self, relative_positions: Int[AnyArray, "row query key"], execution: ExecutionConfig
    ) -> Float[Array, "row head query key"]:
        """Returns the bias for each key's position minus its query's."""
        num_buckets = len(self.table)
        buckets = relative_position_buckets(relative_positions, num_buckets, self.max_distance, self.causal)
        # This is a matmul because the gradient of a look-up would be a scatter of every pair of tokens.
        bias = matmul(jax.nn.one_hot(buckets.reshape(-1), num_buckets), self.table, jnp.float32, execution)
        return bias.reshape(*buckets.shape, -1).transpose(0, 3, 1, 2)


def relative_position_buckets(
    relative_positions: Int[AnyArray, "*batch"], num_buckets: int, max_distance: int, causal: bool
) -> Int[Array, "*batch"]:
    """Returns T5's buckets. Half hold one distance each, and the others widen logarithmically up to `max_distance`."""
    offsets = np.arange(-max_distance, max_distance + 1)
    if causal:
        table = _distance_buckets(np.maximum(-offsets, 0), num_buckets, max_distance)
    else:
        buckets_per_side = num_buckets // 2
        table = _distance_buckets(abs(offsets), buckets_per_side, max_distance)
        table[offsets > 0] += buckets_per_side
    return jnp.asarray(table)[jnp.clip(relative_positions, -max_distance, max_distance) + max_distance]


def _distance_buckets(distances: np.ndarray, num_buckets: int, max_distance: int) -> np.ndarray:
    num_exact = num_buckets // 2
    log_distances = np.log(np.maximum(distances, 1).astype(np.float32) / num_exact)
    share_of_range = log_distances / np.float32(np.log(max_distance / num_exact))
    wide_buckets = num_exact + (share_of_range * (num_buckets - num_exact)).astype(int)
    return np.where(distances < num_exact, distances, np.minimum(wide_buckets, num_buckets - 1))


def _sin_and_cos(positions: AnyArray, width: int, base: float, max_length: int) -> tuple[Array, Array]:
    """Looks the values up in a constant table, so that XLA does not recompute them in every loop that reads them."""
    sin_table, cos_table = _sin_and_cos_tables(width, base, max_length)
    return jnp.asarray(sin_table)[positions], jnp.asarray(cos_table)[positions]


@lru_cache(maxsize=8)
def _sin_and_cos_tables(width: int, base: float, max_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Every layer gets the same two arrays, so a program holds them once. For a long context they are megabytes."""
    frequencies = base ** (-np.arange(0, width, 2) / width)
    angles = np.arange(max_length)[:, None] * frequencies
    return np.sin(angles).astype(np.float32), np.cos(angles).astype(np.float32)
