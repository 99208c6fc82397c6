"""Choosing the tokens that a model writes: greedily, by sampling or by beam search."""

from itertools import takewhile
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, UInt32

from lmjax.arrays import AnyArray, Array, Inputs, Params
from lmjax.models import logit_rules
from lmjax.models.dropout import gumbel
from lmjax.models.transformer import CACHE
from lmjax.models.writer import Writer
from lmjax.text.generation_settings import GenerationSettings

_EXCLUDED = -1e9  # added to the score of a beam that may not be chosen


class Decoding(NamedTuple):
    """How tokens are chosen. It is static under `jit`."""

    start: int
    """The token that a decoder begins with."""
    end: int
    """The token that ends a text, unless the settings name others. It also fills up a finished one."""
    most: int
    temperature: float = 0.0
    choices: tuple[tuple[int, ...], ...] = ()
    """If given, the only texts that may be written, each of `most` tokens and filled up with `end`."""
    settings: GenerationSettings = GenerationSettings()

    @property
    def end_tokens(self) -> tuple[int, ...]:
        return (self.end,) if self.settings.eos_token_id is None else self.settings.eos_token_id

    def until_end(self, tokens: list[int]) -> list[int]:
        return list(takewhile(lambda token: token not in self.end_tokens, tokens))


class _Context(NamedTuple):
    """What stays the same for each row while it is written."""

    prefix: Int[Array, "row token"]
    """What the writing stack has read before its first token: a causal model's prompt, or a decoder's start."""
    lengths: Int[Array, " row"]
    """The tokens of each prefix."""
    memory: Any
    """The encoder's output, if the model has a decoder."""


class _Progress(NamedTuple):
    step: Array
    logits: Float[Array, "row vocab"]
    cache: Params
    tokens: Int[Array, "row most"]
    scores: Float[Array, " row"]
    done: Bool[Array, " row"]


class _Beams(NamedTuple):
    """The best finished texts of each prompt, best first."""

    tokens: Int[Array, "prompt beam most"]
    scores: Float[Array, "prompt beam"]
    filled: Bool[Array, "prompt beam"]


def generate(
    writer: Writer, params: Params, prompts: Inputs, how: Decoding, keys: UInt32[Array, " row"] | None = None
) -> tuple[Int[Array, "row most"], Float[Array, " row"]]:
    """What follows each row's one text, and its log-probability. Each step reads one token."""
    rows, length = prompts.ids.shape
    lengths = (prompts.segments > 0).sum(1)
    if writer.config.causal:
        writer = writer.clone(room=how.most + length)
        context = _Context(jnp.asarray(prompts.ids), lengths, None)
    else:
        writer = writer.clone(room=how.most)
        memory = writer.apply({"params": params}, prompts, method="read")
        context = _Context(jnp.full((rows, 1), how.start), jnp.ones(rows, int), memory)

    # A prompt's padding lies in the cache after it, where each place is overwritten before any token sees it.
    last = jnp.maximum(context.lengths - 1, 0)[:, None] if writer.config.causal else None
    logits, cache = _read(writer, params, {}, context.memory, context.prefix, jnp.arange(context.prefix.shape[1]), last)
    tokens = jnp.full((rows, how.most), how.end)
    start = _Progress(jnp.zeros((), int), logits, cache, tokens, jnp.zeros(rows), done=lengths == 0)
    if how.settings.num_beams > 1 and not how.temperature:
        return _search_beams(writer, params, context, start, how)

    def advance(now: _Progress) -> _Progress:
        return _choose(_read_last_token(writer, params, context, now), context, how, keys)

    final = jax.lax.while_loop(lambda now: _goes_on(now, how), advance, _choose(start, context, how, keys))
    return final.tokens, final.scores


def _goes_on(now: _Progress, how: Decoding) -> Array:
    return (now.step < how.most) & ~now.done.all()


def _read(
    writer: Writer, params: Params, cache: Params, memory: Any, ids: AnyArray, positions: Array, at: Array | None = None
) -> tuple[Float[Array, "row vocab"], Params]:
    """Adds tokens to the cache, and gives the logits of the token after them."""
    written = Inputs(ids, jnp.ones_like(ids), jnp.broadcast_to(positions, ids.shape), jnp.zeros_like(ids))
    variables = {"params": params, **cache}
    logits, updated = writer.apply(variables, written, memory, None, at, method="write", mutable=CACHE)
    return logits[:, 0], dict(updated)


def _read_last_token(writer: Writer, params: Params, context: _Context, now: _Progress) -> _Progress:
    ids = now.tokens[:, now.step - 1, None]
    positions = context.lengths[:, None] - 1 + now.step
    logits, cache = _read(writer, params, now.cache, context.memory, ids, positions)
    return now._replace(logits=logits, cache=cache)


def _constrain(scores: Array, now: _Progress, context: _Context, how: Decoding) -> Float[Array, "row vocab"]:
    if how.choices:
        choices = jnp.asarray(how.choices)
        alive = ((choices == now.tokens[:, None]) | (jnp.arange(how.most) >= now.step)).all(-1)
        allowed = jnp.zeros(scores.shape, bool).at[:, choices[:, now.step]].max(alive)
        return jnp.where(allowed, scores, -jnp.inf)
    history = logit_rules.History(context.prefix, context.lengths, now.tokens, now.step)
    return logit_rules.apply_rules(scores, history, how.settings, how.end_tokens)


