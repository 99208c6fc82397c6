import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lmjax
from lmjax.common.arrays import Inputs
from lmjax.models.local_attention_init import init_local_attention
from lmjax.models.transformer import Transformer
from lmjax.nn.attention import ATTENTION_WEIGHTS
from lmjax.nn.dropout import dropout, fold_in, split_keys
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.positions import sinusoids

IDS = np.random.default_rng(0).integers(0, 20, (1, 12))
PACKED = Inputs(IDS, np.array([[1] * 5 + [2] * 4 + [0] * 3]), np.array([[*range(5), *range(4), 0, 0, 0]]), IDS % 2)


def build(dtype="float32", **settings):
    config = lmjax.TransformerConfig(layers=2, width=16, heads=2, feed_forward=24, init_std=0.3, **settings)
    module = Transformer(config, dtype, vocab_size=20)
    variables = {"params": jax.jit(module.init)(jax.random.key(0), PACKED)["params"]}
    return jax.jit(lambda *arguments: module.apply(variables, *arguments)[-1])


@pytest.mark.parametrize(("positions", "norm"), [("learned", "post"), ("sinusoidal", "pre"), ("rotary", "post")])
def test_packed_rows_match_each_example_run_alone_and_order_matters(positions, norm):
    run = build(positions=positions, norm=norm)
    together = run(PACKED)
    for columns in (slice(0, 5), slice(5, 9)):
        alone = Inputs(*(field[:, columns] for field in PACKED[:4]))
        np.testing.assert_allclose(together[:, columns], run(alone), atol=1e-5)
    assert np.abs(run(alone._replace(positions=alone.positions[:, [1, 0, 2, 3]])) - run(alone)).max() > 0.01


@pytest.mark.parametrize(("positions", "norm"), [("learned", "post"), ("rotary", "pre")])
def test_a_last_layer_at_some_columns_equals_the_whole_one_there_even_under_dropout(positions, norm):
    run, keys, at = build(positions=positions, norm=norm), np.array([7], np.uint32), np.array([[6, 0, 3]])
    np.testing.assert_allclose(run(PACKED, keys, at), run(PACKED, keys)[:, at[0]], atol=1e-5)
    assert np.abs(run(PACKED, keys) - run(PACKED, keys + 1)).max() > 0.1


def test_bfloat16_products_stay_near_float32():
    exact, rounded = build()(PACKED), build("bfloat16")(PACKED)
    assert rounded.dtype == jnp.float32
    assert 1e-5 < np.abs(exact - rounded).max() < 0.15


def test_sinusoids_follow_the_papers_formula():
    expected = [(math.sin, math.cos)[column % 2](37 / 10000 ** (column // 2 * 2 / 8)) for column in range(8)]
    np.testing.assert_allclose(sinusoids(np.array(37), 8, 64), expected, atol=1e-6)


def test_dropout_has_its_rate_and_no_pattern():
    keys = split_keys(jnp.arange(4, dtype=jnp.uint32), 256)
    first, second = (np.asarray(dropout(jnp.ones((4, 256, 512)), 0.1, fold_in(keys, name))) for name in "ab")
    assert np.unique(first) == pytest.approx([0, 1 / 0.9])
    first, second = first == 0, second == 0
    assert first.mean() == pytest.approx(0.1, abs=0.002)
    for other in (second, *(np.roll(first, 1, axis) for axis in range(3))):
        assert (first & other).mean() == pytest.approx(0.01, abs=0.0006)


def test_a_local_start_has_the_first_heads_look_one_back_and_one_on():
    """Position 0 is left out: its cosines are all 1, which the norm centres away."""
    config, places = lmjax.preset("albert_tiny").model, np.arange(20)[None]
    module, inputs = Transformer(config, vocab_size=20), Inputs(places, places * 0 + 1, places, places * 0)
    params = init_local_attention(jax.jit(module.init)(jax.random.key(0), inputs)["params"], config)
    weights = module.apply({"params": params}, inputs, mutable=ATTENTION_WEIGHTS)[1][ATTENTION_WEIGHTS]["layer_0"][
        "weights"
    ][0]
    assert (np.asarray(weights)[0, :, 2:-1].argmax(-1) - places[:, 2:-1] == [[-1], [1]]).all()


def test_an_accelerators_dropout_saves_only_its_keys_and_has_the_same_derivatives():
    x = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)
    keys = jnp.arange(3, dtype=jnp.uint32)
    factors = dropout(jnp.ones_like(x), 0.25, keys)
    with ExecutionConfig(simulated_platform="gpu").active():
        dropped, backward = jax.vjp(lambda x: dropout(x, 0.25, keys), x)
        _, tangent = jax.jvp(lambda x: dropout(x, 0.25, keys), (x,), (x,))
        assert [saved.shape for saved in jax.tree.leaves(backward)] == [keys.shape]
        for found in (dropped, tangent, *backward(x)):
            np.testing.assert_allclose(found, factors * x, rtol=1e-6)
