from itertools import pairwise, product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from lmjax.nn.crf import crf_loss
from lmjax.tasks.tagging.viterbi import viterbi

ROWS, TOKENS, TAGS = 2, 16, 3
seeds = st.integers(0, 2**32 - 1)
chains = st.tuples(st.integers(1, 4), st.booleans(), st.booleans())
layouts = st.lists(st.lists(chains, max_size=3), min_size=ROWS, max_size=ROWS)
loss = jax.jit(crf_loss)
gradients = jax.jit(jax.grad(lambda *arguments: crf_loss(*arguments).sum(), argnums=(0, 1)))


def uses(path, opens=True, closes=True):
    """How often a path uses each emission and each transition."""
    moves = np.zeros((TAGS + 1, TAGS + 1))
    for move in pairwise([TAGS] * opens + list(path) + [TAGS] * closes):
        moves[move] += 1
    return np.eye(TAGS)[list(path)], moves


def every_path(emissions, transitions, opens=True, closes=True):
    return {
        path: emissions[range(len(path)), path].sum()
        + sum(transitions[move] for move in pairwise([TAGS] * opens + list(path) + [TAGS] * closes))
        for path in product(range(TAGS), repeat=len(emissions))
    }


def packed(layout, seed, scale=1.0):
    """The arguments of `chain_loss` with skipped tokens all about, and its values and gradients by enumeration."""
    rng = np.random.default_rng(seed)
    emissions = scale * rng.normal(size=(ROWS, TOKENS, TAGS))
    transitions = rng.normal(size=(TAGS + 1, TAGS + 1))
    transitions[0, 2] = transitions[TAGS, 2] = transitions[1, TAGS] = -1e4
    tags = np.full((ROWS, TOKENS), -100)
    scored, first, last = np.zeros((3, ROWS, TOKENS), bool)
    opens, closes = rng.random((2, ROWS, TOKENS)) < 0.5
    losses, by_emission, by_transition = np.zeros(ROWS), np.zeros_like(emissions), np.zeros_like(transitions)
    for row, row_chains in enumerate(layout):
        free = np.sort(rng.choice(TOKENS, sum(length for length, _, _ in row_chains), replace=False))
        for length, *boundaries in row_chains:
            tokens, free = free[:length], free[length:]
            scores = every_path(emissions[row, tokens], transitions, *boundaries)
            gold = tuple(rng.choice([path for path in scores if scores[path] > -5e3]))
            tags[row, tokens] = gold
            scored[row, tokens] = first[row, tokens[0]] = last[row, tokens[-1]] = True
            opens[row, tokens[0]], closes[row, tokens[-1]] = boundaries
            total = logsumexp(list(scores.values()))
            losses[row] += total - scores[gold]
            for path, score in scores.items():
                surplus = np.exp(score - total) - (path == gold)
                emitted, moved = uses(path, *boundaries)
                by_emission[row, tokens] += surplus * emitted
                by_transition += surplus * moved
    return (emissions, transitions, tags, scored, first, last, opens, closes), losses, (by_emission, by_transition)


@given(layouts, seeds, st.sampled_from([1.0, 100.0]))
def test_the_loss_of_packed_chains_and_its_gradients_agree_with_enumeration(layout, seed, scale):
    arguments, losses, slopes = packed(layout, seed, scale)
    np.testing.assert_allclose(loss(*arguments), losses, rtol=1e-5, atol=1e-4)
    for found, expected in zip(gradients(*arguments), slopes, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_rows_of_zeros_give_no_loss_and_no_gradient():
    (emissions, transitions, *rest), _, _ = packed([[], []], seed=0)
    arguments = (emissions, transitions, *map(np.zeros_like, rest))
    assert not np.any(loss(*arguments))
    assert not any(np.any(gradient) for gradient in gradients(*arguments))


def test_a_long_confident_chain_in_bfloat16_keeps_its_small_loss():
    length = 512
    emissions = jnp.tile(jnp.array([108, 100, 100], jnp.bfloat16), (1, length, 1))
    place = np.arange(length)[None]
    first, last = place == 0, place == length - 1
    found = loss(emissions, np.zeros((TAGS + 1, TAGS + 1)), 0 * place, place >= 0, first, last, first, last)
    assert found.dtype == jnp.float32
    assert float(found[0]) == pytest.approx(length * np.log1p(2 * np.exp(-8)), rel=1e-3)


@given(st.integers(1, 5), seeds, st.sampled_from([0.0, 0.4]))
def test_viterbi_finds_the_best_allowed_path(length, seed, forbidden):
    rng = np.random.default_rng(seed)
    emissions, transitions = rng.normal(size=(length, TAGS)), rng.normal(size=(TAGS + 1, TAGS + 1))
    blocked = rng.random(transitions.shape) < forbidden
    blocked[0, 0] = blocked[TAGS, 0] = blocked[0, TAGS] = False
    transitions[blocked] = -np.inf
    scores = every_path(emissions, transitions)
    assert viterbi(emissions, transitions) == list(max(scores, key=scores.get))


def test_an_empty_sentence_has_no_tags():
    assert viterbi(np.zeros((0, TAGS)), np.zeros((TAGS + 1, TAGS + 1))) == []
