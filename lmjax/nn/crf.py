"""A linear-chain CRF. Transitions are scores `[from, to]` whose last index stands for the sentence's boundary."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from lmjax.common.arrays import AnyArray, Array


def crf_loss(
    emissions: Float[AnyArray, "row token tag"],
    transitions: Float[AnyArray, "tag+1 tag+1"],
    tags: Int[AnyArray, "row token"],
    scored: Bool[AnyArray, "row token"],
    first: Bool[AnyArray, "row token"],
    last: Bool[AnyArray, "row token"],
    opens: Bool[AnyArray, "row token"],
    closes: Bool[AnyArray, "row token"],
) -> Float[Array, " row"]:
    """The negative log-likelihood of `tags`, summed over the chains packed in each row.

    A chain is the `scored` tokens from a `first` to a `last`. It may be a window in mid-sentence, so the boundary's
    transitions apply only to a first that `opens` and a last that `closes`. Transitions must be finite.
    """
    table = jnp.asarray(transitions, jnp.float32)
    moves, starts, ends = table[:-1, :-1], table[-1, :-1], table[:-1, -1]
    gold = jnp.where(scored, tags, 0)
    local = jnp.where(scored[..., None], emissions, 0).astype(jnp.float32)
    local += (first & opens)[..., None] * starts + (last & closes)[..., None] * ends

    # Paths are scored relative to the gold one, so that the loss is no difference of two large sums.
    gold_moves = jnp.where(first, 0, moves[_previous(gold, scored), gold])
    local -= jnp.take_along_axis(local, gold[..., None], axis=-1) + gold_moves[..., None]

    def step(paths: Array, token: tuple[Array, ...]) -> tuple[Array, Array]:
        scores, counts, begins = token
        arrived = jax.nn.logsumexp(paths[:, :, None] + moves, axis=1)
        paths = jnp.where(counts[:, None], scores + jnp.where(begins[:, None], 0, arrived), paths)
        return paths, paths

    by_token = tuple(jnp.swapaxes(array, 0, 1) for array in (local, scored, first))
    _, paths = jax.lax.scan(step, jnp.zeros_like(local[:, 0]), by_token)
    return jnp.where(scored & last, jax.nn.logsumexp(paths, axis=-1).T, 0).sum(-1)


def viterbi(emissions: Float[np.ndarray, "word tag"], transitions: Float[np.ndarray, "tag+1 tag+1"]) -> list[int]:
    """The best tags of one whole sentence. A transition of minus infinity is forbidden."""
    if not len(emissions):
        return []
    table, greedy = np.asarray(transitions, np.float64), emissions.argmax(1).tolist()
    if table[[-1, *greedy], [*greedy, -1]].min() == table.max():  # as is usual where moves are only allowed or not
        return greedy
    best = table[-1, :-1] + emissions[0]
    sources = []
    for scores in emissions[1:]:
        paths = best[:, None] + table[:-1, :-1]
        sources.append(paths.argmax(0))
        best = paths.max(0) + scores
    tags = [int(np.argmax(best + table[:-1, -1]))]
    for source in reversed(sources):
        tags.append(int(source[tags[-1]]))
    return tags[::-1]


def _previous(tags: Array, scored: AnyArray) -> Array:
    """The tag of the nearest scored token before each token; arbitrary where there is none."""
    latest = jax.lax.cummax(jnp.where(scored, jnp.arange(tags.shape[1]), 0), axis=1)
    return jnp.roll(jnp.take_along_axis(tags, latest, axis=1), 1, axis=1)
