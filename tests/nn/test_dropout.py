import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lmjax.nn.dropout import dropout, fold_in, split_keys
from lmjax.nn.execution import ExecutionConfig


def test_dropout_has_its_rate_and_no_pattern():
    keys = split_keys(jnp.arange(4, dtype=jnp.uint32), 256)
    first, second = (np.asarray(dropout(jnp.ones((4, 256, 512)), 0.1, fold_in(keys, name))) for name in "ab")
    assert np.unique(first) == pytest.approx([0, 1 / 0.9])
    first, second = first == 0, second == 0
    assert first.mean() == pytest.approx(0.1, abs=0.002)
    for other in (second, *(np.roll(first, 1, axis) for axis in range(3))):
        assert (first & other).mean() == pytest.approx(0.01, abs=0.0006)


def test_an_accelerators_dropout_saves_only_its_keys_and_has_the_same_derivatives():
    x = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)
    keys = jnp.arange(3, dtype=jnp.uint32)
    factors = dropout(jnp.ones_like(x), 0.25, keys)
    gpu = ExecutionConfig(simulated_platform="gpu")
    dropped, backward = jax.vjp(lambda x: dropout(x, 0.25, keys, gpu), x)
    _, tangent = jax.jvp(lambda x: dropout(x, 0.25, keys, gpu), (x,), (x,))
    assert [saved.shape for saved in jax.tree.leaves(backward)] == [keys.shape]
    for found in (dropped, tangent, *backward(x)):
        np.testing.assert_allclose(found, factors * x, rtol=1e-6)
