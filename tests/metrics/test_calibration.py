import numpy as np
import pytest

from lmjax.metrics.calibration import calibration_error, precision_curve


@pytest.mark.parametrize("seed", range(5))
def test_the_calibration_error_is_that_of_torchmetrics(seed):
    torch = pytest.importorskip("torch")
    reference = pytest.importorskip("torchmetrics.functional.classification").multiclass_calibration_error
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet(np.full(6, 0.5), size=10 + 100 * seed)
    gold = np.array([rng.choice(6, p=row) for row in (probabilities + 0.1) / 1.6])
    expected = 100 * reference(torch.tensor(probabilities), torch.tensor(gold), 6, n_bins=15).item()
    assert calibration_error(probabilities.max(1), probabilities.argmax(1) == gold) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("size", "decimals"), [(4, 9), (60, 1), (3000, 9)])
def test_the_curve_is_short_and_lies_on_scikit_learns(size, decimals):
    reference = pytest.importorskip("sklearn.metrics").precision_recall_curve
    rng = np.random.default_rng(size)
    scores = rng.random(size).round(decimals)
    is_right = rng.random(size) < scores
    precisions, _, thresholds = reference(is_right, scores)
    curve = precision_curve(scores, is_right)
    assert len(curve) == min(len(thresholds), 100)
    assert curve[-1].num_answered == size
    for threshold, num_answered, num_right in curve:
        assert num_right / num_answered == pytest.approx(precisions[np.searchsorted(thresholds, threshold)])
