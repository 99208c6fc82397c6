"""The loop over layers and rematerialisation, against the plain model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lmjax.common.arrays import Inputs
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from tests.support import assert_close

IDS = np.random.default_rng(0).integers(9, size=(2, 8))
INPUTS = Inputs(IDS, np.array([[1] * 5 + [2] * 3, [1] * 6 + [0] * 2]), np.indices(IDS.shape)[1] % 5, IDS % 2)
KEYS = jnp.arange(2, dtype=jnp.uint32)


def model(layers, **changes):
    module = Transformer(TransformerConfig(layers=layers, width=8, heads=2, feed_forward=8, **changes), vocab_size=9)
    shapes, random = jax.eval_shape(module.init, jax.random.key(0), INPUTS)["params"], np.random.default_rng(0)
    return module, jax.tree.map(lambda x: random.normal(0, 0.4, x.shape).astype(np.float32), shapes)


def gradient(module, execution, at=None):
    def loss(params):
        layers = with_execution(module, execution).apply({"params": params}, INPUTS, KEYS, at)
        return sum(jnp.sin(n * layer).mean() for n, layer in enumerate(layers, 1))

    return jax.jit(jax.grad(loss))


@pytest.mark.parametrize(
    ("layers", "changes", "at"),
    [
        (3, {}, np.array([[0, 3], [1, 2]])),
        (2, {"shared": True, "positions": "relative"}, None),
        (6, {"norm": "pre", "positions": "rotary", "local_window": 1, "global_every": 2, "bias": False}, None),
    ],
)
def test_a_loop_that_recomputes_gives_the_same_gradient_of_every_layers_output(layers, changes, at):
    module, params = model(layers, **changes)
    looped = gradient(module, ExecutionConfig(remat=True, scan=True), at)
    assert "while" in looped.lower(params).as_text()
    assert_close(looped(params), gradient(module, ExecutionConfig(), at)(params), 1e-4)


def test_a_looped_programs_products_do_not_grow_with_depth():
    texts = [
        gradient(module, ExecutionConfig(scan=True)).lower(params).as_text() for module, params in map(model, (2, 9))
    ]
    assert texts[0].count("dot_general") == texts[1].count("dot_general") > 0
