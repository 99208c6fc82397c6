"""One step of beam search, with transformers' rules for ranking texts and for stopping."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from lmjax.common.arrays import Array
from lmjax.config.generation_settings import GenerationSettings
from lmjax.models.logit_rules import is_among

_EXCLUDED = -1e9  # added to the score of a beam that may not be chosen
_BLOCK_SIZE = 128


class Beams(NamedTuple):
    """The texts that each prompt's search is still writing. Greedy decoding and sampling have one for each prompt."""

    step: Int[Array, ""]
    """The number of tokens that each text has."""
    tokens: Int[Array, "prompt beam max_tokens"]
    ancestors: Int[Array, "prompt beam max_tokens"]
    """The beam that the text was in at each step, which says where its keys and values are. Later steps have -1."""
    scores: Float[Array, "prompt beam"]
    """The sum of the tokens' log-probabilities."""
    done: Bool[Array, " prompt"]

    @classmethod
    def empty(cls, done: Bool[Array, " prompt"], num_beams: int, max_tokens: int, pad_id: int) -> "Beams":
        """Returns the beams before the first token. Only the first counts, since the others would repeat it."""
        shape = (len(done), num_beams, max_tokens)
        scores = jnp.full(shape[:2], _EXCLUDED, jnp.float32).at[:, 0].set(0)
        return cls(jnp.zeros((), int), jnp.full(shape, pad_id, int), jnp.full(shape, -1, int), scores, done)


class FinishedTexts(NamedTuple):
    """Each prompt's best texts that have ended, best first."""

    tokens: Int[Array, "prompt beam max_tokens"]
    scores: Float[Array, "prompt beam"]
    """The log-probability, divided by the length to the power of `length_penalty`."""
    is_filled: Bool[Array, "prompt beam"]

    @classmethod
    def none_yet(cls, beams: Beams) -> "FinishedTexts":
        """Returns an empty place for each of the beams."""
        return cls(beams.tokens, jnp.full_like(beams.scores, _EXCLUDED), jnp.zeros(beams.scores.shape, bool))


def extend_beams(
    beams: Beams,
    finished: FinishedTexts,
    log_probs: Float[Array, "prompt beam vocab"],
    limits: Int[Array, " prompt"],
    end_tokens: tuple[int, ...],
    settings: GenerationSettings,
) -> tuple[Beams, FinishedTexts]:
    """Adds a token to the beams, and sets aside the texts that end. `limits` are the most tokens for each prompt."""
    num_prompts, num_beams, vocab_size = log_probs.shape
    length = beams.step + 1
    is_at_limit = length >= limits

    # Enough candidates are kept that `num_beams` of them continue, even if they include every end token of every beam.
    candidates_per_beam = min(max(2, 1 + len(end_tokens)), vocab_size)
    totals = (beams.scores[..., None] + log_probs).reshape(num_prompts, -1)
    scores, candidates = top_k(totals, candidates_per_beam * num_beams)
    parents, new_tokens = jnp.divmod(candidates, vocab_size)
    tokens = _take(beams.tokens, parents).at[:, :, beams.step].set(new_tokens)
    ends = is_among(new_tokens, end_tokens) | is_at_limit[:, None]

    is_among_best = jnp.arange(ends.shape[1]) < num_beams
    just_finished = ends & is_among_best & ~beams.done[:, None]
    final_scores = jnp.where(just_finished, scores / _length_norm(length, settings), _EXCLUDED)
    finished = _keep_best(finished, FinishedTexts(tokens, final_scores, just_finished))

    running_scores, running = jax.lax.top_k(scores + ends * _EXCLUDED, num_beams)
    ancestors = _take(beams.ancestors, _take(parents, running)).at[:, :, beams.step].set(jnp.arange(num_beams))
    done = beams.done | is_at_limit | _cannot_improve(finished, running_scores[:, 0], length, limits, settings)
    return Beams(length, _take(tokens, running), ancestors, running_scores, done), finished


def top_k(scores: Float[Array, "row column"], k: int) -> tuple[Float[Array, "row k"], Int[Array, "row k"]]:
    """Returns what `jax.lax.top_k` does, but sorts only the `k` blocks of columns that have the highest maxima."""
    num_rows, num_columns = scores.shape
    if num_columns <= k * _BLOCK_SIZE:
        return jax.lax.top_k(scores, k)
    padded = jnp.pad(scores, ((0, 0), (0, -num_columns % _BLOCK_SIZE)), constant_values=-jnp.inf)
    blocks = padded.reshape(num_rows, -1, _BLOCK_SIZE)
    best_blocks = jnp.sort(jax.lax.top_k(blocks.max(-1), k)[1])  # In their order, so that ties go to the first column.
    best_scores, places = jax.lax.top_k(_take(blocks, best_blocks).reshape(num_rows, -1), k)
    return best_scores, _take(best_blocks, places // _BLOCK_SIZE) * _BLOCK_SIZE + places % _BLOCK_SIZE


def _keep_best(old: FinishedTexts, new: FinishedTexts) -> FinishedTexts:
    joined = jax.tree.map(lambda *fields: jnp.concatenate(fields, axis=1), old, new)
    _, kept = jax.lax.top_k(joined.scores, old.scores.shape[1])
    return jax.tree.map(lambda field: _take(field, kept), joined)


def _cannot_improve(
    finished: FinishedTexts, best_running: Array, length: Array, limits: Array, settings: GenerationSettings
) -> Bool[Array, " prompt"]:
    """Tells for each prompt whether its search may stop, by the rule that `early_stopping` names."""
    is_full = finished.is_filled.all(1)
    if settings.early_stopping is True:
        return is_full
    if settings.early_stopping == "never" and settings.length_penalty > 0:
        length = limits
    return is_full & (best_running / _length_norm(length, settings) <= finished.scores.min(1))


def _length_norm(length: Array, settings: GenerationSettings) -> Array:
    return length.astype(jnp.float32) ** settings.length_penalty


def _take(field: Array, chosen: Int[Array, "prompt chosen"]) -> Array:
    return field[jnp.arange(len(chosen))[:, None], chosen]
