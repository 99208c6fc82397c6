import jax
import numpy as np
import pytest

from lmjax.nn.execution import ExecutionConfig
from lmjax.training import muon


@pytest.mark.parametrize(("platform", "tolerance"), [("cpu", 1e-4), ("gpu", 0.05)])
def test_each_matrix_gets_the_newton_schulz_polynomial_of_its_singular_values(monkeypatch, platform, tolerance):
    monkeypatch.setattr(muon, "_STACK_ELEMENTS", 2 * 16 * 24)
    random = np.random.default_rng(0)
    grads = [random.normal(size=shape).astype(np.float32) for shape in [(16, 24), (24, 16), (16, 24), (16, 24)]]
    optimizer = muon.muon(ExecutionConfig(simulated_platform=platform))
    directions, _ = jax.jit(optimizer.update)(grads, optimizer.init(grads))
    for grad, found in zip(grads, directions, strict=True):
        left, values, right = np.linalg.svd(grad.astype(np.float64) / np.linalg.norm(grad), full_matrices=False)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        expected = (left * values) @ right * max(1, grad.shape[1] / grad.shape[0]) ** 0.5
        assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)
