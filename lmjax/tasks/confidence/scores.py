"""The scores of a classifier on labelled rows, each with its 95% interval."""

from collections.abc import Sequence
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from lmjax.metrics import classification as metrics
from lmjax.metrics import intervals
from lmjax.metrics.calibration import calibration_error
from lmjax.tasks.base.task import Answer


def single_label_scores(
    true: Sequence[str], answers: Sequence[Answer], labels: Sequence[str], positive: str | None, may_abstain: bool
) -> dict[str, Any]:
    """Returns the overall scores, each label's under "classes", and the overall ones' "intervals".

    An abstention counts as an error, except in "precision" and "calibration_error", which are of the given answers.
    """
    predicted = [answer["label"] for answer in answers]
    classes = metrics.per_class([[label] for label in true], [[label] for label in predicted], labels)
    occurring = {*true, *predicted}
    macro_f1 = fmean(scores["f1"] for label, scores in classes.items() if label in occurring)

    # An abstention, and a file's label that the data lacks, get indices after those of the labels.
    indices = {label: index for index, label in enumerate(dict.fromkeys([*labels, *predicted]))}
    true_ids = np.array([indices[label] for label in true])
    predicted_ids = np.array([indices[label] for label in predicted])
    label_f1s, matthews = intervals.resample_label_scores(true_ids, predicted_ids, len(labels))

    sheet = intervals.ScoreSheet()
    num_right = int((true_ids == predicted_ids).sum())
    sheet.add_share("accuracy", num_right, len(true))
    if positive in classes:
        sheet.add_resampled("f1", classes[positive]["f1"], np.nan_to_num(label_f1s[:, indices[positive]]))
    else:
        sheet.add_resampled("f1", macro_f1, np.nanmean(label_f1s, axis=1))
    sheet.add_resampled("macro_f1", macro_f1, np.nanmean(label_f1s, axis=1))
    sheet.add_resampled("matthews", metrics.matthews(true_ids, predicted_ids), matthews, lowest=-100.0)

    scores, is_right = scored_answers(true, answers)
    if len(scores):
        resampled = intervals.resample_calibration_error(scores, is_right)
        sheet.add_resampled("calibration_error", calibration_error(scores, is_right), resampled)
    if may_abstain or None in predicted:
        num_answered = len(predicted) - predicted.count(None)
        sheet.add_share("precision", num_right, num_answered)
        sheet.add_share("coverage", num_answered, len(true))
    if "top" in answers[0]:
        top_labels = ([entry["label"] for entry in answer["top"]] for answer in answers)
        num_found = sum(label in top for label, top in zip(true, top_labels, strict=True))
        sheet.add_share("top_k_accuracy", num_found, len(true))
    return sheet.scores | {"classes": classes, "intervals": sheet.intervals}


def multi_label_scores(
    true: Sequence[Sequence[str]], answers: Sequence[Answer], labels: Sequence[str]
) -> dict[str, Any]:
    """Returns the scores of a classifier that gives several labels, with the same tables as `single_label_scores`."""
    predicted = [answer["labels"] for answer in answers]
    scores = metrics.multilabel(true, predicted, labels)
    all_labels = list(dict.fromkeys(chain(labels, *true, *predicted)))
    is_true = _indicator_matrix(true, all_labels)
    is_predicted = _indicator_matrix(predicted, all_labels)
    micro_f1s, macro_f1s = intervals.resample_multilabel_f1(is_true, is_predicted, len(labels))

    sheet = intervals.ScoreSheet()
    sheet.add_share("accuracy", int((is_true == is_predicted).all(axis=1).sum()), len(true))
    sheet.add_resampled("f1", scores["f1"], micro_f1s)
    sheet.add_resampled("macro_f1", scores["macro_f1"], macro_f1s)
    return sheet.scores | {"classes": metrics.per_class(true, predicted, labels), "intervals": sheet.intervals}


def scored_answers(
    true: Sequence[str], answers: Sequence[Answer]
) -> tuple[Float[np.ndarray, " answer"], Bool[np.ndarray, " answer"]]:
    """Returns the score of each answer that has a label and a score, and whether that label is right."""
    scores = []
    is_right = []
    for label, answer in zip(true, answers, strict=True):
        if answer["label"] is not None and "score" in answer:
            scores.append(answer["score"])
            is_right.append(answer["label"] == label)
    return np.array(scores, float), np.array(is_right, bool)


def _indicator_matrix(label_sets: Sequence[Sequence[str]], labels: Sequence[str]) -> Bool[np.ndarray, "row label"]:
    indices = {label: index for index, label in enumerate(labels)}
    matrix = np.zeros((len(label_sets), len(labels)), bool)
    for row, label_set in enumerate(label_sets):
        matrix[row, [indices[label] for label in label_set]] = True
    return matrix
