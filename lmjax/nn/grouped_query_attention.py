"""Grouped-query attention (Ainslie et al. 2023), with the norms of queries and keys that Qwen3 has."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Float

from lmjax.common.arrays import Array
from lmjax.nn.attention import SelfAttention
from lmjax.nn.layers import Norm


class GroupedQueryAttention(SelfAttention):
    """Self-attention in which `key` and `value` may have fewer heads than `query`. Adjacent query heads share one."""

    query_norm: Norm | None
    """It normalises each head's query, before the rotary positions. All heads share its scale."""
    key_norm: Norm | None

    @nn.nowrap
    def project(self, query_inputs: Array, x: Array) -> tuple[Array, Array, Array]:
        query, key, value = super().project(query_inputs, x)
        if self.query_norm is not None:
            query = self.query_norm(query)
        if self.key_norm is not None:
            key = self.key_norm(key)
        group_size = self.query.features // self.key.features
        return query, jnp.repeat(key, group_size, axis=2), jnp.repeat(value, group_size, axis=2)

    @nn.nowrap
    def project_jointly(self, x: Array) -> Float[Array, "row token 3 head dim"]:
        return jnp.stack(self.project(x, x), axis=2)
