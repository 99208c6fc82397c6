"""DeBERTa's disentangled attention (He et al. 2021), in which queries and keys also meet the distance between them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from lmjax.common.arrays import AnyArray, Array
from lmjax.nn.attention import SelfAttention, Tokens
from lmjax.nn.fused_attention import FusedAttention
from lmjax.nn.generation_cache import CacheAccess
from lmjax.nn.layers import Dense, take_columns
from lmjax.nn.matmul import matmul
from lmjax.nn.positions import RelativePositionBias

_NUM_TERMS = 3


class DisentangledAttention(SelfAttention):
    """Self-attention whose logit is `(query·key + query·distance_key + key·distance_query) / sqrt(3 * dim)`.

    It assumes that each text's tokens are adjacent and in order, so their indices in the row serve as positions. The
    embeddings of the distances have no dropout: all rows share them, and what a row drops depends on that row alone.
    """

    distance_embeddings: Float[Array, "distance width"]
    """One vector for each distance of a key after its query, from minus the row's length to plus that length."""
    distance_query: Dense
    distance_key: Dense

    @nn.nowrap
    def choose_fused_kernel(self, length: int, has_bias: bool) -> FusedAttention | None:
        return super().choose_fused_kernel(length, has_bias=True)

    @nn.nowrap
    def plain_attention(
        self,
        x: Array,
        tokens: Tokens,
        query_columns: AnyArray | None,
        position_bias: RelativePositionBias | None,
        cache_access: CacheAccess | None,
    ) -> Float[Array, "row query head dim"]:
        query, key, value = self.project(x, x)
        to_keys = self.distance_embeddings[1:]
        to_queries = self.distance_embeddings[::-1][1:]  # A key sees each distance from its other end.
        content_to_position = self.score_distances(query, self.distance_key(to_keys))
        position_to_content = self.score_distances(key, self.distance_query(to_queries)).mT
        bias = (content_to_position + position_to_content) * (_NUM_TERMS * query.shape[-1]) ** -0.5

        query_tokens = tokens
        if query_columns is not None:
            query = take_columns(query, query_columns)
            query_tokens = tokens.take_columns(query_columns)
            bias = take_columns(bias.swapaxes(1, 2), query_columns).swapaxes(1, 2)
        return self.attend(query * _NUM_TERMS**-0.5, key, value, query_tokens, tokens, bias)

    @nn.nowrap
    def score_distances(
        self, contents: Float[Array, "row token head dim"], distances: Float[Array, "distance _"]
    ) -> Float[Array, "row head token other"]:
        """Returns the dot product of each token's content with the vector of its distance to each other token."""
        distances = self.split_heads(distances[None])
        distances = jnp.broadcast_to(distances, (contents.shape[0], *distances.shape[1:]))
        scores = matmul(
            contents.swapaxes(1, 2), distances.swapaxes(1, 2), self.dtype, self.execution, transpose_rhs=True
        )
        return _skew(scores)


def _skew(scores: Float[Array, "*batch token distance"]) -> Float[Array, "*batch token other"]:
    """Returns `scores[token, other - token + length - 1]`, given scores for twice as many distances as tokens.

    Reading the scores in rows that are one shorter shifts each row by one more column (Huang et al. 2019). A look-up
    would do the same, but its gradient would be a scatter of every pair of tokens.
    """
    *batch, length, num_distances = scores.shape
    flat = scores.reshape(*batch, -1)[..., length - 1 : -1]
    return flat.reshape(*batch, length, num_distances - 1)[..., :length]


def distance_table_size(buckets_per_side: int, max_distance: int) -> int:
    """Returns the number of rows in DeBERTa's table of distances. Without buckets, each distance has its own row."""
    return 2 * (buckets_per_side or max_distance)


def distance_table_rows(length: int, buckets_per_side: int, max_distance: int) -> Int[AnyArray, " distance"]:
    """Returns the row of DeBERTa's table for each distance of a key after its query, from `-length` to `length`."""
    if jax.export.is_symbolic_dim(length):  # An export looks them up. Far distances all have the last row.
        reach = 2 * max_distance
        rows = distance_table_rows(reach, buckets_per_side, max_distance)
        return jnp.asarray(rows)[jnp.clip(jnp.arange(2 * length + 1) - length, -reach, reach) + reach]
    offsets = np.arange(length, -length - 1, -1)  # DeBERTa counts from the key to the query.
    if buckets_per_side:
        offsets = np.sign(offsets) * _log_buckets(abs(offsets), buckets_per_side, max_distance)
    size = distance_table_size(buckets_per_side, max_distance)
    return np.clip(offsets + size // 2, 0, size - 1)


def _log_buckets(distances: np.ndarray, num_buckets: int, max_distance: int) -> np.ndarray:
    """Half of the buckets hold one distance each, and the others widen logarithmically up to `max_distance`."""
    num_exact = num_buckets // 2
    log_distances = np.log(np.maximum(distances, 1).astype(np.float32) / num_exact)
    share_of_range = log_distances / np.log(np.float32((max_distance - 1) / num_exact))
    wide_buckets = num_exact + np.ceil(share_of_range * (num_exact - 1)).astype(int)
    return np.where(distances <= num_exact, distances, wide_buckets)
