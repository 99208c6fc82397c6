"""The classic networks between word vectors or ELMo and a task's head, which lmjax calls readouts.

They are a bag of words, a mean of vectors, a BiLSTM, and a reader with attention for question answering.
"""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int, UInt8, UInt32

from lmjax.common.arrays import AnyArray, Array, Inputs, Role
from lmjax.models.readout_config import ReadoutConfig
from lmjax.nn.dropout import dropout, fold_in, split_keys
from lmjax.nn.layers import Dense, declare_param
from lmjax.nn.lstm import BiLSTM
from lmjax.nn.matmul import matmul
from lmjax.nn.module import Module

_STEM_BYTES = 5  # Two forms of a word are taken to share this many bytes at their start.
_EDGE_BYTES = 10  # Of a long word, this many bytes are read at its start, and as many at its end.
_HASH_BASE = 0x01000193  # A spelling is hashed as a polynomial in this number.
_MASKED_SCORE = -1e9


class CharacterBiLSTM(Module):
    """Represents a word by the final states of a BiLSTM over its bytes (Lample et al. 2016)."""

    size: int

    @nn.compact
    def __call__(self, spellings: UInt8[AnyArray, "row token byte"]) -> Float[Array, "row token 2*size"]:
        words = jnp.asarray(spellings, jnp.int32).reshape(-1, spellings.shape[-1])
        # The middle of a long word is skipped.
        columns = np.arange(min(2 * _EDGE_BYTES, words.shape[1]))
        num_skipped = jnp.maximum((words > 0).sum(1) - 2 * _EDGE_BYTES, 0)
        byte_indices = columns + (columns >= _EDGE_BYTES) * num_skipped[:, None]
        words = jnp.take_along_axis(words, byte_indices, axis=1)

        table = declare_param(self, "bytes", nn.initializers.normal(0.5), (256, self.size), Role.TABLE)
        states = BiLSTM(self.size, execution=self.execution, name="lstm")(jnp.asarray(table)[words], words > 0)
        last_columns = jnp.maximum((words > 0).sum(1) - 1, 0)
        forward = jnp.take_along_axis(states[..., : self.size], last_columns[:, None, None], axis=1)[:, 0]
        backward = states[:, 0, self.size :]
        return jnp.concatenate([forward, backward], axis=-1).reshape(*spellings.shape[:2], -1)


