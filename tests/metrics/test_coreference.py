from statistics import harmonic_mean
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hmean
from scorch import scores as scorch
from sklearn import metrics

from lmjax.metrics.coreference import coreference_scores, gap_scores

clusters = st.dictionaries(st.integers(0, 11), st.integers(0, 3)).map(
    lambda owners: [{mention for mention in owners if owners[mention] == owner} for owner in set(owners.values())]
)


def test_the_worked_example_of_pradhan_et_al_gets_its_published_recall_and_precision():
    scores = coreference_scores([["abc", "defg"]], [["ab", "cd", "fghi"]])
    assert scores["muc"] == pytest.approx(40)
    assert scores["b_cubed"] == pytest.approx(100 * harmonic_mean([35 / 12 / 7, 4 / 8]))
    assert scores["ceaf_e"] == pytest.approx(100 * harmonic_mean([1.3 / 2, 1.3 / 3]))
    assert scores["mention_f1"] == pytest.approx(100 * harmonic_mean([6 / 7, 6 / 8]))


@patch.object(scorch, "harmonic_mean", hmean)  # its own raises on a NumPy zero
@given(st.lists(st.tuples(clusters, clusters), min_size=1, max_size=4))
def test_documents_score_as_scorch_scores_them_joined_into_one(documents):
    sides = list(zip(*documents, strict=True))
    gold, predicted = (
        [{(number, mention) for mention in cluster} for number, document in enumerate(side) for cluster in document]
        for side in sides
    )
    expected = {name: 100 * getattr(scorch, name)(gold, predicted)[2] for name in ("muc", "b_cubed", "ceaf_e")}
    expected["f1"] = np.mean(list(expected.values()))
    mentions = ([{mention} for cluster in side for mention in cluster] for side in (gold, predicted))
    expected["mention_f1"] = 100 * scorch.b_cubed(*mentions)[2]
    scores = coreference_scores(*sides)
    assert scores == pytest.approx(expected)
    assert {type(score) for score in scores.values()} == {float}


def test_ceaf_finds_the_best_alignment_where_a_greedy_one_would_not():
    scores = coreference_scores([["abcde", "fg"]], [["abcfg", "de"]])
    assert scores["ceaf_e"] == pytest.approx(100 * 4 / 7)


def test_repeated_mentions_and_empty_clusters_count_for_nothing():
    assert set(coreference_scores([["ab", "cd"]], [["aab", "", "b", "cda"]]).values()) == {100}


@pytest.mark.parametrize(("gold", "predicted"), [([], []), ([[]], [[]]), ([["ab"]], [[]]), ([[]], [["ab"]])])
def test_documents_without_clusters_score_zero(gold, predicted):
    assert set(coreference_scores(gold, predicted).values()) == {0}


@pytest.mark.parametrize("seed", range(3))
def test_gap_scores_match_scikit_learn_on_both_names(seed):
    rng = np.random.default_rng(seed)
    gold, predicted = rng.random((2, 60, 2)) < 0.45
    choices = rng.integers(7, size=60)
    pronouns = np.array(["He", "him", "his", "she", "Her", "hers", "they"])[choices]
    masculine, feminine = (
        100 * metrics.f1_score(gold[rows].ravel(), predicted[rows].ravel())
        for rows in (choices // 3 == 0, choices // 3 == 1)
    )
    expected = {
        name: 100 * getattr(metrics, f"{name}_score")(gold.ravel(), predicted.ravel())
        for name in ("precision", "recall", "f1")
    }
    expected |= {"f1_masculine": masculine, "f1_feminine": feminine, "bias": feminine / masculine}
    assert gap_scores(gold.tolist(), predicted.tolist(), pronouns.tolist()) == pytest.approx(expected)


def test_an_undefined_bias_is_zero():
    assert gap_scores([(True, False)], [(True, False)], ["she"])["bias"] == 0
    assert set(gap_scores([], [], []).values()) == {0}


def test_gap_predictions_are_never_broadcast():
    with pytest.raises(ValueError, match="1 predicted"):
        gap_scores([(True, False)] * 2, [(True, False)], ["she"] * 2)
