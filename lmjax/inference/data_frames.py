"""Tables in memory as a model's inputs: the data frames of pandas and Polars, and Arrow's tables."""

from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any

from lmjax.common.errors import UserError
from lmjax.data.tables.columns import find_column
from lmjax.tokenizers.tokenizer import to_text_list


def input_rows(inputs: Iterable[Any], columns: Sequence[str]) -> list[Any]:
    """Returns a data frame's rows as the texts in `columns`, and any other inputs as they are.

    A row of one column is a string, and one of several a tuple. A missing value is an empty text.
    """
    names = _column_names(inputs)
    if names is None:
        if hasattr(inputs, "isna"):  # It is a pandas Series.
            return _texts(inputs)
        return to_text_list(inputs)
    frame: Any = inputs
    cells = [_texts(frame[name]) for name in _find_columns(names, columns)]
    if len(cells) == 1:
        return cells[0]
    return list(zip(*cells, strict=True))


def _column_names(inputs: Any) -> list[Any] | None:
    for attribute in ("column_names", "columns"):  # Arrow's `columns` are the arrays themselves.
        if hasattr(inputs, attribute):
            return list(getattr(inputs, attribute))
    return None


def _find_columns(names: Sequence[Any], columns: Sequence[str]) -> list[Any]:
    """Finds the frame's names for the wanted columns. A frame of one column needs no particular name."""
    if len(names) == len(columns) == 1:
        return list(names)
    name_strings = [str(name) for name in names]
    indices = [find_column("The data frame", name_strings, column) for column in columns]
    if indices == [None]:
        indices = [find_column("The data frame", name_strings, "text")]
    if None in indices:
        raise UserError(
            f"The model reads the columns {list(columns)}, and the data frame has {name_strings}."
            " Rename its columns, or give the texts themselves."
        )
    return [names[index] for index in indices if index is not None]


def _texts(column: Any) -> list[Any]:
    """Returns a column's values as texts. Each library is recognised by its methods, so none is imported."""
    if hasattr(column, "isna"):  # pandas has several values that mean "missing".
        column = [None if is_missing else value for value, is_missing in zip(column, column.isna(), strict=True)]
    elif hasattr(column, "to_pylist"):  # Arrow wraps each value in a scalar of its own.
        column = column.to_pylist()
    return [_text(value) for value in column]


def _text(value: Any) -> Any:
    """Turns a number into its digits, and None into an empty text. Any other value is left for the task to check."""
    if value is None:
        return ""
    if isinstance(value, Number):
        return str(value)
    return value
