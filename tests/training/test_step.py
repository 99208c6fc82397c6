import jax
import numpy as np
import pytest

from lmjax.training.step import compute_gradients
from tests.training.test_loop import Regression


@pytest.mark.parametrize("parts", [1, 2, 8])
def test_micro_batches_with_unequal_targets_give_the_gradient_of_one_batch(parts):
    objective = Regression()
    batch = objective.batch(0, 0)
    grads, *_ = compute_gradients(
        objective, objective.init(), jax.tree.map(lambda x: x.reshape(parts, -1, *x.shape[1:]), batch), None
    )
    weights = batch["tokens"] / batch["tokens"].sum() + 0.5 * batch["early"] / 3
    np.testing.assert_allclose(grads["w"], -2 * (weights * batch["y"]) @ batch["x"], rtol=1e-5)
