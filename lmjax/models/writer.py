"""The transformer as a writer of text: causal like GPT, or with a decoder like T5."""

from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, UInt32

from lmjax.arrays import AnyArray, Array, Inputs, Params, Role
from lmjax.models.dropout import fork, gumbel
from lmjax.models.layers import Dense
from lmjax.models.products import product
from lmjax.models.transformer import CACHE, Memory, Part, Transformer


class Writer(Part):
    vocab_size: int = 0
    room: int = 0
    """For generation, the positions that the cache has."""

    def setup(self) -> None:
        c = self.config
        self.encoder = Transformer(c, self.dtype, self.vocab_size, self.room * c.causal)
        if c.decoder_layers:
            shape = replace(c, layers=c.decoder_layers, decoder_layers=0, causal=True, token_types=0)
            self.decoder = Transformer(shape, self.dtype, room=self.room)
        if not c.tied:
            self.output = Dense(self.vocab_size, self.dtype, False, c.init_std, Role.TABLE)

    def __call__(self, written: Inputs, source: Inputs | None = None, keys: Array | None = None) -> Array:
        """The logits of the token after each of those written. A model with a decoder reads a source first."""
        return self.write(written, source and self.read(source, keys), keys)

    def read(self, source: Inputs, keys: Array | None = None) -> Memory:
        return Memory(self.encoder(source, keys)[-1], source.segments)

    def write(
        self, written: Inputs, memory: Memory | None, keys: Array | None = None, at: AnyArray | None = None
    ) -> Float[Array, "row token vocab"]:
        c, table = self.config, self.encoder.tokens()
        if c.decoder_layers:
            x = self.decoder(written, fork(keys, "decoder"), at, table, memory)[-1] * (c.width**-0.5 if c.tied else 1)
        else:
            x = self.encoder(written, keys, at)[-1]
        if not c.tied:
            return self.output(x)
        return product(x.reshape(-1, c.width), table, self.dtype, flipped=True).reshape(*x.shape[:2], -1)


class Decoding(NamedTuple):
    """How tokens are chosen. It is static under `jit`."""

    start: int
    """The token that a decoder begins with."""
    end: int
    most: int
    temperature: float = 0.0
    choices: tuple[tuple[int, ...], ...] = ()
    """If given, the only texts that may be written, each of `most` tokens and filled up with `end`."""

    def until_end(self, tokens: list[int]) -> list[int]:
        return list(takewhile(self.end.__ne__, tokens))


class _Progress(NamedTuple):
    step: Array
    logits: Float[Array, "row vocab"]
    cache: Params
    tokens: Int[Array, "row most"]
    scores: Float[Array, " row"]
    done: Bool[Array, " row"]


def generate(
    writer: Writer, params: Params, prompts: Inputs, how: Decoding, keys: UInt32[Array, " row"] | None = None
) -> tuple[Int[Array, "row most"], Float[Array, " row"]]:
    """What follows each row's one text, filled up with `end`, and its log-probability. Each step reads one token."""
    (rows, length), causal = prompts.ids.shape, writer.config.causal
    writer, lengths = writer.clone(room=how.most + length * causal), (prompts.segments > 0).sum(1)
    memory: Any = None if causal else writer.apply({"params": params}, prompts, method="read")

    def write(cache: Params, ids: AnyArray, positions: Array, at: Array | None = None) -> tuple[Array, Params]:
        written = Inputs(ids, jnp.ones_like(ids), jnp.broadcast_to(positions, ids.shape), jnp.zeros_like(ids))
        logits, updated = writer.apply(
            {"params": params, **cache}, written, memory, None, at, method="write", mutable=CACHE
        )
        return logits[:, 0], dict(updated)

    def choose(now: _Progress) -> _Progress:
        logits = now.logits
        if how.choices:
            choices = jnp.asarray(how.choices)
            alive = ((choices == now.tokens[:, None]) | (jnp.arange(how.most) >= now.step)).all(-1)
            logits = jnp.where(jnp.zeros(logits.shape, bool).at[:, choices[:, now.step]].max(alive), logits, -jnp.inf)
        noisy = logits
        if how.temperature and keys is not None:
            noisy = logits / how.temperature + gumbel(keys + now.step.astype(jnp.uint32), logits.shape[1])
        token = jnp.where(now.done, how.end, noisy.argmax(-1))
        score = jnp.where(now.done, 0, jax.nn.log_softmax(logits)[jnp.arange(rows), token])
        tokens, done = now.tokens.at[:, now.step].set(token), now.done | (token == how.end)
        return now._replace(step=now.step + 1, tokens=tokens, scores=now.scores + score, done=done)

    def advance(now: _Progress) -> _Progress:
        positions = (lengths - 1) * causal + now.step
        logits, cache = write(now.cache, now.tokens[:, now.step - 1, None], positions[:, None])
        return choose(now._replace(logits=logits, cache=cache))

    # A prompt's padding lies in the cache after it, where each place is overwritten before any token sees it.
    if causal:
        first = write({}, prompts.ids, jnp.arange(length), jnp.maximum(lengths - 1, 0)[:, None])
    else:
        first = write({}, jnp.full((rows, 1), how.start), jnp.zeros(1, int))
    start = _Progress(jnp.zeros((), int), *first, jnp.full((rows, how.most), how.end), jnp.zeros(rows), lengths == 0)
    last = jax.lax.while_loop(lambda now: (now.step < how.most) & ~now.done.all(), advance, choose(start))
    return last.tokens, last.scores
