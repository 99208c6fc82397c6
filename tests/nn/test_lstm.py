import jax
import numpy as np
import pytest

from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.lstm import BiLSTM
from lmjax.training.mesh import make_mesh

torch = pytest.importorskip("torch")


def test_packed_runs_and_their_gradients_match_pytorch_on_each_run_alone():
    random, size = np.random.default_rng(0), 3
    x, probe = random.normal(size=(2, 7, 5)).astype(np.float32), random.normal(size=(2, 7, 2 * size))
    runs, module = np.array([[1, 1, 1, 2, 3, 3, 0], [1] * 7]), BiLSTM(size, execution=ExecutionConfig(make_mesh()))
    shapes = jax.eval_shape(module.init, jax.random.key(0), x, runs)["params"]
    params = jax.tree.map(lambda like: random.normal(size=like.shape).astype(np.float32), shapes)

    def ours(params, x):
        states = module.apply({"params": params}, x, runs)
        return (states * probe).sum(), states

    (gradients, x_gradient), states = jax.jit(jax.grad(ours, (0, 1), has_aux=True))(params, x)

    def as_torch(tree):
        for number, (way, suffix) in enumerate([("onward", "l0"), ("back", "l0_reverse")]):
            parts = {
                "weight_ih": tree[way]["kernel"].T,
                "bias_ih": tree[way]["bias"],
                "weight_hh": tree["kernel"][number].T,
            }
            yield from ((f"{name}_{suffix}", torch.tensor(np.array(value))) for name, value in parts.items())

    reference, leaf = torch.nn.LSTM(5, size, bidirectional=True), torch.tensor(x, requires_grad=True)
    forget = torch.tensor([0.0, 1, 0, 0]).repeat_interleave(size)
    reference.load_state_dict({"bias_hh_l0": forget, "bias_hh_l0_reverse": forget, **dict(as_torch(params))})
    expected = torch.cat([reference(run)[0] for run in leaf.reshape(14, 5).split([3, 1, 2, 1, 7])]).reshape(2, 7, -1)
    (expected * torch.tensor(probe)).sum().backward()

    np.testing.assert_allclose(states, expected.detach(), atol=1e-5)
    np.testing.assert_allclose(x_gradient, leaf.grad, atol=1e-4)
    for name, gradient in as_torch(gradients):
        np.testing.assert_allclose(gradient, reference.get_parameter(name).grad, atol=1e-4, err_msg=name)
