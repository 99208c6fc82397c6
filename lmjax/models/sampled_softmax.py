"""A softmax over a large vocabulary of words, commonest first: sampled to train, and whole to evaluate."""

from functools import cache
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float, Int, UInt32

from lmjax.common.arrays import AnyArray, Array, Role
from lmjax.nn.dropout import split_keys
from lmjax.nn.layers import declare_param
from lmjax.nn.losses import cross_entropy
from lmjax.nn.matmul import matmul

_CHUNK = 4096


@cache
def log_uniform_strata(words: int, samples: int) -> np.ndarray:
    """The borders of runs of words that are equally likely under the log-uniform law. The first are single words."""
    borders = [0, 1]
    for left in range(min(samples, words) - 1, 0, -1):
        borders.append(max(borders[-1] + 1, round(borders[-1] * (words / borders[-1]) ** (1 / left))))
    return np.array([*borders[:-1], words], np.int32)


class SampledSoftmax(NamedTuple):
    """One word from each log-uniform stratum, where a target stands for its own (Jean et al. 2015)."""

    targets: Int[AnyArray, " token"]
    size: int
    key: UInt32[Array, ""]
    ranked: np.ndarray | None = None
    """The ids from the commonest on, if they are not in that order."""

    def logits(
        self, x: Float[Array, "token width"], table: Array, bias: Array, dtype: DTypeLike
    ) -> tuple[Float[Array, "token stratum"], Int[Array, " token"]]:
        """And each target's stratum. A word is drawn with a chance of one over its stratum's size, which is undone."""
        borders = log_uniform_strata(len(table), self.size)
        sizes, ranked = np.diff(borders), np.arange(len(table)) if self.ranked is None else self.ranked
        drawn = borders[:-1] + (split_keys(self.key, len(sizes)) % sizes.astype(np.uint32)).astype(jnp.int32)
        drawn = drawn if self.ranked is None else jnp.asarray(ranked, jnp.int32)[drawn]
        strata = jnp.asarray(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[ranked.argsort()])[self.targets]
        words, corrections = jnp.concatenate([drawn, self.targets]), jnp.log(sizes)
        (others, own), (other_bias, own_bias) = (jnp.split(whole[words], [len(sizes)]) for whole in (table, bias))
        logit = (x * own).sum(1) + own_bias + corrections[strata]
        logits = matmul(x, others, dtype, True, other_bias + corrections)
        return jnp.where(strata[:, None] == jnp.arange(len(sizes)), logit[:, None], logits), strata


class WordSoftmax(nn.Module):
    """Each method gives the negative log-probability of each target."""

    vocab_size: int
    width: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        init, size = nn.initializers.normal(self.width**-0.5), self.vocab_size
        self.table = jnp.asarray(declare_param(self, "table", init, (size, self.width), Role.TABLE))
        self.bias = jnp.asarray(declare_param(self, "bias", nn.initializers.zeros, (size,), Role.OFFSET))

    def __call__(self, x: Float[Array, "token width"], targets: Int[AnyArray, " token"]) -> Float[Array, " token"]:
        size = min(_CHUNK, self.vocab_size)

        def add(total: Array, first: Array) -> tuple[Array, None]:
            start = jnp.minimum(first, self.vocab_size - size)  # the last chunk overlaps the one before
            table, bias = (jax.lax.dynamic_slice_in_dim(whole, start, size) for whole in (self.table, self.bias))
            logits = matmul(x, table, self.dtype, True, jnp.where(start + jnp.arange(size) < first, -jnp.inf, bias))
            return jnp.logaddexp(total, jax.nn.logsumexp(logits, axis=1)), None

        total, _ = jax.lax.scan(add, jnp.full(len(x), -jnp.inf), jnp.arange(0, self.vocab_size, size))
        return total - (x * self.table[targets]).sum(1) - self.bias[targets]

    def sampled(
        self, x: Float[Array, "token width"], targets: Int[AnyArray, " token"], samples: int, key: UInt32[Array, ""]
    ) -> Float[Array, " token"]:
        logits, places = SampledSoftmax(targets, samples, key).logits(x, self.table, self.bias, self.dtype)
        return cross_entropy(logits, places)
