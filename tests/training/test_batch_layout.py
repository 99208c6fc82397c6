from pathlib import Path

import numpy as np
import pytest

from lmjax.training.batch_layout import BatchLayout
from lmjax.training.mesh import make_mesh
from tests.support import result_of, start
from tests.training.row_groups_journey import EXAMPLES, TABLE, TEXTS


def direct_loss_and_gradient():
    """Computes the contrastive loss example by example, and its gradient by hand, with no batch or packing."""
    losses = []
    gradient = np.zeros(TABLE.shape)
    for example in EXAMPLES:
        counts = np.array([np.bincount(TEXTS[index], minlength=len(TABLE)) for index in example])
        query, *passages = counts @ TABLE.astype(float)
        probabilities = np.exp(np.array(passages) @ query / 50)
        probabilities /= probabilities.sum()
        losses.append(-np.log(probabilities[0]))
        errors = (probabilities - np.eye(len(passages))[0]) / 50
        gradient += np.outer(counts[0], errors @ passages) + np.outer(errors @ counts[1:], query)
    return np.mean(losses), gradient / len(EXAMPLES)


def test_a_loss_over_row_groups_has_its_direct_gradient_on_any_devices_and_micro_batches():
    result = result_of(start(Path(__file__).with_name("row_groups_journey.py"), devices=4))
    loss, gradient = direct_loss_and_gradient()
    assert result["rows"] > 4, "the batch must have several groups"
    assert result["contrastive"] == pytest.approx(loss, rel=1e-5)
    for computed in result["gradients"]:
        np.testing.assert_allclose(computed, gradient, atol=1e-6)


def test_padding_comes_in_whole_groups_and_a_broken_group_is_refused():
    layout = BatchLayout(make_mesh(), num_micro_batches=2, rows_per_group=3)
    assert layout.put(np.arange(1, 10)).tolist() == [[1, 2, 3, 4, 5, 6], [7, 8, 9, 0, 0, 0]]
    assert layout.shapes(np.arange(9)).shape == (2, 6)
    with pytest.raises(ValueError, match="whole groups of 3"):
        layout.put(np.arange(8))
