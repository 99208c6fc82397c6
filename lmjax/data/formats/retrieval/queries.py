"""Reads a file of queries: a table such as BEIR's JSON Lines, MS MARCO's TSV without a header, or a query a line."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lmjax.common.errors import require
from lmjax.data.formats.json_records import is_json
from lmjax.data.formats.retrieval.usual_columns import QUERY_ID, QUERY_TEXT, first_present
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import Row, column_names, read_table
from lmjax.data.tables.registry import table_format
from lmjax.data.text_files import peek_text, read_lines

_ID_COLUMNS = ("_id", *QUERY_ID, "id")
_TEXT_COLUMNS = ("text", *QUERY_TEXT, "title")


def read_queries(path: Path, options: TableOptions, reading: ReadingContext) -> dict[str, str]:
    """Returns each query's text by its id. In a file without ids, the queries are numbered from 1."""
    rows: dict[str, Row] = {}
    for row in _read_rows(path, options, reading):
        query_id, text = row.cells
        if not query_id and not text:
            continue
        require(query_id, f"{row.where}: the query has no id. Give it one, or remove it.")
        first = rows.setdefault(" ".join(query_id.split()), row)
        require(first is row, f"{row.where} repeats the id {query_id!r:.80} of line {first.line}. Give each its own.")
    require(rows, f"{path} holds no queries.")
    return {query_id: row.cells[1] for query_id, row in rows.items()}


def _read_rows(path: Path, options: TableOptions, reading: ReadingContext) -> Iterator[Row]:
    """Streams rows of an id and a text."""
    if not _is_table(path, options):
        return _read_numbered_lines(path, options)

    if _starts_with_tabs(path, options):  # Otherwise the queries' own commas might be taken for the separator.
        options = replace(options, separator="tab")
    names = column_names(path, options, likely=[*_ID_COLUMNS, *_TEXT_COLUMNS])
    id_column = first_present(_ID_COLUMNS, names)
    text_column = first_present(_TEXT_COLUMNS, names)
    if id_column and text_column:
        return read_table(path, [id_column, text_column], options, reading=reading)

    # In a file without a header, a query may happen to be a word such as "title". Its id has a digit.
    starts_with_id = len(names) == 2 and any(map(str.isdigit, names[0]))
    if text_column and not starts_with_id:
        rows = read_table(path, [text_column], options, reading=reading, keep_empty=True)
        return (replace(row, cells=(str(number), *row.cells)) for number, row in enumerate(rows, 1))

    require(
        len(names) == 2 and not is_json(path, options.encoding),
        f"{path} starts with {', '.join(map(repr, names)):.200}, which do not show queries."
        " Name the columns 'id' and 'text'.",
    )
    return read_table(path, ["id", "text"], options, header=["id", "text"], reading=reading)


def _is_table(path: Path, options: TableOptions) -> bool:
    """Returns whether the file is a table by its suffix, by a tab in its first line, or by a header there."""
    if table_format(path, options) or is_json(path, options.encoding) or _starts_with_tabs(path, options):
        return True
    names = [name.strip('" ') for name in _first_line(path, options).replace(";", ",").split(",")]
    return bool(first_present(_ID_COLUMNS, names) and first_present(_TEXT_COLUMNS, names))


def _starts_with_tabs(path: Path, options: TableOptions) -> bool:
    return "\t" in _first_line(path, options)


def _first_line(path: Path, options: TableOptions) -> str:
    first_line, _, _ = peek_text(path, options.encoding).lstrip().partition("\n")
    return first_line.strip()


def _read_numbered_lines(path: Path, options: TableOptions) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path, options.encoding), 1):
        if line.strip():
            yield Row(path, number, (str(number), line.strip()))
