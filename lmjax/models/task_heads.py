"""The heads that answer tasks."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from lmjax.common.arrays import Array, NamedArrays, Role
from lmjax.models.task_model import HeadInputs, mean_pool
from lmjax.models.transformer import take_columns
from lmjax.nn.layers import Dense, declare_param

_BUCKETS = 16
_TRUST = 8.0  # logits between a passage with all of a question's words and one with none


def _bucket(distance: Array) -> Array:
    """Exact up to 4, and ever wider from there."""
    return jnp.minimum(jnp.minimum(distance, 2.2 + 1.3 * jnp.log2(distance + 0.5)), _BUCKETS - 1).astype(int).clip(0)


class LinearHead(nn.Module):
    """`logits` for each token, each segment or both; and with `chain`, a CRF's `transitions` between tokens' labels."""

    per_token: int = 0
    per_segment: int = 0
    chain: bool = False

    @nn.compact
    def __call__(self, view: HeadInputs) -> NamedArrays:
        token = {"logits": Dense(self.per_token, name="token")(view.tokens)} if self.per_token else {}
        segment = {"logits": Dense(self.per_segment, name="segment")(view.segments)} if self.per_segment else {}
        if not self.chain:
            return NamedArrays(token, segment)
        shape = (self.per_token + 1,) * 2
        return NamedArrays(
            token,
            segment,
            {"transitions": declare_param(self, "transitions", jax.nn.initializers.zeros, shape, Role.OFFSET)},
        )


class PassageHead(nn.Module):
    """`logits` for each token's being an answer's start and end, and for each kind of answer, the first being none.

    The cue `asked` is 1 on the question's words, and 2 on those that the passage has too. The share that it has, by
    learned weights, counts against none from the start: a few thousand examples do not teach an encoder to compare.
    """

    kinds: int

    @nn.compact
    def __call__(self, view: HeadInputs) -> NamedArrays:
        asked = view.cues["asked"][:, None]
        importance = Dense(1, name="importance")(view.tokens)[:, None, :, 0]
        weights = jax.nn.softmax(jnp.where(view.segment_masks & (asked > 0), importance, -1e9))
        missing = jnp.where(asked == 1, weights, 0).sum(-1, keepdims=True)
        trust = _TRUST * jnp.exp(declare_param(self, "trust", jax.nn.initializers.zeros, (), Role.OFFSET))
        kinds = Dense(self.kinds, name="segment")(view.segments) + trust * missing * (jnp.arange(self.kinds) == 0)
        return NamedArrays({"logits": Dense(2, name="token")(view.tokens)}, {"logits": kinds})


class ReferentHead(nn.Module):
    """`logits` that a pronoun means the first name, the second, or neither. The cue `role` marks them 1, 2 and 3."""

    hidden: int = 256

    @nn.compact
    def __call__(self, view: HeadInputs) -> NamedArrays:
        spans = jnp.stack([view.segment_masks & (view.cues["role"] == role)[:, None] for role in (1, 2, 3)])
        vectors = jnp.stack([mean_pool(view.tokens, members) for members in spans])
        pronoun, names = jnp.broadcast_to(vectors[0], vectors[1:].shape), vectors[1:]
        gap = spans[0].argmax(-1) - spans[1:].argmax(-1)
        distance = jax.nn.one_hot(_bucket(abs(gap)) + _BUCKETS * (gap < 0), 2 * _BUCKETS)
        pairs = Dense(self.hidden, name="pair")(jnp.concatenate([pronoun, names, pronoun * names, distance], -1))
        first, second = Dense(1, name="score")(jax.nn.gelu(pairs))
        return NamedArrays({}, {"logits": jnp.concatenate([first, second, Dense(1, name="neither")(vectors[0])], -1)})


class AntecedentHead(nn.Module):
    """Span ranking with pruning, on one document a row. Its token axis counts words.

    The cues give each word's `first` and `last` token and a positive hash of its `spelling`. It gives `mentions`, a
    logit for each start and width; the best `spans`, as indices into those in the text's order; and `links`, the logit
    of each of them against each other as its antecedent, where having none scores 0.
    """

    widest: int
    hidden: int = 256

    @nn.compact
    def __call__(self, view: HeadInputs) -> NamedArrays:
        starts, ends = (take_columns(view.tokens, view.cues[name]) for name in ("first", "last"))
        spelling = jnp.asarray(view.cues["spelling"])
        mentions = self.mentions(starts, ends, (spelling > 0).sum(1))
        flat = mentions.reshape(len(mentions), -1)
        spans = jnp.sort(jax.lax.top_k(flat, max(mentions.shape[1] // 4, min(mentions.shape[1], 32)))[1])
        first = spans // self.widest
        last = jnp.minimum(first + spans % self.widest, spelling.shape[1] - 1)

        inside = jnp.cumsum(Dense(self.hidden, name="inside")(starts), axis=1)
        before = jnp.where(first[..., None] > 0, take_columns(inside, first - 1), 0)
        edges = Dense(self.hidden, name="edges")(
            jnp.concatenate([take_columns(starts, first), take_columns(ends, last)], -1)
        )
        vectors = jax.nn.gelu(edges + (take_columns(inside, last) - before) / (last - first + 1)[..., None])
        anaphors, antecedents = (Dense(self.hidden, name=name)(vectors) for name in ("anaphor", "antecedent"))
        links = jnp.einsum("rih,rjh->rij", anaphors, antecedents) * self.hidden**-0.5

        # How much a feature of a pair counts depends on the anaphor: a pronoun looks near, and a name for its like.
        for name, kinds in _pair_features(first, last, take_columns(flat, spans) > 0, spelling).items():
            links += jnp.take_along_axis(Dense(_BUCKETS, name=name)(vectors), kinds, axis=2)
        return NamedArrays({"mentions": mentions}, {"spans": spans[:, None], "links": links[:, None]})

    @nn.nowrap
    def mentions(self, starts: Array, ends: Array, words: Array) -> Float[Array, "row word width"]:
        size, length = self.hidden // 2, starts.shape[1]
        last = jnp.arange(length)[:, None] + jnp.arange(self.widest)
        widths = declare_param(self, "widths", nn.initializers.normal(0.3), (self.widest, size), Role.TABLE)
        closing = Dense(size, name="end")(ends)[:, jnp.minimum(last, length - 1)]
        hidden = jax.nn.relu(Dense(size, name="start")(starts)[:, :, None] + closing + widths)
        logits = Dense(1, name="mention")(hidden)[..., 0] - 5  # about one span in 200 is a mention
        return jnp.where(last < words[:, None, None], logits, -1e4)


def _pair_features(first: Array, last: Array, likely: Array, spelling: Array) -> dict[str, Int[Array, "row span span"]]:
    """Each feature's kind, from 0 to under `_BUCKETS`."""

    def minus(x: Array) -> Array:
        return x[:, :, None] - x[:, None, :]

    opening, sums = take_columns(spelling, first), jnp.cumsum(spelling, axis=1)
    same = [
        minus(x) == 0
        for x in (opening, take_columns(spelling, last), take_columns(sums, last) - take_columns(sums, first) + opening)
    ]
    nested = first[:, :, None] <= last[:, None, :]
    return {
        "mentions_apart": _bucket(abs(minus(jnp.cumsum(likely, axis=1)))),
        "words_apart": _bucket(abs(minus(first)) // 2),
        "likeness": same[0] + 2 * same[1] + 4 * same[2] + 8 * nested,
    }
