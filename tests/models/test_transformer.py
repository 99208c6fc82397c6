import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lmjax
from lmjax.common.arrays import Inputs
from lmjax.models.local_attention_init import init_local_attention
from lmjax.models.transformer import Transformer
from lmjax.nn.attention import ATTENTION_WEIGHTS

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


def test_a_local_start_has_the_first_heads_look_one_back_and_one_on():
    """Position 0 is left out: its cosines are all 1, which the norm centres away."""
    config, places = lmjax.preset("albert_tiny").model, np.arange(20)[None]
    module, inputs = Transformer(config, vocab_size=20), Inputs(places, places * 0 + 1, places, places * 0)
    params = init_local_attention(jax.jit(module.init)(jax.random.key(0), inputs)["params"], config)
    weights = module.apply({"params": params}, inputs, mutable=ATTENTION_WEIGHTS)[1][ATTENTION_WEIGHTS]["layer_0"][
        "self_attention"
    ]["weights"][0]
    assert (np.asarray(weights)[0, :, 2:-1].argmax(-1) - places[:, 2:-1] == [[-1], [1]]).all()
