import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

from lmjax.metrics.classification import (
    accuracy,
    matthews,
    multilabel,
    pearson,
    per_class,
    spearman,
)

SCORES = [accuracy, matthews, pearson, spearman]


def mean_ranks(values):
    """Ranks each value by how many are below it, with half of its ties counted as below."""
    values = np.asarray(values)
    return [np.sum(values < value) + np.sum(values == value) / 2 for value in values]


LABELS = ["sport", "art", "news", "unused"]


def pairs(values):
    return st.lists(st.tuples(values, values), min_size=1, max_size=40).map(np.transpose)


@pytest.mark.filterwarnings("ignore:A single label")
@given(pairs(st.sampled_from([0, 1, 2, 7])))
def test_label_scores_match_scikit_learn(pair):
    assert accuracy(*pair) == pytest.approx(100 * metrics.accuracy_score(*pair))
    assert matthews(*pair) == pytest.approx(100 * metrics.matthews_corrcoef(*pair), abs=1e-9)


@given(pairs(st.integers(-3, 3).map(float) | st.integers(-(10**6), 10**6).map(lambda n: n / 1000)))
def test_correlations_match_their_definitions_with_ties(pair):
    assume(np.ptp(pair, axis=1).all())
    assert pearson(*pair) == pytest.approx(100 * np.corrcoef(*pair)[0, 1], abs=1e-6)
    assert spearman(*pair) == pytest.approx(100 * np.corrcoef(*map(mean_ranks, pair))[0, 1], abs=1e-6)


def test_matthews_does_not_overflow_on_many_examples():
    gold, predicted = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], [150_000, 50_000, 50_000, 150_000], axis=1)
    assert matthews(gold, predicted) == pytest.approx(50)


@pytest.mark.parametrize("score", [matthews, pearson, spearman])
def test_a_constant_prediction_scores_zero(score):
    assert score([0, 1, 1], [0, 0, 0]) == 0


@pytest.mark.parametrize("score", [pearson, spearman])
@pytest.mark.parametrize("predicted", [[0.1, 0.1, 0.1], [1, np.nan, 2], [1, np.inf, 2]])
def test_an_undefined_correlation_is_zero(score, predicted):
    assert score([0.1, 0.2, 0.7], predicted) == 0


@pytest.mark.parametrize("score", SCORES)
def test_scores_are_python_floats_from_0_for_nothing_to_100_for_perfect(score):
    labels = np.array([0, 1, 1], np.int32)
    assert type(score(labels, labels)) is float
    assert score(labels, labels) == pytest.approx(100)
    assert score([], []) == 0


@pytest.mark.parametrize("score", SCORES)
def test_unequal_shapes_are_refused_and_never_broadcast(score):
    with pytest.raises(ValueError, match="shapes"):
        score([0, 1], [[0], [1]])


@given(st.lists(st.tuples(*[st.lists(st.sampled_from(LABELS[:3]), max_size=3)] * 2), min_size=1, max_size=20))
def test_scores_of_label_sets_match_scikit_learn(rows):
    sides = list(zip(*rows, strict=True))
    pair = [MultiLabelBinarizer(classes=LABELS).fit_transform(side) for side in sides]
    expected = np.transpose(metrics.precision_recall_fscore_support(*pair, zero_division=0)) * [100, 100, 100, 1]
    scores = per_class(*sides, LABELS)
    assert list(scores) == LABELS
    for label, row in zip(LABELS, expected, strict=True):
        assert [scores[label][name] for name in ("precision", "recall", "f1", "support")] == pytest.approx(row)
    assert multilabel(*sides, LABELS) == pytest.approx(
        {
            "accuracy": 100 * metrics.accuracy_score(*pair),
            "f1": 100 * metrics.f1_score(*pair, average="micro", zero_division=0),
            "macro_f1": 100 * metrics.f1_score(*pair, average="macro", zero_division=0),
        }
    )
