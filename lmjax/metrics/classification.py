"""Scores for labels and for numbers, from 0 to 100 (correlations from -100). A score that is undefined is 0."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def accuracy(gold: ArrayLike, predicted: ArrayLike) -> float:
    gold, predicted = _paired(gold, predicted)
    return _percent(np.sum(gold == predicted), len(gold))


def f1(gold: ArrayLike, predicted: ArrayLike, positive: int = 1) -> float:
    """The F1 of one class against all others."""
    gold, predicted = (labels == positive for labels in _paired(gold, predicted))
    return _percent(2 * np.sum(gold & predicted), gold.sum() + predicted.sum())


def macro_f1(gold: ArrayLike, predicted: ArrayLike) -> float:
    """The mean F1 of the classes that occur among the gold or the predicted labels."""
    hits, in_gold, in_predicted = _class_counts(gold, predicted)
    return _percent(np.sum(2 * hits / (in_gold + in_predicted)), len(hits))


def matthews(gold: ArrayLike, predicted: ArrayLike) -> float:
    """Matthews' correlation, for any number of classes."""
    hits, in_gold, in_predicted = _class_counts(gold, predicted)
    total = in_gold.sum()
    spread = (total**2 - in_gold @ in_gold) * (total**2 - in_predicted @ in_predicted)
    return _percent(hits.sum() * total - in_gold @ in_predicted, np.sqrt(spread))


def pearson(gold: ArrayLike, predicted: ArrayLike) -> float:
    x, y = (values.astype(np.float64) for values in _paired(gold, predicted))
    if not (_varies(x) and _varies(y)):
        return 0.0
    x, y = x - x.mean(), y - y.mean()
    return _percent(x @ y, np.sqrt((x @ x) * (y @ y)))


def spearman(gold: ArrayLike, predicted: ArrayLike) -> float:
    """Pearson's correlation of the ranks; tied values share their mean rank."""
    x, y = _paired(gold, predicted)
    return pearson(_ranks(x), _ranks(y)) if _varies(x) and _varies(y) else 0.0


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


def _percent(part: float | np.number, whole: float | np.number) -> float:
    return 100 * (float(part) / float(whole)) if whole else 0.0
