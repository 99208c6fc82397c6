"""Cross-entropy with its hand-written gradient, against optax."""

import jax
import numpy as np
import optax
import pytest

from lmjax.nn.losses import cross_entropy


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_the_loss_and_its_gradient_are_optaxs(smoothing):
    rng = np.random.default_rng(0)
    logits = 5 * rng.normal(size=(3, 4, 7)).astype(np.float32)
    labels = rng.integers(0, 7, (3, 4))
    weights = rng.random((3, 4))
    targets = optax.smooth_labels(np.eye(7)[labels], smoothing)
    found = jax.jit(jax.value_and_grad(lambda x: (cross_entropy(x, labels, smoothing) * weights).sum()))(logits)
    expected = jax.jit(jax.value_and_grad(lambda x: (optax.softmax_cross_entropy(x, targets) * weights).sum()))(logits)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=1e-5)
