import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torchmetrics.functional.text import squad

from lmjax.metrics.squad import answer_f1, answer_scores, best_threshold

WORDS = ["cat", "Cat,", "dog", "U.S.", "us", "theatre", "l'an", "É", "é", "3,000", "«the»"]
FILLERS = ["the", "An", "a", "...", "\t", "\u00a0"]
texts = st.lists(st.sampled_from(WORDS + FILLERS), max_size=4).map(" ".join)
answers = st.tuples(texts, st.sampled_from(WORDS)).map(" ".join)
questions = st.lists(st.tuples(st.lists(answers, max_size=3), texts, st.integers(-2, 2)), min_size=1, max_size=10)


def by_torchmetrics(pairs):
    """An unanswerable question has the empty answer, as in SQuAD 2.0. The reference computes in float32."""
    if not pairs:
        return {"exact_match": 0, "f1": 0}
    predictions = [{"id": str(n), "prediction_text": answer} for n, (_, answer) in enumerate(pairs)]
    targets = [{"id": str(n), "answers": {"text": gold or [""]}} for n, (gold, _) in enumerate(pairs)]
    return {name: float(score) for name, score in squad(predictions, targets).items()}


@given(questions)
def test_answer_scores_match_torchmetrics(rows):
    golds, predicted, _ = zip(*rows, strict=True)
    pairs = list(zip(golds, predicted, strict=True))
    expected = by_torchmetrics(pairs)
    if unanswerable := [pair for pair in pairs if not pair[0]]:
        answerable = by_torchmetrics([pair for pair in pairs if pair[0]])
        expected |= {f"{name}_answerable": score for name, score in answerable.items()}
        expected["exact_match_unanswerable"] = by_torchmetrics(unanswerable)["exact_match"]
    scores = answer_scores(golds, predicted)
    assert scores == pytest.approx(expected, abs=1e-4)
    assert {type(score) for score in scores.values()} == {float}


@pytest.mark.parametrize(
    ("golds", "predicted", "exact_match", "f1"),
    [
        (["The U.S. Army"], "us  army!", 100, 100),
        (["army"], "the U.S. Army", 0, 200 / 3),
        (["navy", "cat dog"], "dog cat", 0, 100),
        (["cat cat dog"], "cat cat cat", 0, 200 / 3),
        (["theatre"], "atre", 0, 0),
        ([], "", 100, 100),
        ([], "cat", 0, 0),
        ([".", "cat"], "", 0, 0),
    ],
)
def test_answers_are_compared_as_bags_of_normalized_words(golds, predicted, exact_match, f1):
    assert answer_f1(golds, predicted) == pytest.approx(f1)
    assert answer_scores([golds], [predicted])["exact_match"] == exact_match


@given(questions)
def test_no_threshold_beats_the_best_one_even_with_tied_scores(rows):
    def f1_at(threshold):
        return by_torchmetrics([(gold, "" if score > threshold else span) for gold, span, score in rows])["f1"]

    assert f1_at(best_threshold(*zip(*rows, strict=True))) == pytest.approx(max(map(f1_at, range(-3, 3))), abs=1e-4)


def test_the_threshold_lies_midway_between_two_scores():
    assert best_threshold([["cat"], [], ["dog"], []], ["cat", "x", "dog", "x"], [-5, 4, 1, 9]) == 2.5


def test_tied_questions_are_answered_or_left_together():
    assert best_threshold([["cat"], [], []], ["cat", "x", "x"], [1, 1, 1]) < 1


def test_the_threshold_does_not_abstain_where_that_gains_nothing():
    assert best_threshold([["cat"], ["dog"]], ["cat", "x"], [0, 7]) > 7


@pytest.mark.parametrize(
    ("low", "high"),
    [(-math.inf, math.inf), (0, math.inf), (-math.inf, 0), (-math.inf, -1e30), (math.nextafter(1, 0), 1)],
)
def test_a_finite_threshold_separates_extreme_scores(low, high):
    threshold = best_threshold([["cat"], []], ["cat", "x"], [low, high])
    assert type(threshold) is float and math.isfinite(threshold)
    assert low <= threshold < high


def test_no_questions_score_zero():
    assert answer_scores([], []) == {"exact_match": 0, "f1": 0}
