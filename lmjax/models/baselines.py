"""The readouts of the classic baselines: a bag of words, a mean of vectors, a BiLSTM, and a reader with attention."""

from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, UInt8

from lmjax.common.arrays import AnyArray, Array, Inputs, Role
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.nn.dropout import dropout, fold_in, split_keys
from lmjax.nn.layers import Dense, declare_param
from lmjax.nn.lstm import BiLSTM
from lmjax.nn.matmul import matmul

_STEM = 5  # bytes that two forms of a word are taken to share
_END = 10  # bytes of a long word that are read at its start, and at its end
_BASE = 0x01000193  # of the polynomial that hashes a spelling


@settings
class ReadoutConfig:
    """What stands between the encoder and the task's head."""

    kind: Literal["bag", "mean", "bilstm", "reader", "none"] | None = None
    """By default none on a transformer; on ELMo and word vectors `reader` for questions, and else `bilstm`."""
    hidden: int | None = None
    """Size of the hidden layer, and of each direction of an LSTM; by default 100."""
    characters: int | None = None
    """Size of each direction of a BiLSTM over a word's bytes; 0 for none. By default 25 for `bilstm` on words' tags."""
    dropout: float | None = None
    """Dropout on each layer's input; by default the kind's own."""
    word_dropout: float | None = None
    """The share of word vectors that training drops, as if unknown; by default 0.1, or 0.35 for a tagger on ELMo."""

    def __post_init__(self) -> None:
        require(self.hidden is None or self.hidden > 0, f"`readout.hidden` must be positive, not {self.hidden}.")
        require((self.characters or 0) >= 0, "`readout.characters` must be 0 or more.")
        for name in ("dropout", "word_dropout"):
            require(0 <= (getattr(self, name) or 0) < 1, f"`readout.{name}` must be from 0 to under 1.")

    @property
    def spells(self) -> bool:
        return bool(self.characters) or self.kind == "reader"


class Spelling(nn.Module):
    """A word as the last states of a BiLSTM over its bytes (Lample et al. 2016)."""

    size: int

    @nn.compact
    def __call__(self, spellings: UInt8[AnyArray, "row token byte"]) -> Float[Array, "row token 2*size"]:
        words = jnp.asarray(spellings, jnp.int32).reshape(-1, spellings.shape[-1])
        places, middle = np.arange(min(2 * _END, words.shape[1])), jnp.maximum((words > 0).sum(1) - 2 * _END, 0)
        words = jnp.take_along_axis(words, places + (places >= _END) * middle[:, None], axis=1)
        table = declare_param(self, "bytes", nn.initializers.normal(0.5), (256, self.size), Role.TABLE)
        states = BiLSTM(self.size, name="lstm")(jnp.asarray(table)[words], words > 0)
        last = jnp.maximum((words > 0).sum(1) - 1, 0)
        onward = jnp.take_along_axis(states[..., : self.size], last[:, None, None], axis=1)[:, 0]
        return jnp.concatenate([onward, states[:, 0, self.size :]], axis=-1).reshape(*spellings.shape[:2], -1)


