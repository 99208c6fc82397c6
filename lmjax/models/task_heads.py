"""The heads that turn an encoder's vectors into a task's logits."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import normal, zeros
from jaxtyping import Bool, Float, Int

from lmjax.common.arrays import Array, NamedArrays, Role
from lmjax.models.pooling import mean_pool
from lmjax.models.task_model import HeadInputs
from lmjax.nn.layers import Dense, declare_param, take_columns
from lmjax.nn.module import Module

_NUM_BUCKETS = 16
_OVERLAP_SCALE = 8.0  # the initial gap in logits between a passage with all of a question's words and one with none


class LinearHead(Module):
    """A linear layer on each token's vector, on each text's vector, or on both. It outputs "logits"."""

    per_token: int = 0
    """The number of logits for each token."""
    per_segment: int = 0
    """The number of logits for each text."""
    crf: bool = False
    """Whether it also outputs a CRF's "transitions" between the tokens' labels."""

    @nn.compact
    def __call__(self, inputs: HeadInputs) -> NamedArrays:
        token = {}
        segment = {}
        shared = {}
        if self.per_token:
            token["logits"] = Dense(self.per_token, execution=self.execution, name="token")(inputs.tokens)
        if self.per_segment:
            segment["logits"] = Dense(self.per_segment, execution=self.execution, name="segment")(inputs.segments)
        if self.crf:
            num_states = self.per_token + 1  # The last state is the sentence's boundary.
            shared["transitions"] = declare_param(self, "transitions", zeros, (num_states, num_states), Role.OFFSET)
        return NamedArrays(token, segment, shared)


class UserHead(nn.Module):
    """Applies the module of a user's own task to the pooled vectors."""

    own: nn.Module
    """The user's module. The field's name is a part of its weights' stored paths."""

    def __call__(self, head_inputs: HeadInputs) -> NamedArrays:
        return NamedArrays(segment={"logits": self.own(head_inputs.segments)})


class PassageHead(nn.Module):
    """The head for question answering. Its "logits" are each token's start and end, and each text's answer type.

    The first type is "no answer". The input feature "asked" is 1 on the question's words that the passage lacks, and 2
    on those that it has. The weighted share that it lacks raises the logit of "no answer" from the first step on,
    because a few thousand examples do not teach an encoder to compare the two texts.
    """

    num_answer_types: int

    @nn.compact
    def __call__(self, inputs: HeadInputs) -> NamedArrays:
        question_words = inputs.features["asked"][:, None]
        importance = Dense(1, name="importance")(inputs.tokens)[:, None, :, 0]
        word_weights = jax.nn.softmax(jnp.where(inputs.segment_masks & (question_words > 0), importance, -1e9))
        missing_share = jnp.where(question_words == 1, word_weights, 0).sum(-1, keepdims=True)
        log_scale = declare_param(self, "trust", zeros, (), Role.OFFSET)
        scale = _OVERLAP_SCALE * jnp.exp(log_scale)

        is_no_answer = jnp.arange(self.num_answer_types) == 0
        type_logits = Dense(self.num_answer_types, name="segment")(inputs.segments)
        type_logits += scale * missing_share * is_no_answer
        span_logits = Dense(2, name="token")(inputs.tokens)
        return NamedArrays({"logits": span_logits}, {"logits": type_logits})


class ReferentHead(nn.Module):
    """Outputs the "logits" that a pronoun refers to the first of two names, to the second, or to neither.

    The input feature "role" is 1 on the pronoun's tokens, 2 on the first name's, and 3 on the second name's.
    """

    hidden_size: int = 256

    @nn.compact
    def __call__(self, inputs: HeadInputs) -> NamedArrays:
        roles = inputs.features["role"][:, None]
        span_masks = jnp.stack([inputs.segment_masks & (roles == role) for role in (1, 2, 3)])
        span_vectors = jnp.stack([mean_pool(inputs.tokens, mask) for mask in span_masks])
        names = span_vectors[1:]
        pronoun = jnp.broadcast_to(span_vectors[0], names.shape)

        # Names before the pronoun and names after it have separate buckets.
        offsets = span_masks[0].argmax(-1) - span_masks[1:].argmax(-1)
        buckets = _distance_bucket(abs(offsets)) + jnp.where(offsets < 0, _NUM_BUCKETS, 0)
        distances = jax.nn.one_hot(buckets, 2 * _NUM_BUCKETS)

        pairs = Dense(self.hidden_size, name="pair")(jnp.concatenate([pronoun, names, pronoun * names, distances], -1))
        first_logit, second_logit = Dense(1, name="score")(jax.nn.gelu(pairs))
        neither_logit = Dense(1, name="neither")(span_vectors[0])
        return NamedArrays(segment={"logits": jnp.concatenate([first_logit, second_logit, neither_logit], -1)})


