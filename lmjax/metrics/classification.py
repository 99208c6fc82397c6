"""Scores for labels and for numbers, from 0 to 100 (correlations from -100). A score that is undefined is 0."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray


def accuracy(gold: ArrayLike, predicted: ArrayLike) -> float:
    gold, predicted = _paired(gold, predicted)
    return percent(np.sum(gold == predicted), len(gold))


def matthews(gold: ArrayLike, predicted: ArrayLike) -> float:
    """Matthews' correlation, for any number of classes."""
    hits, in_gold, in_predicted = _class_counts(gold, predicted)
    total = in_gold.sum()
    spread = (total**2 - in_gold @ in_gold) * (total**2 - in_predicted @ in_predicted)
    return percent(hits.sum() * total - in_gold @ in_predicted, np.sqrt(spread))


def pearson(gold: ArrayLike, predicted: ArrayLike) -> float:
    x, y = (values.astype(np.float64) for values in _paired(gold, predicted))
    if not (_varies(x) and _varies(y)):
        return 0.0
    x, y = x - x.mean(), y - y.mean()
    return percent(x @ y, np.sqrt((x @ x) * (y @ y)))


def spearman(gold: ArrayLike, predicted: ArrayLike) -> float:
    """Pearson's correlation of the ranks; tied values share their mean rank."""
    x, y = _paired(gold, predicted)
    return pearson(_ranks(x), _ranks(y)) if _varies(x) and _varies(y) else 0.0


def per_class(
    gold: Sequence[Collection[Hashable]], predicted: Sequence[Collection[Hashable]], labels: Sequence[str]
) -> dict[str, dict[str, float]]:
    """Each label's precision, recall, F1 and support. A row is a set of labels, be it one or several."""
    hits, in_predicted, in_gold = _label_counts(gold, predicted)
    return {
        label: precision_recall_f1(hits[label], in_predicted[label], in_gold[label]) | {"support": in_gold[label]}
        for label in labels
    }


def multilabel(
    gold: Sequence[Collection[Hashable]], predicted: Sequence[Collection[Hashable]], labels: Sequence[str]
) -> dict[str, float]:
    """The share of rows whose whole set is right, the micro F1, and the mean F1 of `labels`."""
    exact = sum(set(wanted) == set(given) for wanted, given in zip(gold, predicted, strict=True))
    each = [scores["f1"] / 100 for scores in per_class(gold, predicted, labels).values()]
    return {
        "accuracy": percent(exact, len(gold)),
        "f1": precision_recall_f1(*(counts.total() for counts in _label_counts(gold, predicted)))["f1"],
        "macro_f1": percent(sum(each), len(each)),
    }


def precision_recall_f1(hits: float, predicted: float, gold: float) -> dict[str, float]:
    """From the counts of correct, predicted and gold items."""
    return {
        "precision": percent(hits, predicted),
        "recall": percent(hits, gold),
        "f1": percent(2 * hits, predicted + gold),
    }


def percent(part: float | np.number, whole: float | np.number) -> float:
    return 100 * (float(part) / float(whole)) if whole else 0.0


def _label_counts(
    gold: Sequence[Collection[Hashable]], predicted: Sequence[Collection[Hashable]]
) -> list[Counter[Hashable]]:
    """In how many rows each label is correct, predicted and gold."""
    hits = [set(wanted) & set(given) for wanted, given in zip(gold, predicted, strict=True)]
    return [Counter(label for row in rows for label in set(row)) for rows in (hits, predicted, gold)]


def _paired(gold: ArrayLike, predicted: ArrayLike) -> tuple[NDArray, NDArray]:
    gold, predicted = np.asarray(gold), np.asarray(predicted)
    if gold.ndim != 1 or gold.shape != predicted.shape:
        raise ValueError(f"expected two vectors of one length, got shapes {gold.shape} and {predicted.shape}")
    return gold, predicted


def _class_counts(gold: ArrayLike, predicted: ArrayLike) -> NDArray[np.float64]:
    """Each class's correct, gold and predicted counts, as floats because their products overflow int64."""
    classes, ids = np.unique(np.concatenate(_paired(gold, predicted)), return_inverse=True)
    gold_ids, predicted_ids = np.split(ids, 2)
    groups = (gold_ids[gold_ids == predicted_ids], gold_ids, predicted_ids)
    return np.array([np.bincount(group, minlength=len(classes)) for group in groups], np.float64)


def _ranks(values: NDArray) -> NDArray:
    _, ids, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[ids]


def _varies(values: NDArray) -> bool:
    return bool(len(values) and np.isfinite(values).all() and values.min() < values.max())
