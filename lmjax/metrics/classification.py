"""Scores for labels and for numbers, from 0 to 100 (correlations from -100). A score that is undefined is 0."""

import warnings
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # It imports `scipy.stats`, which is slow, only on first use.
from numpy.typing import ArrayLike, NDArray

LabelSets = Sequence[Collection[Hashable]]
"""The labels of each row, be they one or several."""


class _LabelCounts(NamedTuple):
    """In how many rows each label is correctly predicted, is predicted, and is in the gold data."""

    correct: Counter[Hashable]
    predicted: Counter[Hashable]
    gold: Counter[Hashable]


def accuracy(gold: ArrayLike, predicted: ArrayLike) -> float:
    """Returns the share of predictions that equal their gold label."""
    gold, predicted = _to_vectors(gold, predicted)
    return percent(np.sum(gold == predicted), len(gold))


def matthews(gold: ArrayLike, predicted: ArrayLike) -> float:
    """Returns Matthews' correlation coefficient, for any number of classes."""
    classes, class_ids = np.unique(np.concatenate(_to_vectors(gold, predicted)), return_inverse=True)
    gold_ids, predicted_ids = np.split(class_ids, 2)
    # The counts are floats, because their products overflow int64.
    gold_counts = np.bincount(gold_ids, minlength=len(classes)).astype(np.float64)
    predicted_counts = np.bincount(predicted_ids, minlength=len(classes)).astype(np.float64)
    total = gold_counts.sum()

    covariance = np.sum(gold_ids == predicted_ids) * total - gold_counts @ predicted_counts
    gold_variance = total**2 - gold_counts @ gold_counts
    predicted_variance = total**2 - predicted_counts @ predicted_counts
    return percent(covariance, np.sqrt(gold_variance * predicted_variance))


def pearson(gold: ArrayLike, predicted: ArrayLike) -> float:
    """Returns Pearson's correlation coefficient."""
    gold, predicted = _to_vectors(gold, predicted)
    if not (_varies(gold) and _varies(predicted)):
        return 0.0
    # An untrained model's outputs are nearly constant, which is no cause for a warning.
    with warnings.catch_warnings(action="ignore", category=scipy.stats.NearConstantInputWarning):
        result = scipy.stats.pearsonr(gold.astype(np.float64), predicted.astype(np.float64))
    return 100 * float(result.statistic)


def spearman(gold: ArrayLike, predicted: ArrayLike) -> float:
    """Returns Spearman's rank correlation coefficient. Tied values share their mean rank."""
    gold, predicted = _to_vectors(gold, predicted)
    if not (_varies(gold) and _varies(predicted)):
        return 0.0
    return 100 * float(scipy.stats.spearmanr(gold, predicted).statistic)


def per_class(gold: LabelSets, predicted: LabelSets, labels: Sequence[str]) -> dict[str, dict[str, float]]:
    """Returns each label's precision, recall, F1 and support."""
    counts = _count_labels(gold, predicted)
    scores = {}
    for label in labels:
        scores[label] = precision_recall_f1(counts.correct[label], counts.predicted[label], counts.gold[label])
        scores[label]["support"] = counts.gold[label]
    return scores


def multilabel(gold: LabelSets, predicted: LabelSets, labels: Sequence[str]) -> dict[str, float]:
    """Returns the share of rows whose whole set of labels is right, the micro F1, and the mean F1 of `labels`."""
    num_exact = sum(set(true) == set(chosen) for true, chosen in zip(gold, predicted, strict=True))
    counts = _count_labels(gold, predicted)
    micro = precision_recall_f1(counts.correct.total(), counts.predicted.total(), counts.gold.total())
    label_f1s = [scores["f1"] / 100 for scores in per_class(gold, predicted, labels).values()]
    return {
        "accuracy": percent(num_exact, len(gold)),
        "f1": micro["f1"],
        "macro_f1": percent(sum(label_f1s), len(label_f1s)),
    }


def precision_recall_f1(num_correct: float, num_predicted: float, num_gold: float) -> dict[str, float]:
    """Returns the precision, the recall and the F1, from the counts of correct, predicted and gold items."""
    return {
        "precision": percent(num_correct, num_predicted),
        "recall": percent(num_correct, num_gold),
        "f1": percent(2 * num_correct, num_predicted + num_gold),
    }


def percent(part: float | np.number, whole: float | np.number) -> float:
    """Returns `part` as a percentage of `whole`, or 0 if `whole` is 0."""
    if not whole:
        return 0.0
    return 100 * (float(part) / float(whole))


def _count_labels(gold: LabelSets, predicted: LabelSets) -> _LabelCounts:
    correct = [set(true) & set(chosen) for true, chosen in zip(gold, predicted, strict=True)]
    return _LabelCounts(_count_rows(correct), _count_rows(predicted), _count_rows(gold))


def _count_rows(rows: Iterable[Collection[Hashable]]) -> Counter[Hashable]:
    counts: Counter[Hashable] = Counter()
    for labels in rows:
        counts.update(set(labels))
    return counts


def _to_vectors(gold: ArrayLike, predicted: ArrayLike) -> tuple[NDArray, NDArray]:
    gold = np.asarray(gold)
    predicted = np.asarray(predicted)
    if gold.ndim != 1 or gold.shape != predicted.shape:
        raise ValueError(f"expected two vectors of one length, got shapes {gold.shape} and {predicted.shape}")
    return gold, predicted


def _varies(values: NDArray) -> bool:
    """Returns whether the values are finite and not all equal, so that a correlation with them is defined."""
    return bool(len(values) and np.isfinite(values).all() and values.min() < values.max())