class AntecedentHead(nn.Module):
    """Coreference by span ranking with pruning (Lee et al. 2017). A row is one document, and a column one word.

    The input features give each word's "first" and "last" token, and a positive hash of its "spelling". The outputs:

    - "mentions": the logit of being a mention, for each span by its first word and its width.
    - "spans": the spans that survive pruning, in the text's order, as indices into the flattened "mentions".
    - "links": for each pair of those spans, the logit that the second is the first's antecedent. Having none scores 0.
    """

    max_span_width: int
    hidden_size: int = 256

    @nn.compact
    def __call__(self, inputs: HeadInputs) -> NamedArrays:
        word_starts = take_columns(inputs.tokens, inputs.features["first"])
        word_ends = take_columns(inputs.tokens, inputs.features["last"])
        spellings = jnp.asarray(inputs.features["spelling"])
        num_rows, length = spellings.shape

        mention_logits = self.score_mentions(word_starts, word_ends, num_words=(spellings > 0).sum(1))
        flat_logits = mention_logits.reshape(num_rows, -1)
        num_kept = max(length // 4, min(length, 32))
        _, best_spans = jax.lax.top_k(flat_logits, num_kept)
        spans = jnp.sort(best_spans)
        first_words = spans // self.max_span_width
        last_words = jnp.minimum(first_words + spans % self.max_span_width, length - 1)

        span_vectors = self.embed_spans(word_starts, word_ends, first_words, last_words)
        anaphors = Dense(self.hidden_size, name="anaphor")(span_vectors)
        antecedents = Dense(self.hidden_size, name="antecedent")(span_vectors)
        links = jnp.einsum("rih,rjh->rij", anaphors, antecedents) * self.hidden_size**-0.5

        # The anaphor sets the weight of each feature: a pronoun looks for a near span, and a name for a similar one.
        is_likely_mention = take_columns(flat_logits, spans) > 0
        for name, buckets in _pair_features(first_words, last_words, is_likely_mention, spellings).items():
            bucket_scores = Dense(_NUM_BUCKETS, name=name)(span_vectors)
            links += jnp.take_along_axis(bucket_scores, buckets, axis=2)
        return NamedArrays({"mentions": mention_logits}, {"spans": spans[:, None], "links": links[:, None]})

    @nn.nowrap
    def score_mentions(self, word_starts: Array, word_ends: Array, num_words: Array) -> Float[Array, "row word width"]:
        size = self.hidden_size // 2
        length = word_starts.shape[1]
        last_words = jnp.arange(length)[:, None] + jnp.arange(self.max_span_width)
        width_vectors = declare_param(self, "widths", normal(0.3), (self.max_span_width, size), Role.TABLE)
        end_vectors = Dense(size, name="end")(word_ends)[:, jnp.minimum(last_words, length - 1)]
        start_vectors = Dense(size, name="start")(word_starts)[:, :, None]
        hidden = jax.nn.relu(start_vectors + end_vectors + width_vectors)
        logits = Dense(1, name="mention")(hidden)[..., 0] - 5  # About one span in 200 is a mention.
        return jnp.where(last_words < num_words[:, None, None], logits, -1e4)

    @nn.nowrap
    def embed_spans(
        self, word_starts: Array, word_ends: Array, first_words: Array, last_words: Array
    ) -> Float[Array, "row span hidden"]:
        """Represents a span by its two end points and by the mean of its words."""
        running_sums = jnp.cumsum(Dense(self.hidden_size, name="inside")(word_starts), axis=1)
        sum_before = jnp.where(first_words[..., None] > 0, take_columns(running_sums, first_words - 1), 0)
        means = (take_columns(running_sums, last_words) - sum_before) / (last_words - first_words + 1)[..., None]
        end_points = jnp.concatenate([take_columns(word_starts, first_words), take_columns(word_ends, last_words)], -1)
        return jax.nn.gelu(Dense(self.hidden_size, name="edges")(end_points) + means)


def _pair_features(
    first_words: Int[Array, "row span"],
    last_words: Int[Array, "row span"],
    is_likely_mention: Bool[Array, "row span"],
    spellings: Int[Array, "row word"],
) -> dict[str, Int[Array, "row span span"]]:
    """Returns three features of each pair of spans, each as a bucket below `_NUM_BUCKETS`."""

    def differences(x: Array) -> Array:
        return x[:, :, None] - x[:, None, :]

    first_spellings = take_columns(spellings, first_words)
    running_sums = jnp.cumsum(spellings, axis=1)
    span_hashes = take_columns(running_sums, last_words) - take_columns(running_sums, first_words) + first_spellings
    same_first_word = differences(first_spellings) == 0
    same_last_word = differences(take_columns(spellings, last_words)) == 0
    same_words = differences(span_hashes) == 0
    overlap = first_words[:, :, None] <= last_words[:, None, :]
    return {
        "mentions_apart": _distance_bucket(abs(differences(jnp.cumsum(is_likely_mention, axis=1)))),
        "words_apart": _distance_bucket(abs(differences(first_words)) // 2),
        "likeness": same_first_word + 2 * same_last_word + 4 * same_words + 8 * overlap,  # four bits
    }


def _distance_bucket(distance: Array) -> Array:
    """Distances up to 4 have a bucket each. From there on, the buckets widen logarithmically."""
    bucket = jnp.minimum(distance, 2.2 + 1.3 * jnp.log2(distance + 0.5))
    return jnp.minimum(bucket, _NUM_BUCKETS - 1).astype(int).clip(0)
