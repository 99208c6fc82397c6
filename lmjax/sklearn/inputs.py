"""Checks an estimator's `X` and `y`, and gives each class the name under which it is trained."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from lmjax.common.errors import UserError, require
from lmjax.data.tables.cells import parse_list
from lmjax.io.arrow_tables import is_missing

_MAX_DISTINCT_SHARE = 0.8
_FEW_CLASSES = 20


def text_matrix(data: Any) -> np.ndarray:
    """Returns the texts of a list, a Series, an array or a data frame, as strings `[row, column]`."""
    require(not isinstance(data, str | bytes), "X is a single text. Give a list of texts.")
    if isinstance(data, Iterator):
        data = list(data)
    texts = np.asarray(data, dtype=object)
    require(texts.ndim in (1, 2), f"X takes a list of texts or a data frame, not {data!r:.60}.")
    if texts.ndim == 1:
        texts = texts[:, None]
    for (row, _), text in np.ndenumerate(texts):
        if isinstance(text, str):
            continue
        require(not is_missing(text), f"X, row {row}: the text is missing. Drop the row, or fill it in.")
        raise UserError(f"X, row {row}: {text!r:.60} is not a text. Give only the columns of texts.")
    return texts


def column_names(data: Any) -> list[str]:
    """Returns the names of a data frame's columns. Other data has none."""
    return [name for name in getattr(data, "columns", ()) if isinstance(name, str)]


def encode_labels(y: Any, num_texts: int) -> tuple[np.ndarray, list[int]]:
    """Returns the sorted classes, of the labels' own type, and the index of each label's class."""
    labels = _label_vector(y)
    require(len(labels) == num_texts, f"X has {num_texts:,} texts and y has {len(labels):,} labels. Give one for each.")
    first_rows: dict[Any, int] = {}
    for row, label in enumerate(labels):
        is_blank = isinstance(label, str) and not label.strip()
        require(not (is_blank or is_missing(label)), f"y, row {row}: the label is missing. Drop the row, or label it.")
        require(not isinstance(label, list | set | dict | np.ndarray), f"y, row {row}: give one label for each text.")
        first_rows.setdefault(label, row)
    require(first_rows, "X and y have no rows.")
    require(len(first_rows) > 1, f"y has only one class, {labels[0]}. A classifier needs two or more.")
    is_continuous = labels.dtype.kind == "f" and len(first_rows) > max(_MAX_DISTINCT_SHARE * num_texts, _FEW_CLASSES)
    require(not is_continuous, "y holds continuous numbers, not classes. Fine-tune with `task=regress` for those.")

    classes = labels[[first_rows[label] for label in _sorted(first_rows)]]
    index_by_class = {label: index for index, label in enumerate(classes)}
    return classes, [index_by_class[label] for label in labels]


def class_names(classes: Sequence[Any]) -> list[str]:
    """Returns a distinct name for each class. It is the label's own spelling, wherever a table's cell can hold that."""
    names: dict[str, None] = {}
    for label in classes:
        name = str(label).strip()
        if parse_list(name) is not None:  # It would be read as several labels.
            name = f"({name[1:-1]})"
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _label_vector(y: Any) -> np.ndarray:
    require(y is not None, "TextClassifier requires y to be passed, but the target y is None.")
    require(isinstance(y, Iterable) and not isinstance(y, str), f"y takes a list of labels, not {y!r:.60}.")
    if not hasattr(y, "__array__"):
        y = list(y)
        # Without `dtype`, NumPy would turn the numbers and the NaN among strings into strings.
        is_uniform = all(isinstance(label, str) for label in y) or all(map(_is_number, y))
        y = np.array(y, dtype=None if is_uniform else object)
    labels = np.asarray(y)
    require(labels.shape[1:] in ((), (1,)), "y has several columns. Give one label for each text.")
    if labels.ndim == 2:
        return column_or_1d(labels, warn=True)
    return labels


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)


def _sorted(labels: Iterable[Any]) -> list[Any]:
    try:
        return sorted(labels)
    except TypeError:  # The labels have no order of their own, as when they are of several types.
        return sorted(labels, key=repr)
