"""A linear-chain conditional random field (CRF) over a sentence's tags.

Its transitions are a matrix of scores `[from, to]`, whose last row and column stand for the sentence's boundary.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from lmjax.common.arrays import AnyArray, Array


def crf_loss(
    emissions: Float[AnyArray, "row token tag"],
    transitions: Float[AnyArray, "tag+1 tag+1"],
    tags: Int[AnyArray, "row token"],
    is_tagged: Bool[AnyArray, "row token"],
    starts_chain: Bool[AnyArray, "row token"],
    ends_chain: Bool[AnyArray, "row token"],
    starts_sentence: Bool[AnyArray, "row token"],
    ends_sentence: Bool[AnyArray, "row token"],
) -> Float[Array, " row"]:
    """Returns the negative log-likelihood of `tags`, summed over the chains that are packed in each row.

    A chain is the tagged tokens from one that `starts_chain` to one that `ends_chain`. It may be a window in the middle
    of a sentence, so the boundary's transitions count only where the sentence starts or ends too. The transitions must
    be finite.
    """
    transitions = jnp.asarray(transitions, jnp.float32)
    tag_transitions = transitions[:-1, :-1]
    start_scores = transitions[-1, :-1]
    end_scores = transitions[:-1, -1]
    gold_tags = jnp.where(is_tagged, tags, 0)

    token_scores = jnp.where(is_tagged[..., None], emissions, 0).astype(jnp.float32)
    at_start = (starts_chain & starts_sentence)[..., None]
    at_end = (ends_chain & ends_sentence)[..., None]
    token_scores += at_start * start_scores + at_end * end_scores

    # Paths are scored relative to the gold path, so that the loss is not a difference of two large sums.
    previous_gold_tags = _previous_tags(gold_tags, is_tagged)
    gold_transitions = jnp.where(starts_chain, 0, tag_transitions[previous_gold_tags, gold_tags])
    gold_scores = jnp.take_along_axis(token_scores, gold_tags[..., None], axis=-1)
    token_scores -= gold_scores + gold_transitions[..., None]

    def forward_step(path_scores: Array, token: tuple[Array, ...]) -> tuple[Array, Array]:
        scores, has_tag, is_first = token
        incoming = jax.nn.logsumexp(path_scores[:, :, None] + tag_transitions, axis=1)
        extended = scores + jnp.where(is_first[:, None], 0, incoming)
        path_scores = jnp.where(has_tag[:, None], extended, path_scores)
        return path_scores, path_scores

    time_major = tuple(jnp.swapaxes(array, 0, 1) for array in (token_scores, is_tagged, starts_chain))
    _, path_scores = jax.lax.scan(forward_step, jnp.zeros_like(token_scores[:, 0]), time_major)
    return jnp.where(is_tagged & ends_chain, jax.nn.logsumexp(path_scores, axis=-1).T, 0).sum(-1)


def _previous_tags(tags: Array, is_tagged: AnyArray) -> Array:
    """Returns the tag of the nearest tagged token before each token. Where there is none, the value is arbitrary."""
    latest_tagged = jax.lax.cummax(jnp.where(is_tagged, jnp.arange(tags.shape[1]), 0), axis=1)
    return jnp.roll(jnp.take_along_axis(tags, latest_tagged, axis=1), 1, axis=1)
