"""Choosing the tokens that a model generates: greedily, by sampling or by beam search."""

from itertools import takewhile
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, UInt32

from lmjax.common.arrays import AnyArray, Array, Inputs, Params
from lmjax.config.generation_settings import GenerationSettings
from lmjax.models import logit_rules
from lmjax.models.language_model import GenerativeLM
from lmjax.nn.attention import KV_CACHE
from lmjax.nn.dropout import gumbel

_EXCLUDED = -1e9  # added to the score of a beam that may not be chosen


class DecodingConfig(NamedTuple):
    """How tokens are chosen. It is static under `jit`."""

    start: int
    """The token that a decoder begins with."""
    end: int
    """The token that ends a text, unless the settings name others. It also pads a finished one."""
    max_tokens: int
    """How many tokens may be generated for each row."""
    temperature: float = 0.0
    choices: tuple[tuple[int, ...], ...] = ()
    """If given, the only texts that may be generated, each of `max_tokens` tokens and padded with `end`."""
    settings: GenerationSettings = GenerationSettings()

    @property
    def end_tokens(self) -> tuple[int, ...]:
        return (self.end,) if self.settings.eos_token_id is None else self.settings.eos_token_id

    def until_end(self, tokens: list[int]) -> list[int]:
        """Gives the tokens before the first that ends the text."""
        return list(takewhile(lambda token: token not in self.end_tokens, tokens))


class _Context(NamedTuple):
    """What stays the same for each row while it is generated."""

    prefix: Int[Array, "row token"]
    """The tokens before the first generated one: a causal model's prompt, or a decoder's start token."""
    lengths: Int[Array, " row"]
    """The number of tokens in each prefix."""
    encoder_output: Any
    """The encoder's output, if the model has a decoder."""


class _State(NamedTuple):
    """The state of the decoding loop. `logits` are those of the next token, and `scores` the sums so far."""

    step: Array
    logits: Float[Array, "row vocab"]
    cache: Params
    tokens: Int[Array, "row max_tokens"]
    scores: Float[Array, " row"]
    done: Bool[Array, " row"]


class _Beams(NamedTuple):
    """The best finished texts of each prompt, best first."""

    tokens: Int[Array, "prompt beam max_tokens"]
    scores: Float[Array, "prompt beam"]
    filled: Bool[Array, "prompt beam"]


def generate(
    model: GenerativeLM,
    params: Params,
    prompts: Inputs,
    decoding: DecodingConfig,
    sampling_keys: UInt32[Array, " row"] | None = None,
) -> tuple[Int[Array, "row max_tokens"], Float[Array, " row"]]:
    """Generates the tokens that follow each row's prompt, and gives them with their log-probability.

    A row holds one prompt. `sampling_keys` has a random seed for each row, and is needed only for sampling.
    """
    rows, length = prompts.ids.shape
    lengths = (prompts.segments > 0).sum(1)
    if model.config.causal:
        model = model.clone(cache_length=decoding.max_tokens + length)
        context = _Context(jnp.asarray(prompts.ids), lengths, None)
    else:
        model = model.clone(cache_length=decoding.max_tokens)
        encoder_output = model.apply({"params": params}, prompts, method="encode")
        context = _Context(jnp.full((rows, 1), decoding.start), jnp.ones(rows, int), encoder_output)

    # A prompt's padding enters the cache too, but each such entry is overwritten before any token attends to it.
    last_columns = jnp.maximum(context.lengths - 1, 0)[:, None] if model.config.causal else None
    logits, cache = _run_decoder(
        model, params, {}, context.encoder_output, context.prefix, jnp.arange(context.prefix.shape[1]), last_columns
    )
    tokens = jnp.full((rows, decoding.max_tokens), decoding.end)
    start = _State(jnp.zeros((), int), logits, cache, tokens, jnp.zeros(rows), done=lengths == 0)
    if decoding.settings.num_beams > 1 and not decoding.temperature:
        return _search_beams(model, params, context, start, decoding)

    def advance(state: _State) -> _State:
        return _choose(_feed_last_token(model, params, context, state), context, decoding, sampling_keys)

    final = jax.lax.while_loop(
        lambda state: _is_unfinished(state, decoding), advance, _choose(start, context, decoding, sampling_keys)
    )
    return final.tokens, final.scores


