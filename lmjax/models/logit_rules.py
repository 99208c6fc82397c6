"""The logits processors of generation, which run in the same order as in Hugging Face's transformers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from lmjax.common.arrays import Array
from lmjax.config.generation_settings import GenerationSettings


class History(NamedTuple):
    """Each row's tokens so far: a prefix, which is padded on the right, and then `step` generated ones."""

    prefix: Int[Array, "row token"]
    prefix_lengths: Int[Array, " row"]
    generated: Int[Array, "row max_tokens"]
    step: Array
    limits: Int[Array, " row"]
    """The most tokens that may be generated."""

    def lengths(self) -> Int[Array, "row 1"]:
        """Returns the number of tokens that each row has so far."""
        return self.prefix_lengths[:, None] + self.step

    def tokens(self) -> Int[Array, "row column"]:
        """Joins each row's prefix and its generated tokens. The columns past `lengths` are undefined."""
        rows, max_tokens = self.generated.shape
        columns = self.prefix_lengths[:, None] + jnp.arange(max_tokens)
        padded = jnp.pad(self.prefix, ((0, 0), (0, max_tokens)))
        return padded.at[jnp.arange(rows)[:, None], columns].set(self.generated)


def apply_rules(
    scores: Float[Array, "row vocab"], history: History, settings: GenerationSettings, end_tokens: tuple[int, ...]
) -> Float[Array, "row vocab"]:
    """Applies the repetition penalty, and sets the score of each token that may not come next to minus infinity."""
    vocabulary = jnp.arange(scores.shape[1])
    if settings.repetition_penalty != 1:
        penalised = jnp.where(scores < 0, scores * settings.repetition_penalty, scores / settings.repetition_penalty)
        scores = jnp.where(_repeats_ngram(history, 1, len(vocabulary)), penalised, scores)
    if settings.no_repeat_ngram_size:
        scores = jnp.where(_repeats_ngram(history, settings.no_repeat_ngram_size, len(vocabulary)), -jnp.inf, scores)
    if settings.min_length or settings.min_new_tokens:
        too_short = (history.lengths() < settings.min_length) | (history.step < settings.min_new_tokens)
        scores = jnp.where(too_short & is_among(vocabulary, end_tokens), -jnp.inf, scores)
    if settings.forced_bos_token_id is not None:
        scores = jnp.where(history.lengths() == 1, _force(vocabulary, (settings.forced_bos_token_id,)), scores)
    if settings.forced_eos_token_id:
        is_last = history.step == history.limits[:, None] - 1
        scores = jnp.where(is_last, _force(vocabulary, settings.forced_eos_token_id), scores)
    if settings.suppress_tokens:
        scores = jnp.where(is_among(vocabulary, settings.suppress_tokens), -jnp.inf, scores)
    return scores


def keep_likeliest(logits: Float[Array, "row vocab"], settings: GenerationSettings) -> Float[Array, "row vocab"]:
    """Rules out, for sampling, the tokens beyond `top_k` and then those beyond `top_p`."""
    if 0 < settings.top_k < logits.shape[1]:
        lowest = jax.lax.top_k(logits, settings.top_k)[0][:, -1:]
        logits = jnp.where(logits < lowest, -jnp.inf, logits)
    if settings.top_p < 1:
        descending = -jnp.sort(-logits)
        probabilities = jax.nn.softmax(descending.astype(jnp.float32))
        mass_before = jnp.cumsum(probabilities, axis=1) - probabilities
        lowest = jnp.where(mass_before < settings.top_p, descending, descending[:, :1]).min(1, keepdims=True)
        logits = jnp.where(logits < lowest, -jnp.inf, logits)
    return logits


def is_among(tokens: Array, chosen: tuple[int, ...]) -> Array:
    """Tells for each token whether it is one of the chosen ids."""
    return (tokens[..., None] == jnp.asarray(chosen, int)).any(-1)


def _force(vocabulary: Array, chosen: tuple[int, ...]) -> Array:
    """Returns scores that allow only the chosen ids."""
    return jnp.where(is_among(vocabulary, chosen), 0.0, -jnp.inf)


def _repeats_ngram(history: History, size: int, vocab_size: int) -> Bool[Array, "row vocab"]:
    """Marks the next tokens that would complete a run of `size` tokens that the row already has."""
    tokens = history.tokens()
    lengths = history.lengths()
    columns = jnp.arange(tokens.shape[1])
    # A column counts if the tokens before it are the same as the row's last ones.
    matches = (columns >= size - 1) & (columns < lengths)
    for back in range(1, min(size, len(columns))):
        recent = jnp.take_along_axis(tokens, jnp.maximum(lengths - back, 0), axis=1)
        matches &= jnp.roll(tokens, back, axis=1) == recent
    rows = jnp.arange(len(tokens))[:, None]
    return jnp.zeros((len(tokens), vocab_size), bool).at[rows, tokens].max(matches)