def _choose(now: _Progress, context: _Context, how: Decoding, keys: Array | None) -> _Progress:
    """Adds each row's likeliest token, or one that is drawn."""
    logits = _constrain(now.logits, now, context, how)
    ranking = logits
    if how.temperature and keys is not None:
        ranking = logit_rules.keep_likeliest(logits / how.temperature, how.settings)
        ranking += gumbel(keys + now.step.astype(jnp.uint32), logits.shape[1])
    token = jnp.where(now.done, how.end, ranking.argmax(-1))
    score = jnp.where(now.done, 0, jax.nn.log_softmax(logits)[jnp.arange(len(token)), token])
    return now._replace(
        step=now.step + 1,
        tokens=now.tokens.at[:, now.step].set(token),
        scores=now.scores + score,
        done=now.done | logit_rules.is_among(token, how.end_tokens),
    )


def _search_beams(
    writer: Writer, params: Params, context: _Context, start: _Progress, how: Decoding
) -> tuple[Int[Array, "prompt most"], Float[Array, " prompt"]]:
    """Each prompt's best text, and its log-probability over its length to the power of the length penalty."""
    prompts = len(start.tokens)
    width = how.settings.num_beams
    context, start = jax.tree.map(lambda x: jnp.repeat(x, width, axis=0) if x.ndim else x, (context, start))
    is_first_beam = jnp.arange(prompts * width) % width == 0  # The others would only repeat it.
    start = start._replace(scores=jnp.where(is_first_beam, 0.0, _EXCLUDED))
    none_finished = _Beams(
        start.tokens.reshape(prompts, width, -1),
        jnp.full((prompts, width), _EXCLUDED),
        jnp.zeros((prompts, width), bool),
    )

    def advance(state: tuple[_Progress, _Beams]) -> tuple[_Progress, _Beams]:
        now, finished = state
        return _extend_beams(_read_last_token(writer, params, context, now), finished, context, how)

    first = _extend_beams(start, none_finished, context, how)
    _, finished = jax.lax.while_loop(lambda state: _goes_on(state[0], how), advance, first)
    return finished.tokens[:, 0], finished.scores[:, 0]


def _extend_beams(now: _Progress, finished: _Beams, context: _Context, how: Decoding) -> tuple[_Progress, _Beams]:
    """One step of beam search, with transformers' rules for ranking texts and for stopping."""
    prompts, width = finished.scores.shape
    vocab_size = now.logits.shape[1]
    length = now.step + 1
    done = now.done.reshape(prompts, width)[:, 0]

    # There are enough candidates that `width` of them go on, even if every beam also ends in every way.
    log_probs = _constrain(jax.nn.log_softmax(now.logits.astype(jnp.float32)), now, context, how)
    totals = (now.scores[:, None] + log_probs).reshape(prompts, -1)
    scores, best = jax.lax.top_k(totals, min(max(2, 1 + len(how.end_tokens)), vocab_size) * width)
    parents = jnp.arange(prompts)[:, None] * width + best // vocab_size
    tokens = now.tokens[parents].at[:, :, now.step].set(best % vocab_size)
    ends = logit_rules.is_among(best % vocab_size, how.end_tokens) | (length == how.most)

    just_finished = ends & (jnp.arange(ends.shape[1]) < width) & ~done[:, None]
    final_scores = jnp.where(just_finished, scores / _length_norm(length, how), _EXCLUDED)
    joined = jax.tree.map(
        lambda old, new: jnp.concatenate([old, new], axis=1), finished, _Beams(tokens, final_scores, just_finished)
    )
    kept = jax.lax.top_k(joined.scores, width)[1]
    finished = jax.tree.map(lambda field: _take(field, kept), joined)

    running_scores, running = jax.lax.top_k(scores + ends * _EXCLUDED, width)
    parents = _take(parents, running).reshape(-1)
    done |= _cannot_improve(finished, running_scores[:, 0], length, how)
    return now._replace(
        step=length,
        cache=jax.tree.map(lambda field: field[parents], now.cache),
        tokens=_take(tokens, running).reshape(now.tokens.shape),
        scores=running_scores.reshape(-1),
        done=jnp.repeat(done, width),
    ), finished


def _cannot_improve(finished: _Beams, best_running: Array, length: Array, how: Decoding) -> Bool[Array, " prompt"]:
    is_full = finished.filled.all(1)
    if how.settings.early_stopping is True:
        return is_full
    if how.settings.early_stopping == "never" and how.settings.length_penalty > 0:
        length = jnp.asarray(how.most)
    return is_full & (best_running / _length_norm(length, how) <= finished.scores.min(1))


def _length_norm(length: Array, how: Decoding) -> Array:
    return length.astype(jnp.float32) ** how.settings.length_penalty


def _take(field: Array, chosen: Int[Array, "prompt beam"]) -> Array:
    return field[jnp.arange(len(chosen))[:, None], chosen]
