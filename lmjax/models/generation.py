"""The loop that generates a batch of texts: greedily, by sampling or by beam search."""

from itertools import takewhile
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int, UInt32

from lmjax.common.arrays import AnyArray, Array, Inputs, Params
from lmjax.config.generation_settings import GenerationSettings
from lmjax.models import logit_rules
from lmjax.models.beam_search import Beams, FinishedTexts, extend_beams
from lmjax.models.language_model import GenerativeLM
from lmjax.models.prompt_encoding import encode_packed, gains_from_packing
from lmjax.nn.attention import EncoderOutput
from lmjax.nn.dropout import gumbel
from lmjax.nn.generation_cache import KV_CACHE, CacheAccess, read_sizes

_TOKENS_PER_SOURCE_TOKEN = 2
_MIN_BEAMS_IN_SMALLER_BATCH = 64  # With fewer, a CPU mostly waits for the weights, and so gains little.


class DecodingConfig(NamedTuple):
    """How tokens are chosen. It is static under `jit`."""

    start: int
    """The token that a decoder begins with."""
    end: int
    """The token that ends a text, unless the settings name others. It also pads a finished one."""
    max_tokens: int
    """How many tokens may be generated for each prompt."""
    temperature: float = 0.0
    choices: tuple[tuple[int, ...], ...] = ()
    """If given, the only texts that may be generated, each of `max_tokens` tokens and padded with `end`."""
    settings: GenerationSettings = GenerationSettings()
    limit_follows_source: bool = False
    """Whether the limit is instead `max_tokens` plus twice the prompt's length, up to the model's maximum length."""

    @property
    def end_tokens(self) -> tuple[int, ...]:
        return (self.end,) if self.settings.eos_token_id is None else self.settings.eos_token_id

    @property
    def num_beams(self) -> int:
        """The number of texts that are written at once for each prompt. Sampling writes one."""
        return 1 if self.temperature else self.settings.num_beams

    def token_limit(self, prompt_length: int, model_max_length: int) -> int:
        """Returns the most tokens to generate for a prompt of this length."""
        if not self.limit_follows_source:
            return self.max_tokens
        return min(self.max_tokens + _TOKENS_PER_SOURCE_TOKEN * prompt_length, model_max_length)

    def until_end(self, tokens: list[int]) -> list[int]:
        """Gives the tokens before the first that ends the text."""
        return list(takewhile(lambda token: token not in self.end_tokens, tokens))


class _Context(NamedTuple):
    """What stays the same for each prompt while its text is generated."""

    prefix: Int[Array, "prompt token"]
    """The tokens before the first generated one: a causal model's prompt, or a decoder's start token."""
    prefix_lengths: Int[Array, " prompt"]
    limits: Int[Array, " prompt"]
    """The most tokens to generate. They do not depend on the other prompts of the batch."""
    encoder_output: EncoderOutput | None
    sampling_keys: UInt32[Array, " prompt"] | None


class _State(NamedTuple):
    """The state of the decoding loop. Only beam search uses `finished`."""

    beams: Beams
    finished: FinishedTexts
    cache: Params


def generate(
    model: GenerativeLM,
    params: Params,
    prompts: Inputs,
    decoding: DecodingConfig,
    sampling_keys: UInt32[Array, " prompt"] | None = None,
) -> tuple[Int[Array, "prompt max_tokens"], Float[Array, " prompt"]]:
    """Generates the tokens that follow each prompt, and gives them with their log-probability.

    A row holds one prompt. `sampling_keys` has a random seed for each row, and is needed only for sampling. Beam search
    divides the log-probability by the length to the power of `length_penalty`.
    """
    num_prompts, row_length = prompts.ids.shape
    lengths = (prompts.segments > 0).sum(1)
    limit_by_length = [decoding.token_limit(length, model.config.max_length) for length in range(row_length + 1)]
    limits = jnp.asarray(limit_by_length)[lengths]
    max_tokens = max(limit_by_length)

    if model.config.causal:
        context = _Context(jnp.asarray(prompts.ids), lengths, limits, None, sampling_keys)
    else:
        start_tokens = jnp.full((num_prompts, 1), decoding.start)
        context = _Context(
            start_tokens, jnp.ones(num_prompts, int), limits, _encode(model, params, prompts), sampling_keys
        )

    beams = Beams.empty(lengths == 0, decoding.num_beams, max_tokens, decoding.end)
    logits, cache = _feed_prefix(model, params, context, beams)
    state = _State(beams, FinishedTexts.none_yet(beams), cache)
    state = _add_token(state, logits.repeat(decoding.num_beams, axis=1), context, decoding)
    return _finish(model, params, state, context, decoding)


