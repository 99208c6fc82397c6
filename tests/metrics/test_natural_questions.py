from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_fscore_support

from lmjax.metrics.natural_questions import nq_scores


class Answer(NamedTuple):
    long: tuple[int, int] | None = None
    shorts: tuple[tuple[int, int], ...] = ()
    yes_no: str | None = None
    long_score: float = 0.0
    short_score: float = 0.0


PARAGRAPH = Answer(long=(0, 10))
TWO_SPANS = Answer((0, 10), ((1, 3), (5, 6)))
YES = Answer((0, 10), yes_no="yes")


def five(*annotations):
    return [*annotations, *[Answer()] * (5 - len(annotations))]


@pytest.mark.parametrize(
    ("kind", "annotations", "guess", "has_answer", "correct"),
    [
        # The facts that the official evaluation's own tests state.
        ("long", five(PARAGRAPH), PARAGRAPH, False, False),
        ("long", five(PARAGRAPH, Answer((0, 9))), PARAGRAPH, True, True),
        ("short", five(TWO_SPANS), TWO_SPANS, False, False),
        ("short", five(TWO_SPANS, TWO_SPANS), TWO_SPANS, True, True),
        ("short", five(TWO_SPANS, TWO_SPANS), Answer(shorts=((1, 3),)), True, False),
        ("short", five(YES, TWO_SPANS), YES, True, True),
        ("short", five(YES, TWO_SPANS), Answer(yes_no="no"), True, False),
        # Order, letter case, spans pooled from two annotators, and a page of the training set.
        ("short", five(TWO_SPANS, YES), Answer(shorts=((5, 6), (1, 3))), True, True),
        ("short", five(YES, YES), Answer(yes_no="YES"), True, True),
        ("short", five(Answer(shorts=((1, 3),)), Answer(shorts=((5, 6),))), TWO_SPANS, True, False),
        ("long", [PARAGRAPH], PARAGRAPH, True, True),
        ("short", [PARAGRAPH], YES, False, False),
    ],
)
def test_a_page_is_judged_by_the_official_rules(kind, annotations, guess, has_answer, correct):
    """A second page, answered correctly, makes both the gold answer and the match visible in the recall."""
    scores = nq_scores([annotations, five(YES, YES)], [guess, YES])
    assert scores[f"{kind}_precision"] == 50 * (1 + correct)
    assert scores[f"{kind}_recall"] == 100 * (1 + correct) / (1 + has_answer)


def test_a_confident_wrong_answer_halves_the_precision_at_the_best_threshold():
    scores = nq_scores([five(YES, YES), five()], [YES._replace(long_score=1), YES._replace(long_score=10)])
    assert (scores["long_precision"], scores["long_recall"], scores["long_threshold"]) == (50, 100, 1)


def test_no_threshold_splits_tied_scores():
    assert nq_scores([five(YES, YES), five(), five()], [YES] * 3)["short_f1"] == 50


def brute_force(pages, kind, threshold):
    """Scores the class "has an answer", where a wrong answer is both a false alarm and a miss."""

    def answer(a):
        return a.long if kind == "long" else a.yes_no or sorted(a.shorts) or None

    decisions = []
    for annotations, guess in pages:
        votes = [answer(a) for a in annotations if answer(a)]
        accepted = votes if len(votes) >= min(2, len(annotations)) else []
        said = answer(guess) if getattr(guess, f"{kind}_score") >= threshold else None
        decisions += [(True, True)] if said in accepted else [(bool(accepted), False), (False, bool(said))]
    scores = precision_recall_fscore_support(*zip(*decisions, strict=True), average="binary", zero_division=0)
    return [100 * score for score in scores[:3]]


answers = st.builds(
    lambda long, short, *scores: Answer(long, *short, *scores),
    st.sampled_from([None, (0, 10), (10, 20)]),
    st.sampled_from([((), None), ((), "yes"), ((), "no"), (((1, 3),), None), (((5, 6), (1, 3)), None)]),
    st.integers(0, 3),
    st.integers(0, 3),
)
pages = st.lists(st.tuples(st.lists(answers, min_size=1, max_size=5), answers), min_size=1, max_size=12)


@given(pages, st.integers(0, 4), st.integers(0, 4))
def test_the_threshold_search_agrees_with_brute_force(pages, long_threshold, short_threshold):
    scores = nq_scores(*zip(*pages, strict=True), long_threshold=long_threshold, short_threshold=short_threshold)
    for kind, fixed in [("long", long_threshold), ("short", short_threshold)]:
        table = [brute_force(pages, kind, threshold) for threshold in range(5)]
        found = [scores[f"{kind}_{name}"] for name in ("precision", "recall", "f1")]
        assert found == pytest.approx(table[int(scores[f"{kind}_threshold"])])
        assert scores[f"{kind}_f1"] == pytest.approx(max(f1 for _, _, f1 in table))
        assert scores[f"{kind}_f1_fixed"] == pytest.approx(table[fixed][2])
    assert {type(score) for score in scores.values()} == {float}


def test_no_pages_score_zero_and_fixed_scores_come_only_on_request():
    names = ["f1", "precision", "recall", "threshold"]
    assert nq_scores([], []) == {f"{kind}_{name}": 0 for kind in ("long", "short") for name in names}
