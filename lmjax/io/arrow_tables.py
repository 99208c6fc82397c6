"""Turns data in memory into an Arrow table. Each library is recognised by its methods, so none is imported."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow
import pyarrow.compute
import pyarrow.parquet

from lmjax.common.errors import UserError, require
from lmjax.io.class_names import stored_class_names

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")

_Columns = list[tuple[Any, Any]]
"""Each column's name and values."""


class ConvertedTable(NamedTuple):
    """A table that Parquet can hold, in which whatever is missing is null."""

    table: pyarrow.Table
    is_bare_texts: bool
    """Whether it was made of texts alone, so that the name of its one column is not the user's."""


def to_arrow(data: Any, field: str) -> ConvertedTable:
    """Converts a data frame, a `Dataset`, an Arrow table, a list of dicts or of texts, or a dict of lists.

    `field` names the setting in errors.
    """
    columns = _library_columns(data, field)
    is_bare_texts = False
    if columns is None:
        rows = list(data)
        is_bare_texts = not any(isinstance(row, Mapping) for row in rows)
        columns = _text_column(rows, field) if is_bare_texts else _columns_of_rows(rows, field)
    columns = _with_class_names(data, columns)

    names = [str(name) for name, _ in columns]
    for name, count in Counter(names).items():
        require(count == 1, f"`{field}` has {count} columns named {name!r}. Rename all but one.")
    arrays = [_to_array(values) for _, values in columns]
    require(any(map(len, arrays)), f"`{field}` has no rows.")
    for name, array in zip(names, arrays, strict=True):
        require(
            len(array) == len(arrays[0]),
            f"`{field}` has lists of unequal length: {len(arrays[0]):,} for {names[0]!r} and {len(array):,} for"
            f" {name!r}. Give a value for each row.",
        )
    table = pyarrow.table(arrays, names=names)
    return ConvertedTable(table.combine_chunks(), is_bare_texts)


def _with_class_names(data: Any, columns: _Columns) -> _Columns:
    """Replaces the numbers in each `ClassLabel` column of a `Dataset`, or of its Arrow table, by their names."""
    if isinstance(data, pyarrow.Table | pyarrow.RecordBatch):
        schema = data.schema
    elif hasattr(getattr(data, "features", None), "arrow_schema"):
        schema = data.features.arrow_schema
    else:
        return columns
    named_columns = []
    for column, values in columns:
        if names := stored_class_names(schema, column):
            cells = values.to_pylist() if hasattr(values, "to_pylist") else values
            values = [_name_classes(cell, names) for cell in cells]
        named_columns.append((column, values))
    return named_columns


def _name_classes(cell: Any, names: Sequence[str]) -> Any:
    if isinstance(cell, list):
        return [_name_classes(item, names) for item in cell]
    if not isinstance(cell, int) or cell >= len(names):
        return cell
    if cell < 0:  # A test split has -1 for its hidden labels.
        return None
    return names[cell]


def _library_columns(data: Any, field: str) -> _Columns | None:
    """Returns the columns of a table. Data that is a sequence of rows gives None."""
    kind = type(data)  # A pandas frame's own attributes include its columns, which may have any name.
    if isinstance(data, Mapping):
        return _columns_of_dict(data, field)
    if isinstance(data, pyarrow.Table | pyarrow.RecordBatch):
        return list(zip(data.column_names, data.columns, strict=True))
    if hasattr(kind, "iterrows"):
        return _pandas_columns(data)
    if hasattr(kind, "get_columns"):
        return [(column.name, _polars_values(column)) for column in data.get_columns()]
    if hasattr(kind, "with_format") and hasattr(kind, "__len__"):
        # Slicing a `Dataset` follows its shuffling and filtering, which its underlying table does not.
        has_transform = data.format["type"] == "custom"
        return _library_columns(data[:] if has_transform else data.with_format("arrow")[:], field)
    require(not hasattr(kind, "collect"), f"`{field}` is a lazy frame. Give what its `collect()` returns.")
    return None


def _pandas_columns(frame: Any) -> _Columns:
    """An index counts as a column if it has a name."""
    index_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return [(name, frame.index.get_level_values(name)) for name in index_names] + list(frame.items())


