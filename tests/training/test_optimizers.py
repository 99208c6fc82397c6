import jax
import numpy as np
import optax
import pytest

import lmjax
from lmjax.common.arrays import Inputs, Role
from lmjax.models.pretraining_heads import MaskedLanguageModel
from lmjax.models.weights import ParameterSpec
from lmjax.training.optimizers import make_optimizer, schedule_factor
from tests.support import assert_close, tensors


def test_berts_schedule_warms_up_for_10000_steps_and_falls_to_zero():
    train = lmjax.preset("bert_base").train
    shares = [schedule_factor(train, step, train.steps) for step in (0, 4999, 9999, 505_000, 999_999)]
    assert shares == pytest.approx([1e-4, 0.5, 1, 0.5, 0], abs=2e-6)


def test_the_cosine_schedule_is_transformers():
    optimization, torch = pytest.importorskip("transformers.optimization"), pytest.importorskip("torch")
    (expected,) = optimization.get_cosine_schedule_with_warmup(torch.optim.SGD([torch.zeros(1)]), 10, 100).lr_lambdas
    config = lmjax.TrainConfig(schedule="cosine")
    assert [schedule_factor(config, step, 100) for step in range(10, 100)] == pytest.approx(
        list(map(expected, range(10, 100)))
    )


def test_noam_is_the_papers_formula_with_its_adam():
    config = lmjax.TrainConfig(schedule="noam", clip_norm=0, weight_decay=0)
    for step in (1, 100, 4000, 4001, 90_000):
        assert 4000**-0.5 * schedule_factor(config, step - 1, 50) == pytest.approx(min(step**-0.5, step * 4000**-1.5))

    optimizer, params = make_optimizer(config, {"w": Role.MATRIX}), {"w": np.zeros(())}
    _, state = optimizer.update({"w": np.float32(3e-9)}, optimizer.init(params), params)
    update, _ = optimizer.update({"w": np.float32(1e-9)}, state, params)
    mean, square = (0.9 * 3 + 1) / 1.9, (0.98 * 9 + 1) / 1.98
    assert update["w"] == pytest.approx(mean / (square**0.5 + 1), rel=1e-4)


def test_weight_decay_follows_the_role_and_not_the_name_or_the_rank():
    roles = {"bias": Role.MATRIX, "kernel": Role.OFFSET, "scale": Role.TABLE}
    params = {"bias": np.ones(2, "f"), "kernel": np.ones((2, 2), "f"), "scale": np.ones(2, "f")}
    optimizer = make_optimizer(lmjax.TrainConfig(weight_decay=0.5), roles)
    updates, _ = optimizer.update(jax.tree.map(np.zeros_like, params), optimizer.init(params), params)
    assert {name: update.max() for name, update in updates.items()} == {"bias": 0.5, "kernel": 0, "scale": 0.5}


def test_only_the_blocks_matrices_are_matrices_and_only_biases_and_norms_are_offsets():
    columns = np.zeros((1, 1), np.int32)
    module = MaskedLanguageModel(lmjax.preset("bert_tiny").model, vocab_size=9)
    for name, role in tensors(ParameterSpec(module, Inputs.blank(), columns, columns).roles).items():
        offset = name.endswith(("bias", "scale"))
        assert role == (Role.OFFSET if offset else Role.MATRIX if "/layer_" in name else Role.TABLE), name


def test_muon_orthogonalises_matrices_and_leaves_the_rest_to_adam():
    gradient = np.random.default_rng(0).normal(size=(8, 32)).astype(np.float32)
    roles, grads = {"block": Role.MATRIX, "table": Role.TABLE}, {"block": gradient, "table": gradient}
    optimizer = make_optimizer(lmjax.TrainConfig(optimizer="muon", weight_decay=0, clip_norm=0), roles)
    updates, _ = optimizer.update(grads, optimizer.init(grads), grads)
    left, _, right = np.linalg.svd(gradient, full_matrices=False)
    # Five Newton-Schulz steps leave the singular values near 1; a 1:4 shape doubles them.
    np.testing.assert_allclose(left.T @ updates["block"] @ right.T / 2, np.eye(8), atol=0.35)
    np.testing.assert_allclose(updates["table"], np.sign(gradient), atol=1e-3)


def test_muon_is_optaxs_for_matrices_of_several_shapes():
    shapes, random = {"a": (8, 32), "b": (32, 8), "c": (8, 32)}, np.random.default_rng(0)
    settings = lmjax.TrainConfig(optimizer="muon", weight_decay=0, clip_norm=0)
    ours, theirs = make_optimizer(settings, dict.fromkeys(shapes, Role.MATRIX)), optax.contrib.muon(-1.0)
    params = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    states, steps = [ours.init(params), theirs.init(params)], [jax.jit(ours.update), jax.jit(theirs.update)]
    for _ in range(3):
        grads = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
        updates, states = zip(*(step(grads, x, params) for step, x in zip(steps, states, strict=True)), strict=True)
        assert_close(*updates, 1e-4)


def test_adagrad_is_pytorchs():
    torch = pytest.importorskip("torch")
    weight, ours = torch.zeros(3), {"w": np.zeros(3, np.float32)}
    theirs = torch.optim.Adagrad([weight], lr=1, initial_accumulator_value=0.01)
    optimizer = make_optimizer(lmjax.TrainConfig(optimizer="adagrad", weight_decay=0, clip_norm=0), {"w": Role.TABLE})
    state = optimizer.init(ours)
    for gradient in np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32):
        weight.grad = torch.tensor(gradient)
        theirs.step()
        update, state = optimizer.update({"w": gradient}, state, ours)
        ours["w"] -= update["w"]
    np.testing.assert_allclose(ours["w"], weight, atol=1e-5)
