import jax
import jax.numpy as jnp
import numpy as np

from lmjax.common.arrays import Inputs
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.nn import query_blocks
from lmjax.training.peak_memory import peak_bytes
from tests.support import assert_close

CONFIG = TransformerConfig(
    layers=1, width=8, heads=2, feed_forward=8, causal=True, positions="rotary", max_length=2**15
)
MODULE = Transformer(CONFIG, vocab_size=9)
SHAPES = jax.eval_shape(MODULE.init, jax.random.key(0), Inputs.blank())["params"]


def loss_and_gradient(inputs):
    keys = np.arange(len(inputs.ids), dtype=np.uint32)
    return jax.value_and_grad(lambda params: jnp.sin(MODULE.apply({"params": params}, inputs, keys)[-1]).sum())


def test_blocks_of_queries_give_the_loss_and_gradient_of_all_at_once_with_the_same_dropout(monkeypatch):
    random = np.random.default_rng(0)
    params = jax.tree.map(lambda x: random.normal(0, 0.4, x.shape).astype(np.float32), SHAPES)
    ids = random.integers(9, size=(2, 12))
    inputs = Inputs(ids, np.array([[1] * 7 + [2] * 5, [1] * 7 + [0] * 5]), np.indices(ids.shape)[1] % 7, ids % 2)
    expected_loss, expected_gradient = jax.jit(loss_and_gradient(inputs))(params)

    monkeypatch.setattr(query_blocks, "_MAX_LOGITS_PER_ROW", 0)
    in_blocks = jax.jit(loss_and_gradient(inputs))
    assert "scan" in str(in_blocks.trace(params).jaxpr)
    loss, gradient = in_blocks(params)
    np.testing.assert_allclose(loss, expected_loss, atol=1e-4)
    assert_close(gradient, expected_gradient, 1e-4)


def test_a_row_of_32768_tokens_never_holds_all_its_logits():
    program = jax.make_jaxpr(loss_and_gradient(Inputs.blank(1, 2**15)))(SHAPES)
    logit_bytes = CONFIG.heads * 2**15 * 2**15 * 4
    assert peak_bytes(program.jaxpr, weight_count=len(jax.tree.leaves(SHAPES))) < logit_bytes / 10
