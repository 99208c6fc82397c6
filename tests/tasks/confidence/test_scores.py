import numpy as np
import pytest
import scipy

from lmjax.metrics.calibration import calibration_error
from lmjax.metrics.intervals import wilson_interval
from lmjax.tasks.confidence.scores import multi_label_scores, single_label_scores

sklearn = pytest.importorskip("sklearn.metrics")

LABELS = np.array(list("abcd"))


def assert_as_wide_as_a_bootstrap(scores, name, score_rows, num_rows):
    rng = np.random.default_rng(1)
    resampled = [score_rows(rng.integers(num_rows, size=num_rows)) for _ in range(100)]
    low, high = scores["intervals"][name]
    assert scores[name] == pytest.approx(score_rows(np.arange(num_rows)))
    assert (low + high) / 2 == pytest.approx(scores[name])
    assert high - low == pytest.approx(2 * 1.96 * np.std(resampled), rel=0.25), name


@pytest.mark.parametrize(("right", "total"), [(0, 1), (4, 4), (7, 9), (700, 770), (0, 50)])
def test_the_interval_of_a_share_is_scipys(right, total):
    expected = scipy.stats.binomtest(right, total).proportion_ci(method="wilson")
    assert wilson_interval(right, total) == pytest.approx([100 * expected.low, 100 * expected.high], abs=1e-4)


def test_intervals_are_as_wide_as_a_bootstrap_of_the_rows():
    rng = np.random.default_rng(0)
    true = rng.choice(4, 400, p=[0.5, 0.3, 0.1, 0.1])
    confidences = rng.uniform(0.5, 1, 400)
    predicted = np.where(rng.random(400) < confidences - 0.2, true, rng.integers(4, size=400))
    answers = [{"label": label, "score": score} for label, score in zip(LABELS[predicted], confidences, strict=True)]
    scores = single_label_scores(LABELS[true], answers, list(LABELS), positive="c", may_abstain=False)
    references = {
        "f1": lambda rows: 100 * sklearn.f1_score(true[rows] == 2, predicted[rows] == 2),
        "macro_f1": lambda rows: 100 * sklearn.f1_score(true[rows], predicted[rows], average="macro"),
        "matthews": lambda rows: 100 * sklearn.matthews_corrcoef(true[rows], predicted[rows]),
        "calibration_error": lambda rows: calibration_error(confidences[rows], (true == predicted)[rows]),
    }
    assert scores["intervals"].keys() == {"accuracy", *references}
    for name, reference in references.items():
        assert_as_wide_as_a_bootstrap(scores, name, reference, 400)


def test_intervals_of_several_labels_are_as_wide_as_a_bootstrap_of_the_rows():
    rng = np.random.default_rng(0)
    true = rng.random((300, 4)) < [0.5, 0.3, 0.1, 0.1]
    predicted = true ^ (rng.random((300, 4)) < 0.1)
    answers = [{"labels": list(LABELS[row])} for row in predicted]
    scores = multi_label_scores([LABELS[row] for row in true], answers, list(LABELS))
    assert scores["accuracy"] == pytest.approx(100 * sklearn.accuracy_score(true, predicted))
    for name, average in [("f1", "micro"), ("macro_f1", "macro")]:

        def reference(rows, average=average):
            return 100 * sklearn.f1_score(true[rows], predicted[rows], average=average)

        assert_as_wide_as_a_bootstrap(scores, name, reference, 300)


@pytest.mark.parametrize("true", ["a", "aaaa", "abcdab"])
def test_a_few_rows_that_are_all_right_leave_room_for_doubt(true):
    answers = [{"label": label, "score": 0.9} for label in true]
    scores = single_label_scores(list(true), answers, list(LABELS), positive=None, may_abstain=False)
    for name in ("accuracy", "macro_f1"):
        low, high = scores["intervals"][name]
        assert 0 <= low < 75
        assert high == 100


def test_an_abstention_is_an_error_except_in_the_precision():
    answers = [{"label": label, "score": 0.5} for label in ["a", None, "a", "b", None]]
    scores = single_label_scores(list("aabbb"), answers, ["a", "b"], positive=None, may_abstain=True)
    assert [scores[name] for name in ("accuracy", "coverage", "precision")] == pytest.approx([40, 60, 200 / 3])
    assert scores["calibration_error"] == pytest.approx(200 / 3 - 50)
