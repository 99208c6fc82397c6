"""Tables in memory as a model's inputs: the data frames of pandas and Polars, and Arrow's tables."""

from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any

from lmjax.common.errors import UserError
from lmjax.data.tables.columns import find_column
from lmjax.tokenizers.tokenizer import to_text_list


def input_rows(inputs: Iterable[Any], columns: Sequence[str]) -> list[Any]:
    """Gives a data frame's rows as the texts in `columns`, and any other inputs as they are.

    A row of one column is a string, and one of several a tuple. A missing value is an empty text.
    """
    names = _column_names(inputs)
    if names is None:
        return _texts(inputs) if hasattr(inputs, "isna") else to_text_list(inputs)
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
    spelled = [str(name) for name in names]
    places = [find_column("The data frame", spelled, column) for column in columns]
    if places == [None]:
        places = [find_column("The data frame", spelled, "text")]
    if None in places:
        raise UserError(
            f"The model reads the columns {list(columns)}, and the data frame has {spelled}."
            " Rename its columns, or give the texts themselves."
        )
    return [names[place] for place in places if place is not None]


def _texts(column: Any) -> list[Any]:
    if hasattr(column, "isna"):
        return ["" if is_missing else _text(value) for value, is_missing in zip(column, column.isna(), strict=True)]
    values = column.to_pylist() if hasattr(column, "to_pylist") else column
    return ["" if value is None else _text(value) for value in values]


def _text(value: Any) -> Any:
    """A number in a column of texts stands for its digits. A pair or a list stays one, for the task to judge."""
    return str(value) if isinstance(value, Number) else value
