import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.probes.label_audit import PENALTY_TIMES_LABELS, assign_folds, judge_labels, probe_features


def test_doubts_are_those_of_scikit_learns_predictions_out_of_fold():
    linear_model = pytest.importorskip("sklearn.linear_model")
    rng = np.random.default_rng(0)
    labels = rng.choice(4, size=150, p=[0.6, 0.2, 0.1, 0.1])
    features = probe_features([(rng.normal(size=(150, 6)) + 2 * np.eye(6)[labels]).astype(np.float32)])
    folds = assign_folds(labels, range(150))
    verdicts = judge_labels(features, labels, folds)

    for fold in range(5):
        inside = folds == fold
        reference = linear_model.LogisticRegression(C=4 / PENALTY_TIMES_LABELS, tol=1e-8)
        reference.fit(features[~inside], labels[~inside])
        likelihoods = reference.predict_proba(features[inside]) / np.bincount(labels[~inside])
        own = likelihoods[np.arange(inside.sum()), labels[inside]]
        likelihoods[np.arange(inside.sum()), labels[inside]] = 0
        best_other = likelihoods.max(axis=1)
        np.testing.assert_allclose(verdicts.doubts[inside], best_other / (best_other + own), atol=5e-3)
        assert verdicts.suggestions[inside].tolist() == likelihoods.argmax(axis=1).tolist()


@given(st.lists(st.integers(0, 30), min_size=1, max_size=60))
def test_duplicates_share_a_fold_and_each_labels_texts_are_spread_evenly(texts):
    labels = np.array(texts) % 4
    folds = assign_folds(labels, texts)
    fold_by_text = dict(zip(texts, folds, strict=True))
    assert folds.tolist() == [fold_by_text[text] for text in texts]
    for label in set(labels):
        sizes = np.bincount([fold for text, fold in fold_by_text.items() if text % 4 == label], minlength=5)
        assert sizes.max() - sizes.min() <= 1


def test_vectors_that_are_all_alike_leave_every_label_undecided():
    labels = np.arange(20) % 2
    features = probe_features([np.zeros((20, 3), np.float32)])
    np.testing.assert_allclose(judge_labels(features, labels, assign_folds(labels, range(20))).doubts, 0.5, atol=1e-3)