def _encode(model: GenerativeLM, params: Params, prompts: Inputs) -> EncoderOutput:
    def encode(inputs: Inputs) -> Array:
        output: Any = model.apply({"params": params}, inputs, method="encode")
        return output.hidden_states

    if model.execution.is_one_cpu and gains_from_packing(prompts):
        return EncoderOutput(encode_packed(encode, prompts, model.config.width), prompts.segments)
    return EncoderOutput(encode(prompts), prompts.segments)


def _finish(
    model: GenerativeLM, params: Params, state: _State, context: _Context, decoding: DecodingConfig
) -> tuple[Int[Array, "prompt max_tokens"], Float[Array, " prompt"]]:
    """Adds tokens until every prompt is done, and returns each one's best text and its score.

    Some texts take much longer than others. So on a CPU, once half are done, the rest go on as a smaller batch.
    """
    num_stragglers = len(state.beams.done) // 2
    if not model.execution.is_one_cpu or num_stragglers * decoding.num_beams < _MIN_BEAMS_IN_SMALLER_BATCH:
        num_stragglers = 0

    def advance(state: _State) -> _State:
        logits, cache = _feed_newest_tokens(model, params, context, state)
        return _add_token(state._replace(cache=cache), logits, context, decoding)

    state = jax.lax.while_loop(lambda state: (~state.beams.done).sum() > num_stragglers, advance, state)
    texts = state.beams if decoding.num_beams == 1 else state.finished
    tokens = texts.tokens[:, 0]
    scores = texts.scores[:, 0]
    if num_stragglers == 0:
        return tokens, scores

    stragglers = jnp.argsort(state.beams.done)[:num_stragglers]
    # Every array but the step's number has an entry for each prompt.
    small_state, small_context = jax.tree.map(lambda x: x[stragglers] if x.ndim else x, (state, context))
    their_tokens, their_scores = _finish(model, params, small_state, small_context, decoding)
    return tokens.at[stragglers].set(their_tokens), scores.at[stragglers].set(their_scores)


def _add_token(
    state: _State, logits: Float[Array, "prompt beam vocab"], context: _Context, decoding: DecodingConfig
) -> _State:
    if decoding.num_beams == 1:
        return state._replace(beams=_add_chosen_token(state.beams, logits, context, decoding))
    log_probs = _constrain(jax.nn.log_softmax(logits.astype(jnp.float32)), state.beams, context, decoding)
    beams, finished = extend_beams(
        state.beams, state.finished, log_probs, context.limits, decoding.end_tokens, decoding.settings
    )
    return _State(beams, finished, state.cache)


def _feed_prefix(
    model: GenerativeLM, params: Params, context: _Context, beams: Beams
) -> tuple[Float[Array, "prompt 1 vocab"], Params]:
    """Starts the cache with each prompt's prefix, and gives the logits of the first token to generate."""
    last_columns = jnp.maximum(context.prefix_lengths - 1, 0)[:, None] if model.config.causal else None
    inputs = _decoder_inputs(context.prefix, jnp.arange(context.prefix.shape[1]))
    access = CacheAccess(_entry_positions(context, beams))
    return _run_decoder(model, {"params": params}, inputs, context, access, last_columns)


def _feed_newest_tokens(
    model: GenerativeLM, params: Params, context: _Context, state: _State
) -> tuple[Float[Array, "prompt beam vocab"], Params]:
    """Adds each beam's newest token to the cache, and gives the logits of the token after it."""
    beams = state.beams
    num_prompts, num_beams, max_tokens = beams.tokens.shape
    prefix_length = context.prefix.shape[1]
    newest = beams.step - 1

    sees_prefix = jnp.arange(prefix_length) < context.prefix_lengths[:, None, None]
    sees_generated = (beams.ancestors[..., None] == jnp.arange(num_beams)).reshape(num_prompts, num_beams, -1)
    access = CacheAccess(
        positions=_entry_positions(context, beams),
        first_entry=prefix_length + newest * num_beams,
        is_visible=jnp.concatenate([sees_prefix.repeat(num_beams, axis=1), sees_generated], axis=-1),
        read_sizes=read_sizes(prefix_length, max_tokens, num_beams),
    )
    inputs = _decoder_inputs(beams.tokens[:, :, newest], context.prefix_lengths[:, None] + newest)
    return _run_decoder(model, {"params": params, **state.cache}, inputs, context, access)


