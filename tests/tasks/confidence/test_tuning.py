"""Calibration and thresholds, on logits that are made up so that the true probabilities are known."""

import json

import numpy as np
import pytest
import scipy

from lmjax.tasks.base.options import AnswerOptions
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.catalog import task_from_json, task_to_json
from lmjax.tasks.classify import Classify
from lmjax.tasks.confidence.label_thresholds import best_cut, fit_sigmoid, fit_thresholds
from lmjax.tasks.confidence.temperature import logits_of_choice, top_scores
from lmjax.tasks.multilabel import MultiLabel

TASK = Classify("classify", labels=tuple("abcdefgh"))


def draw(rng, rows):
    """Gives logits that are calibrated as they are, and labels that are drawn by them."""
    logits = 5 * rng.normal(size=(rows, 8))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def tune(logits, gold, task=TASK):
    examples = [Example(("text",), task.labels[index]) for index in gold]
    return task.calibrate(examples, [{"logits": row} for row in logits])


@pytest.mark.parametrize("temperature", [0.05, 1, 4])
def test_the_true_temperature_is_found_whatever_was_tuned_before(temperature):
    logits, gold = draw(np.random.default_rng(0), 3000)
    task = tune(logits * temperature, gold)
    assert task.temperature == pytest.approx(temperature, rel=0.1)
    assert tune(logits * temperature, gold, tune(logits * 9, gold)) == task
    assert task_from_json(json.loads(json.dumps(task_to_json(task)))) == task


@pytest.mark.parametrize("gap", [0.5, 5, 100])
def test_four_right_answers_do_not_make_a_model_sure(gap):
    logits = gap * np.eye(8)[:4]
    answer = tune(logits, range(4)).apply_thresholds({"logits": logits[1]})
    assert answer == {"label": "b", "score": pytest.approx(5 / 6, abs=0.15)}


def test_wrong_answers_lower_the_score_but_never_change_the_label():
    logits = 9 * np.eye(8)[:4]
    answer = tune(logits, [7] * 4).apply_thresholds({"logits": logits[1]})
    assert answer["label"] == "b"
    assert answer["score"] < 0.4


def test_the_precision_holds_on_new_rows_and_nearly_as_many_are_answered_as_could_be():
    rng = np.random.default_rng(0)
    logits, _ = draw(rng, 5000)
    chances = top_scores(logits, 1)
    best_first = np.sort(chances)[::-1]
    best_coverage = np.mean(best_first.cumsum() / np.arange(1, 5001) >= 0.95)
    precisions = []
    coverages = []
    for _ in range(30):
        task = tune(*draw(rng, 770)).with_answer_options(AnswerOptions(precision=95))
        is_answered = top_scores(logits, task.temperature) >= task.min_score
        precisions.append(chances[is_answered].mean())
        coverages.append(is_answered.mean())
    assert np.quantile(precisions, 0.1) >= 0.93
    assert np.mean(coverages) >= 0.9 * best_coverage


def test_a_lucky_handful_of_top_answers_supports_no_precision(caplog):
    logits = np.linspace(9, 1, 500)[:, None] * np.eye(8)[0]
    gold = [0] * 15 + [1, 0, 0, 0, 0] * 97
    task = tune(logits, gold).with_answer_options(AnswerOptions(precision=95))
    assert task.apply_thresholds({"logits": logits[0]})["label"] is None
    assert "500 held-out answers cannot support `precision=95`. Ask for 78 or less" in caplog.text


def test_a_model_without_held_out_answers_says_so_and_abstains(caplog):
    task = TASK.with_answer_options(AnswerOptions(precision=60))
    assert task.apply_thresholds({"logits": 99 * np.eye(8)[0]}) == {"label": None, "score": 1}
    assert "this one has none" in caplog.text


def test_a_head_that_is_trained_again_starts_uncalibrated():
    trained = tune(*draw(np.random.default_rng(0), 50))
    assert Classify("classify").with_head_of(trained) == TASK
    assert TASK.with_calibration_of(trained) == trained


@pytest.mark.parametrize(("probability", "score"), [(0.7, 0.7), (1.0, 1.0), (0.01, 1 / 8)])
def test_a_decoders_choice_keeps_its_label_and_its_probability(probability, score):
    answer = TASK.apply_thresholds({"logits": logits_of_choice(2, probability, 8)})
    assert answer == {"label": "c", "score": pytest.approx(score, abs=1e-5)}


def test_sigmoids_are_calibrated_as_by_logistic_regression():
    regression = pytest.importorskip("sklearn.linear_model").LogisticRegression(C=1e6)
    rng = np.random.default_rng(0)
    logits = 6 * rng.normal(size=(1000, 4))
    is_true = rng.random(logits.shape) < scipy.special.expit(logits / 3 - 1)
    regression.fit(logits.reshape(-1, 1), is_true.ravel())
    expected = (1 / regression.coef_.item(), regression.intercept_.item())
    assert fit_sigmoid(logits, is_true) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("seed", range(8))
def test_no_cut_has_a_better_f1_even_with_tied_logits(seed):
    f1_score = pytest.importorskip("sklearn.metrics").f1_score
    rng = np.random.default_rng(seed)
    logits = rng.integers(-2, 3, 20).astype(float)
    is_true = rng.random(20) < scipy.special.expit(logits + seed - 3)
    best = max(f1_score(is_true, logits > cut, zero_division=0) for cut in range(-3, 3))
    assert f1_score(is_true, logits > best_cut(logits, is_true, 0.0), zero_division=0) == pytest.approx(best)


def test_a_label_with_few_positive_rows_stays_near_the_shared_threshold():
    logits = np.tile(np.linspace(-4, 4, 1001)[:, None], 4)
    is_true = logits > [-1, 1, 3.99, 9]
    common, other, rare, absent = scipy.special.logit(fit_thresholds(logits, is_true))
    assert [common, other] == pytest.approx([-1, 1], abs=0.15)
    assert absent < rare < absent + 0.6


def test_each_of_several_labels_is_given_by_its_own_threshold():
    logits = np.tile(np.linspace(-4, 4, 401)[:, None], 2)
    examples = [Example(("text",), json.dumps(["a"] * int(x > -2) + ["b"] * int(x > 2))) for x in logits[:, 0]]
    untuned = MultiLabel("classify", labels=("a", "b"))
    task = untuned.calibrate(examples, [{"logits": row} for row in logits])
    raw_answer = {"logits": np.array([-1.0, 1.0])}
    assert untuned.apply_thresholds(raw_answer)["labels"] == ["b"]
    assert task.apply_thresholds(raw_answer)["labels"] == ["a"]
    assert (untuned.steps_not_exported, task.steps_not_exported) == ([], ["thresholds"])
    assert task_from_json(json.loads(json.dumps(task_to_json(task)))) == task