class Readout(Module):
    """The network that `config.kind` names. The two texts of a pair are read separately, by the same weights."""

    config: ReadoutConfig
    dtype: DTypeLike = jnp.float32
    contextual_width: int = 0
    """How many of the input's first features come from a contextual encoder. The rest are word vectors."""

    @property
    def hidden_size(self) -> int:
        assert self.config.hidden
        return self.config.hidden

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "row token width"],
        inputs: Inputs,
        max_segments: int,
        pooling: str | None,
        dropout_keys: UInt32[Array, " row"] | None,
    ) -> tuple[Float[Array, "row token _"], Float[Array, "row segment _"] | None]:
        """Returns a vector for each token and, with a `pooling`, one for each text or pair of texts."""
        config = self.config
        # The two texts of segment 1 get the numbers 1 and 2, those of segment 2 get 3 and 4, and padding gets 0.
        text_numbers = jnp.where(inputs.segments > 0, 2 * inputs.segments - 1 + inputs.token_types, 0)

        if dropout_keys is not None and config.word_dropout:
            ones = jnp.ones(text_numbers.shape)
            keeps_word = dropout(ones, config.word_dropout, fold_in(dropout_keys, "words"), self.execution) > 0
            is_contextual = np.arange(x.shape[-1]) < self.contextual_width
            x *= keeps_word[..., None] | is_contextual
        if config.characters:
            assert inputs.spellings is not None
            characters = CharacterBiLSTM(config.characters, execution=self.execution, name="spelling")
            x = jnp.concatenate([x, characters(inputs.spellings)], axis=-1)
        x = self.dropout(x, dropout_keys, "input")

        if config.kind == "reader":
            x = self.read_with_attention(x, inputs, text_numbers, dropout_keys)
            x = self.dropout(x, dropout_keys, "output")
        elif config.kind == "bilstm":
            x = self.bilstm("lstm", x, text_numbers)
            x = self.dropout(x, dropout_keys, "output", rate_share=0.5)

        if pooling is None:
            return x, None
        return x, self.pool_pairs(x, text_numbers, max_segments, pooling)

    @nn.nowrap
    def pool_pairs(
        self, x: Array, text_numbers: Int[Array, "row token"], max_segments: int, pooling: str
    ) -> Float[Array, "row segment _"]:
        """Pools each text, and joins a pair's two vectors as InferSent does. A missing second text is zeros."""

        def reduce_each_text(reduction: Callable[..., Array], values: Array) -> Array:
            reduce_row = jax.vmap(lambda row, numbers: reduction(row, numbers, 2 * max_segments + 1))
            return reduce_row(values, text_numbers)[:, 1:]

        lengths = reduce_each_text(jax.ops.segment_sum, jnp.ones(text_numbers.shape))[..., None]
        reduction = jax.ops.segment_max if pooling == "max" else jax.ops.segment_sum
        pooled = jnp.where(lengths > 0, reduce_each_text(reduction, x), 0)
        if pooling == "mean":
            pooled /= jnp.maximum(lengths, 1)

        first = pooled[:, 0::2]
        second = pooled[:, 1::2]
        if self.config.kind == "bag":  # A bag of words stays a linear model.
            return jnp.concatenate([first, second], axis=-1)
        return self.relu_layer("hidden", self.hidden_size, [first, second, abs(first - second), first * second])

    @nn.nowrap
    def read_with_attention(
        self, x: Array, inputs: Inputs, text_numbers: Int[Array, "row token"], dropout_keys: Array | None
    ) -> Array:
        """Follows DocumentQA (Clark and Gardner 2018): attention between the two texts, and then within each."""
        in_same_text = text_numbers[:, :, None] == text_numbers[:, None, :]
        in_other_text = (inputs.segments[:, :, None] == inputs.segments[:, None, :]) & ~in_same_text

        x = jnp.concatenate([x, _match_features(inputs, in_other_text)], axis=-1)
        x = self.dropout(self.bilstm("first", x, text_numbers), dropout_keys, "first")
        scores = self.trilinear_scores("across", x, in_other_text)
        from_other_text = self.attend(scores, in_other_text, x)
        best_matched = self.attend(scores.max(-1)[:, None], in_same_text, x)
        x = self.relu_layer("merge", x.shape[-1], [x, from_other_text, x * from_other_text, x * best_matched])

        states = self.dropout(self.bilstm("second", x, text_numbers), dropout_keys, "second")
        is_other_token = in_same_text & ~jnp.eye(in_same_text.shape[1], dtype=bool)
        scores = self.trilinear_scores("within", states, is_other_token)
        from_same_text = self.attend(scores, is_other_token, states)
        x += self.relu_layer("residual", x.shape[-1], [states, from_same_text, states * from_same_text])
        return self.bilstm("third", x, text_numbers)

    @nn.nowrap
    def trilinear_scores(self, name: str, x: Array, mask: AnyArray) -> Float[Array, "row token token"]:
        """Returns BiDAF's similarity of two tokens, which is linear in each vector and in their product."""
        weights = declare_param(self, name, nn.initializers.ones, x.shape[-1:], Role.OFFSET)
        linear = Dense(2, name=f"{name}_alone")(x)
        scores = matmul(x * weights, x, self.dtype, self.execution, transpose_rhs=True)
        scores = scores + linear[:, :, None, 0] + linear[:, None, :, 1]
        return jnp.where(mask, scores, _MASKED_SCORE)

    @nn.nowrap
    def attend(self, scores: Array, mask: AnyArray, values: Array) -> Array:
        weights = jax.nn.softmax(jnp.where(mask, scores, _MASKED_SCORE)) * mask
        return matmul(weights, values, self.dtype, self.execution)

    @nn.nowrap
    def bilstm(self, name: str, x: Array, text_numbers: Array) -> Array:
        return BiLSTM(self.hidden_size, self.dtype, execution=self.execution, name=name)(x, text_numbers)

    @nn.nowrap
    def relu_layer(self, name: str, size: int, inputs: list[Array]) -> Array:
        x = jnp.concatenate(inputs, axis=-1)
        dense = Dense(size, self.dtype, init_std=x.shape[-1] ** -0.5, execution=self.execution, name=name)
        return jax.nn.relu(dense(x))

    @nn.nowrap
    def dropout(self, x: Array, row_keys: Array | None, name: str, rate_share: float = 1.0) -> Array:
        rate = rate_share * (self.config.dropout or 0)
        return dropout(x, rate, fold_in(split_keys(row_keys, x.shape[1]), name), self.execution)


def _match_features(inputs: Inputs, in_other_text: Bool[AnyArray, "row token token"]) -> Float[Array, "row token 4"]:
    """Returns DrQA's features: the other text has this word, it has its stem, the word is capitalised, it has a digit.

    Without spellings, only the first is known.
    """

    def has_match(codes: AnyArray) -> Array:
        return jnp.any((codes[:, :, None] == codes[:, None, :]) & in_other_text, axis=-1)

    if inputs.spellings is None:
        return jnp.pad(has_match(inputs.ids)[..., None], ((0, 0), (0, 0), (0, 3))).astype(jnp.float32)

    letters = jnp.asarray(inputs.spellings, jnp.uint32)
    is_capital = (letters >= ord("A")) & (letters <= ord("Z"))
    is_digit = (letters >= ord("0")) & (letters <= ord("9"))
    lower_case = jnp.where(is_capital, letters + (ord("a") - ord("A")), letters)
    hash_terms = lower_case * np.cumprod(np.full(letters.shape[-1], _HASH_BASE), dtype=np.uint32)
    features = [
        has_match(hash_terms.sum(-1)),
        has_match(hash_terms[..., :_STEM_BYTES].sum(-1)),
        is_capital[..., 0],
        is_digit.any(-1),
    ]
    is_word = letters[..., :1] > 0
    return jnp.stack(features, axis=-1) * is_word.astype(jnp.float32)