def _entry_positions(context: _Context, beams: Beams) -> Int[Array, "prompt entry"]:
    """Returns the position in its text of the token that each entry of the cache is for."""
    _, num_beams, max_tokens = beams.tokens.shape
    of_prefix = jnp.broadcast_to(jnp.arange(context.prefix.shape[1]), context.prefix.shape)
    of_generated = context.prefix_lengths[:, None] + jnp.arange(max_tokens).repeat(num_beams)
    return jnp.concatenate([of_prefix, of_generated], axis=1)


def _decoder_inputs(ids: AnyArray, positions: Array) -> Inputs:
    return Inputs(ids, jnp.ones_like(ids), jnp.broadcast_to(positions, ids.shape), jnp.zeros_like(ids))


def _run_decoder(
    model: GenerativeLM,
    variables: Params,
    inputs: Inputs,
    context: _Context,
    access: CacheAccess,
    output_columns: Array | None = None,
) -> tuple[Float[Array, "prompt token vocab"], Params]:
    logits, cache = model.apply(
        variables,
        inputs,
        context.encoder_output,
        output_columns=output_columns,
        cache_access=access,
        method="decode",
        mutable=KV_CACHE,
    )
    return logits, dict(cache)


def _constrain(
    scores: Float[Array, "prompt beam vocab"], beams: Beams, context: _Context, decoding: DecodingConfig
) -> Float[Array, "prompt beam vocab"]:
    """Rules out the tokens that continue none of the choices or, without choices, applies the settings' rules."""
    if decoding.choices:
        choices = jnp.asarray(decoding.choices)
        is_future = jnp.arange(decoding.max_tokens) >= beams.step
        matches_so_far = ((choices == beams.tokens[:, :, None]) | is_future).all(-1)  # [prompt, beam, choice]
        allowed = jnp.zeros(scores.shape, bool).at[:, :, choices[:, beams.step]].max(matches_so_far)
        return jnp.where(allowed, scores, -jnp.inf)

    _, num_beams, max_tokens = beams.tokens.shape
    history = logit_rules.History(
        prefix=context.prefix.repeat(num_beams, axis=0),
        prefix_lengths=context.prefix_lengths.repeat(num_beams),
        generated=beams.tokens.reshape(-1, max_tokens),
        step=beams.step,
        limits=context.limits.repeat(num_beams),
    )
    rows = scores.reshape(-1, scores.shape[-1])
    return logit_rules.apply_rules(rows, history, decoding.settings, decoding.end_tokens).reshape(scores.shape)


def _add_chosen_token(
    beams: Beams, logits: Float[Array, "prompt 1 vocab"], context: _Context, decoding: DecodingConfig
) -> Beams:
    """Adds the likeliest token to each prompt's one beam, or a token that is drawn."""
    logits = _constrain(logits, beams, context, decoding)[:, 0]
    ranking = logits
    if decoding.temperature and context.sampling_keys is not None:
        ranking = logit_rules.keep_likeliest(logits / decoding.temperature, decoding.settings)
        ranking += gumbel(context.sampling_keys + beams.step.astype(jnp.uint32), logits.shape[1])
    token = jnp.where(beams.done, decoding.end, ranking.argmax(-1))
    score = jnp.where(beams.done, 0, jax.nn.log_softmax(logits)[jnp.arange(len(token)), token])
    length = beams.step + 1
    return Beams(
        step=length,
        tokens=beams.tokens.at[:, 0, beams.step].set(token),
        ancestors=beams.ancestors.at[:, 0, beams.step].set(0),
        scores=beams.scores + score[:, None],
        done=beams.done | logit_rules.is_among(token, decoding.end_tokens) | (length >= context.limits),
    )