def _polars_values(column: Any) -> Any:
    if str(column.dtype) != "Object":  # Of objects, Arrow would get only the addresses.
        with suppress(pyarrow.ArrowException):  # It lacks some of Polars' types.
            return column.to_arrow()
    return column.to_list()


def _columns_of_dict(data: Mapping[Any, Any], field: str) -> _Columns:
    for name, values in data.items():
        require(
            not hasattr(values, "column_names") and not hasattr(type(values), "columns"),
            f"`{field}` holds the splits {', '.join(map(str, data))}. Give one of them, such as splits[{name!r}]."
            " Fine-tuning takes another as `eval_data`.",
        )
        require(
            isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping | set),
            f"`{field}` has {values!r:.60} under {name!r}. Give a list of values for each column.",
        )
    return list(data.items())


def _columns_of_rows(rows: Sequence[Any], field: str) -> _Columns:
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise UserError(f"`{field}`, row {index}: {row!r:.60} is not a dict, as other rows are.")
    names = dict.fromkeys(name for row in rows for name in row)
    return [(name, [row.get(name) for row in rows]) for name in names]


def _text_column(rows: Sequence[Any], field: str) -> _Columns:
    texts = [row.as_py() if isinstance(row, pyarrow.Scalar) else row for row in rows]
    for index, text in enumerate(texts):
        if not (isinstance(text, str) or is_missing(text)):
            raise UserError(
                f"`{field}`, row {index}: {text!r:.60} is neither a text nor a dict. Give a data frame, a list of"
                " dicts such as {'text': …, 'label': …}, or the name of one file, folder or glob."
            )
    with suppress(OSError, TypeError):  # A text may be too long for a file's name, or be missing.
        require(
            not texts or not all(Path(text).is_file() for text in texts),
            f"`{field}` is a list of files, which would be read as texts. Give their folder, or a glob.",
        )
    return [("text", texts)]


def is_missing(value: Any) -> bool:
    """Returns whether a value is None, NaN, or one of pandas' marks of a missing value."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    is_unequal_to_itself = value != value
    return getattr(is_unequal_to_itself, "shape", ()) == () and bool(is_unequal_to_itself)


def _to_array(values: Any) -> Any:
    """Returns a column with the type that its values share, or as text if they share none that Parquet has."""
    is_arrow = isinstance(values, pyarrow.Array | pyarrow.ChunkedArray)
    if str(getattr(values, "dtype", "")).startswith("period"):  # Arrow would store a pandas Period as a count.
        return _text_array(values)
    if not is_arrow and not hasattr(values, "isna"):
        values = list(values)
    try:
        array = values if is_arrow else pyarrow.array(_without_sets(values), from_pandas=True)
        if pyarrow.types.is_dictionary(array.type):
            array = array.cast(array.type.value_type)
        if pyarrow.types.is_floating(array.type):
            array = pyarrow.compute.if_else(array.is_null(nan_is_null=True), None, array)
        pyarrow.parquet.write_table(pyarrow.table({"trial": array[:1]}), io.BytesIO())
    except (pyarrow.ArrowException, OverflowError, UnicodeError, TypeError):
        return _text_array(values.to_pylist() if is_arrow else values)
    return array


def _without_sets(values: Any) -> Any:
    """Sorts each cell that is a set, since its own order differs from one process to the next."""
    if getattr(values, "dtype", "object") != "object":
        return values
    return [sorted(value, key=str) if isinstance(value, set | frozenset) else value for value in values]


def _text_array(values: Iterable[Any]) -> Any:
    return pyarrow.array(map(_to_text, values), pyarrow.large_string())


def _to_text(value: Any) -> bytes | None:
    if is_missing(value):
        return None
    if isinstance(value, str):
        return value.encode(errors="backslashreplace")
    text = str(value)
    if isinstance(value, list | tuple | dict):
        with suppress(TypeError):  # JSON has no tuples as keys.
            text = json.dumps(value, ensure_ascii=False, default=str)
    # Without an object's address, the same data is the same table in every process.
    return _ADDRESS.sub(">", text).encode(errors="backslashreplace")
