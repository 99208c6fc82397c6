"""A softmax over a large vocabulary, which training approximates by sampling (Jean et al. 2015).

The words, sorted by frequency, are cut into strata that are equally likely under a log-uniform (Zipf) law. One word
is drawn from each stratum and stands for all of it. In the target's stratum, the target replaces that word.
"""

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
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.layers import declare_param
from lmjax.nn.losses import cross_entropy
from lmjax.nn.matmul import matmul
from lmjax.nn.module import Module

_WORDS_PER_CHUNK = 4096


@cache
def log_uniform_strata(vocab_size: int, num_samples: int) -> np.ndarray:
    """Returns the rank at which each stratum starts, and then `vocab_size`. The first strata are single words."""
    borders = [0, 1]
    for remaining in range(min(num_samples, vocab_size) - 1, 0, -1):
        start = borders[-1]
        end = round(start * (vocab_size / start) ** (1 / remaining))
        borders.append(max(start + 1, end))
    return np.array([*borders[:-1], vocab_size], np.int32)


class SampledSoftmax(NamedTuple):
    """One step's sample of the vocabulary, which all tokens of the batch share."""

    targets: Int[AnyArray, " token"]
    num_samples: int
    key: UInt32[Array, ""]
    ids_by_frequency: np.ndarray | None = None
    """The ids by descending frequency, or None if the vocabulary is in that order already."""

    def logits_and_labels(
        self,
        x: Float[Array, "token width"],
        table: Float[Array, "vocab width"],
        bias: Float[Array, " vocab"],
        dtype: DTypeLike,
        execution: ExecutionConfig,
    ) -> tuple[Float[Array, "token stratum"], Int[Array, " token"]]:
        """Returns each token's logits over the strata, and the stratum of its target."""
        borders = log_uniform_strata(len(table), self.num_samples)
        sizes = np.diff(borders)
        num_strata = len(sizes)

        offsets = split_keys(self.key, num_strata) % sizes.astype(np.uint32)
        sampled_ids = borders[:-1] + offsets.astype(jnp.int32)
        stratum_of_id = np.repeat(np.arange(num_strata, dtype=np.int32), sizes)
        if self.ids_by_frequency is not None:
            sampled_ids = jnp.asarray(self.ids_by_frequency, jnp.int32)[sampled_ids]
            stratum_of_id = stratum_of_id[self.ids_by_frequency.argsort()]
        labels = jnp.asarray(stratum_of_id)[self.targets]

        ids = jnp.concatenate([sampled_ids, self.targets])
        sampled_vectors, target_vectors = jnp.split(table[ids], [num_strata])
        sampled_bias, target_bias = jnp.split(bias[ids], [num_strata])
        # A word is drawn with a chance of one over its stratum's size, which this term corrects for.
        log_sizes = jnp.log(sizes)
        target_logits = (x * target_vectors).sum(1) + target_bias + log_sizes[labels]
        logits = matmul(x, sampled_vectors, dtype, execution, transpose_rhs=True, bias=sampled_bias + log_sizes)
        is_target = labels[:, None] == jnp.arange(num_strata)
        return jnp.where(is_target, target_logits[:, None], logits), labels


class WordSoftmax(Module):
    """ELMo's output layer, over a vocabulary that is sorted by descending frequency."""

    vocab_size: int
    width: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        init = nn.initializers.normal(self.width**-0.5)
        self.table = jnp.asarray(declare_param(self, "table", init, (self.vocab_size, self.width), Role.TABLE))
        self.bias = jnp.asarray(declare_param(self, "bias", nn.initializers.zeros, (self.vocab_size,), Role.OFFSET))

    def __call__(self, x: Float[Array, "token width"], targets: Int[AnyArray, " token"]) -> Float[Array, " token"]:
        """Returns the exact cross-entropy of each target. The vocabulary is scored in chunks, to bound the memory."""
        chunk_size = min(_WORDS_PER_CHUNK, self.vocab_size)

        def add_chunk(log_normalizer: Array, first_new_id: Array) -> tuple[Array, None]:
            # The last chunk overlaps the one before it, whose words must not count twice.
            start = jnp.minimum(first_new_id, self.vocab_size - chunk_size)
            table = jax.lax.dynamic_slice_in_dim(self.table, start, chunk_size)
            bias = jax.lax.dynamic_slice_in_dim(self.bias, start, chunk_size)
            bias = jnp.where(start + jnp.arange(chunk_size) < first_new_id, -jnp.inf, bias)
            logits = matmul(x, table, self.dtype, self.execution, transpose_rhs=True, bias=bias)
            return jnp.logaddexp(log_normalizer, jax.nn.logsumexp(logits, axis=1)), None

        chunk_starts = jnp.arange(0, self.vocab_size, chunk_size)
        log_normalizer, _ = jax.lax.scan(add_chunk, jnp.full(len(x), -jnp.inf), chunk_starts)
        return log_normalizer - (x * self.table[targets]).sum(1) - self.bias[targets]

    def sampled(
        self, x: Float[Array, "token width"], targets: Int[AnyArray, " token"], num_samples: int, key: UInt32[Array, ""]
    ) -> Float[Array, " token"]:
        """Returns the cross-entropy of each target against a sample of the vocabulary."""
        softmax = SampledSoftmax(targets, num_samples, key)
        logits, labels = softmax.logits_and_labels(x, self.table, self.bias, self.dtype, self.execution)
        return cross_entropy(logits, labels)