def _is_unfinished(state: _State, decoding: DecodingConfig) -> Array:
    return (state.step < decoding.max_tokens) & ~state.done.all()


def _run_decoder(
    model: GenerativeLM,
    params: Params,
    cache: Params,
    encoder_output: Any,
    ids: AnyArray,
    positions: Array,
    output_columns: Array | None = None,
) -> tuple[Float[Array, "row vocab"], Params]:
    """Adds tokens to the cache, and gives the logits of the token after them."""
    inputs = Inputs(ids, jnp.ones_like(ids), jnp.broadcast_to(positions, ids.shape), jnp.zeros_like(ids))
    variables = {"params": params, **cache}
    logits, updated = model.apply(
        variables, inputs, encoder_output, None, output_columns, method="decode", mutable=KV_CACHE
    )
    return logits[:, 0], dict(updated)


def _feed_last_token(model: GenerativeLM, params: Params, context: _Context, state: _State) -> _State:
    ids = state.tokens[:, state.step - 1, None]
    positions = context.lengths[:, None] - 1 + state.step
    logits, cache = _run_decoder(model, params, state.cache, context.encoder_output, ids, positions)
    return state._replace(logits=logits, cache=cache)


def _constrain(scores: Array, state: _State, context: _Context, decoding: DecodingConfig) -> Float[Array, "row vocab"]:
    """Rules out the tokens that continue none of the choices or, without choices, applies the settings' rules."""
    if decoding.choices:
        choices = jnp.asarray(decoding.choices)
        is_future = jnp.arange(decoding.max_tokens) >= state.step
        matches_so_far = ((choices == state.tokens[:, None]) | is_future).all(-1)  # [row, choice]
        allowed = jnp.zeros(scores.shape, bool).at[:, choices[:, state.step]].max(matches_so_far)
        return jnp.where(allowed, scores, -jnp.inf)
    history = logit_rules.History(context.prefix, context.lengths, state.tokens, state.step)
    return logit_rules.apply_rules(scores, history, decoding.settings, decoding.end_tokens)


def _choose(state: _State, context: _Context, decoding: DecodingConfig, sampling_keys: Array | None) -> _State:
    """Adds each row's likeliest token, or one that is drawn."""
    logits = _constrain(state.logits, state, context, decoding)
    ranking = logits
    if decoding.temperature and sampling_keys is not None:
        ranking = logit_rules.keep_likeliest(logits / decoding.temperature, decoding.settings)
        ranking += gumbel(sampling_keys + state.step.astype(jnp.uint32), logits.shape[1])
    token = jnp.where(state.done, decoding.end, ranking.argmax(-1))
    score = jnp.where(state.done, 0, jax.nn.log_softmax(logits)[jnp.arange(len(token)), token])
    return state._replace(
        step=state.step + 1,
        tokens=state.tokens.at[:, state.step].set(token),
        scores=state.scores + score,
        done=state.done | logit_rules.is_among(token, decoding.end_tokens),
    )