class Baseline(nn.Module):
    """The two texts of a pair are read apart, by the same weights. They meet in `segments`, or in attention."""

    config: ReadoutConfig
    dtype: DTypeLike = jnp.float32
    contextual: int = 0
    """The first columns, which an encoder gives for unknown words too. The rest are word vectors."""

    @property
    def hidden(self) -> int:
        assert self.config.hidden
        return self.config.hidden

    @nn.compact
    def __call__(
        self, x: Array, inputs: Inputs, slots: int, pooling: str | None, keys: Array | None
    ) -> tuple[Float[Array, "row token width"], Float[Array, "row slot width"] | None]:
        c, texts = self.config, jnp.where(inputs.segments > 0, 2 * inputs.segments - 1 + inputs.token_types, 0)
        if keys is not None and c.word_dropout:
            known = dropout(jnp.ones(texts.shape), c.word_dropout, fold_in(keys, "words"))[..., None] > 0
            x *= known | (np.arange(x.shape[-1]) < self.contextual)
        if c.characters:
            assert inputs.spellings is not None
            x = jnp.concatenate([x, Spelling(c.characters, name="spelling")(inputs.spellings)], axis=-1)
        x = self.dropped(x, keys, "input")
        if c.kind == "reader":
            x = self.dropped(self.read(x, inputs, texts, keys), keys, "output")
        elif c.kind == "bilstm":
            x = self.dropped(BiLSTM(self.hidden, self.dtype, name="lstm")(x, texts), keys, "output", 0.5)
        return x, self.segments(x, texts, slots, pooling) if pooling else None

    @nn.nowrap
    def dropped(self, x: Array, keys: Array | None, name: str, share: float = 1.0) -> Array:
        rate = share * (self.config.dropout or 0)
        return dropout(x, rate, fold_in(None if keys is None else split_keys(keys, x.shape[1]), name))

    @nn.nowrap
    def layer(self, name: str, size: int, *parts: Array) -> Array:
        x = jnp.concatenate(parts, axis=-1)
        return jax.nn.relu(Dense(size, self.dtype, std=x.shape[-1] ** -0.5, name=name)(x))

    @nn.nowrap
    def segments(self, x: Array, texts: Array, slots: int, pooling: str) -> Array:
        """A pair's vectors meet as in InferSent, except in a bag, which stays linear. A missing text is zeros."""

        def gathered(reduce: Callable[..., Array], values: Array) -> Array:
            return jax.vmap(lambda row, ids: reduce(row, ids, 2 * slots + 1))(values, texts)[:, 1:]

        counts = gathered(jax.ops.segment_sum, jnp.ones(texts.shape))[..., None]
        pooled = jnp.where(counts > 0, gathered(jax.ops.segment_max if pooling == "max" else jax.ops.segment_sum, x), 0)
        pooled /= jnp.maximum(counts, 1) if pooling == "mean" else 1
        first, second = pooled[:, 0::2], pooled[:, 1::2]
        if self.config.kind == "bag":
            return jnp.concatenate([first, second], axis=-1)
        return self.layer("hidden", self.hidden, first, second, abs(first - second), first * second)

    @nn.nowrap
    def read(self, x: Array, inputs: Inputs, texts: Array, keys: Array | None) -> Array:
        """As DocumentQA (Clark and Gardner 2018): attention both ways between the texts, then within each."""

        def lstm(name: str, x: Array) -> Array:
            return self.dropped(BiLSTM(self.hidden, self.dtype, name=name)(x, texts), keys, name)

        own = texts[:, :, None] == texts[:, None, :]
        other = (inputs.segments[:, :, None] == inputs.segments[:, None, :]) & ~own
        x = lstm("first", jnp.concatenate([x, _likeness(inputs, other)], axis=-1))
        scores = self.similarity("across", x, other)
        across, salient = self.attend(scores, other, x), self.attend(scores.max(-1)[:, None], own, x)
        x = self.layer("merge", x.shape[-1], x, across, x * across, x * salient)

        y, others = lstm("second", x), own & ~np.eye(own.shape[1], dtype=bool)
        within = self.attend(self.similarity("within", y, others), others, y)
        x += self.layer("residual", x.shape[-1], y, within, y * within)
        return BiLSTM(self.hidden, self.dtype, name="third")(x, texts)

    @nn.nowrap
    def similarity(self, name: str, x: Array, allowed: AnyArray) -> Float[Array, "row token token"]:
        """BiDAF's: linear in each of two vectors and in their product."""
        weights = declare_param(self, name, nn.initializers.ones, x.shape[-1:], Role.OFFSET)
        alone = Dense(2, name=f"{name}_alone")(x)
        scores = matmul(x * weights, x, self.dtype, flipped=True) + alone[:, :, None, 0] + alone[:, None, :, 1]
        return jnp.where(allowed, scores, -1e9)

    @nn.nowrap
    def attend(self, scores: Array, allowed: AnyArray, x: Array) -> Array:
        return matmul(jax.nn.softmax(jnp.where(allowed, scores, -1e9)) * allowed, x, self.dtype)


def _likeness(inputs: Inputs, other: Bool[AnyArray, "row token token"]) -> Float[Array, "row token feature"]:
    """Whether the other text has the token, as DrQA tells its reader; from spellings, also its stem and its shape."""

    def shared(codes: AnyArray) -> Array:
        return jnp.any((codes[:, :, None] == codes[:, None, :]) & other, axis=-1)

    if inputs.spellings is None:
        return jnp.pad(shared(inputs.ids)[..., None], ((0, 0), (0, 0), (0, 3))).astype(jnp.float32)
    letters = jnp.asarray(inputs.spellings, jnp.uint32)
    capitals, digits = (letters >= ord("A")) & (letters <= ord("Z")), (letters >= ord("0")) & (letters <= ord("9"))
    codes = (letters + 32 * capitals.astype(jnp.uint32)) * np.cumprod(
        np.full(letters.shape[-1], _BASE), dtype=np.uint32
    )
    features = [shared(codes.sum(-1)), shared(codes[..., :_STEM].sum(-1)), capitals[..., 0], digits.any(-1)]
    return jnp.stack(features, axis=-1) * (letters[..., :1] > 0).astype(jnp.float32)