def _search_beams(
    model: GenerativeLM, params: Params, context: _Context, start: _State, decoding: DecodingConfig
) -> tuple[Int[Array, "prompt max_tokens"], Float[Array, " prompt"]]:
    """Returns each prompt's best text and its score, which is `log_probability / length**length_penalty`."""
    prompts = len(start.tokens)
    num_beams = decoding.settings.num_beams
    context, start = jax.tree.map(lambda x: jnp.repeat(x, num_beams, axis=0) if x.ndim else x, (context, start))
    is_first_beam = jnp.arange(prompts * num_beams) % num_beams == 0  # The others would only repeat it.
    start = start._replace(scores=jnp.where(is_first_beam, 0.0, _EXCLUDED))
    none_finished = _Beams(
        start.tokens.reshape(prompts, num_beams, -1),
        jnp.full((prompts, num_beams), _EXCLUDED),
        jnp.zeros((prompts, num_beams), bool),
    )

    def advance(carry: tuple[_State, _Beams]) -> tuple[_State, _Beams]:
        state, finished = carry
        return _extend_beams(_feed_last_token(model, params, context, state), finished, context, decoding)

    first = _extend_beams(start, none_finished, context, decoding)
    _, finished = jax.lax.while_loop(lambda carry: _is_unfinished(carry[0], decoding), advance, first)
    return finished.tokens[:, 0], finished.scores[:, 0]


def _extend_beams(
    state: _State, finished: _Beams, context: _Context, decoding: DecodingConfig
) -> tuple[_State, _Beams]:
    """Takes one step of beam search, with transformers' rules for ranking texts and for stopping."""
    prompts, num_beams = finished.scores.shape
    vocab_size = state.logits.shape[1]
    length = state.step + 1
    done = state.done.reshape(prompts, num_beams)[:, 0]

    log_probs = _constrain(jax.nn.log_softmax(state.logits.astype(jnp.float32)), state, context, decoding)
    totals = (state.scores[:, None] + log_probs).reshape(prompts, -1)
    # Enough candidates are kept that `num_beams` of them continue, even if they include every end token of every beam.
    candidates_per_beam = min(max(2, 1 + len(decoding.end_tokens)), vocab_size)
    scores, best = jax.lax.top_k(totals, candidates_per_beam * num_beams)
    parents = jnp.arange(prompts)[:, None] * num_beams + best // vocab_size
    tokens = state.tokens[parents].at[:, :, state.step].set(best % vocab_size)
    ends = logit_rules.is_among(best % vocab_size, decoding.end_tokens) | (length == decoding.max_tokens)

    just_finished = ends & (jnp.arange(ends.shape[1]) < num_beams) & ~done[:, None]
    final_scores = jnp.where(just_finished, scores / _length_norm(length, decoding), _EXCLUDED)
    joined = jax.tree.map(
        lambda old, new: jnp.concatenate([old, new], axis=1), finished, _Beams(tokens, final_scores, just_finished)
    )
    kept = jax.lax.top_k(joined.scores, num_beams)[1]
    finished = jax.tree.map(lambda field: _take(field, kept), joined)

    running_scores, running = jax.lax.top_k(scores + ends * _EXCLUDED, num_beams)
    parents = _take(parents, running).reshape(-1)
    done |= _cannot_improve(finished, running_scores[:, 0], length, decoding)
    state = state._replace(
        step=length,
        cache=jax.tree.map(lambda field: field[parents], state.cache),
        tokens=_take(tokens, running).reshape(state.tokens.shape),
        scores=running_scores.reshape(-1),
        done=jnp.repeat(done, num_beams),
    )
    return state, finished


def _cannot_improve(
    finished: _Beams, best_running: Array, length: Array, decoding: DecodingConfig
) -> Bool[Array, " prompt"]:
    """Tells for each prompt whether its search may stop, by the rule that `early_stopping` names."""
    is_full = finished.filled.all(1)
    if decoding.settings.early_stopping is True:
        return is_full
    if decoding.settings.early_stopping == "never" and decoding.settings.length_penalty > 0:
        length = jnp.asarray(decoding.max_tokens)
    return is_full & (best_running / _length_norm(length, decoding) <= finished.scores.min(1))


def _length_norm(length: Array, decoding: DecodingConfig) -> Array:
    return length.astype(jnp.float32) ** decoding.settings.length_penalty


def _take(field: Array, chosen: Int[Array, "prompt beam"]) -> Array:
    return field[jnp.arange(len(chosen))[:, None], chosen]
