"""CSV, TSV and other text files with a separator between their cells."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from lmjax.data.files import open_binary
from lmjax.data.tables.cells import cell_text
from lmjax.data.tables.csv_quoting import has_quoted_cells, parse_quoted_rows
from lmjax.data.tables.csv_separator import NO_SEPARATOR, SEPARATOR_DECLARATION, find_separator
from lmjax.data.tables.grid import select_columns
from lmjax.data.tables.header import read_header_names
from lmjax.data.tables.table_format import RawRow, TableFormat, TableQuery
from lmjax.data.text_files import read_lines, write_utf8

_CODE_FENCE = re.compile(r"```\w*\s*")  # It stands around a table that was copied from Markdown.
# The start of a text that a spreadsheet would run as a formula, also after apostrophes. A number is no formula.
_FORMULA = re.compile(r"(?![+-][\d.,]+([eE][+-]?\d+)?\Z)'*(\s*[=+@-]|[\t\r])")


class CsvFormat(TableFormat):
    """Delimited text. The separator, and whether cells are quoted, are detected unless the user sets them."""

    name = "csv"
    suffixes: tuple[str, ...] = (".csv",)
    default_separator: str | None = None
    """The separator for reading, if the user sets none. None stands for detecting it."""

    def read_rows(self, path: Path, query: TableQuery) -> Iterator[RawRow]:
        return select_columns(path, self._read_grid(path, query), query)

    def read_column_names(self, path: Path, query: TableQuery) -> Sequence[str]:
        return read_header_names(path, self._read_grid(path, query), query)

    def write(self, file: IO[bytes], names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        write_utf8(file, csv_lines(chain([names], rows), self.default_separator or ","))

    def is_point_decimal(self, path: Path, query: TableQuery, has_integers: bool) -> bool:
        # A file with commas between its cells uses decimal points. But a column with both 950 and 1.200 stays unclear,
        # since a program that writes three decimals would have written 950.000.
        separator, _ = find_separator(path, query, self.default_separator)
        return separator == "," and not has_integers

    def _read_grid(self, path: Path, query: TableQuery) -> Iterator[RawRow]:
        """Streams all the rows and cells of the file, with its title and header."""
        separator, width = find_separator(path, query, self.default_separator)
        # `uses_v1_rules` resumes a run of lmjax's first release, so the checks that came later are left out.
        has_bom = _starts_with_bom(path) and not query.reading.uses_v1_rules
        is_quoted = query.options.quoted
        if is_quoted is None:
            # Tab-separated files, such as GLUE's, often have quotes as ordinary characters.
            is_always_quoted = separator not in ("\t", NO_SEPARATOR)
            open_lines = partial(_read_table_lines, path, query)
            is_quoted = is_always_quoted or has_quoted_cells(path, open_lines, separator, width, has_bom)

        def read_all_rows() -> Iterator[RawRow]:
            lines = _read_table_lines(path, query)
            if not is_quoted:
                return _split_lines(lines, separator)
            if query.options.quoted is None and not query.reading.uses_v1_rules:
                return parse_quoted_rows(path, lines, separator, expected_width=width)
            return parse_quoted_rows(path, lines, separator)

        may_be_from_lmjax = has_bom and query.options.quoted is not False
        if may_be_from_lmjax:
            return _unescape_formulas(read_all_rows)
        return read_all_rows()


class TsvFormat(CsvFormat):
    """Text with tabs between its cells."""

    name = "tsv"
    suffixes = (".tsv", ".tab")
    default_separator = "\t"
    trusts_suffix = False  # A file that is named .tsv may have any separator.


def csv_lines(rows: Iterable[Sequence[Any]], separator: str = ",") -> Iterator[str]:
    """Streams CSV that spreadsheets open as UTF-8. A text that they would run as a formula gets an apostrophe."""
    yield "\ufeff"
    for row in rows:
        line = io.StringIO()
        csv.writer(line, delimiter=separator).writerow(map(_escape_formula, row))
        yield line.getvalue()


def _read_table_lines(path: Path, query: TableQuery) -> Iterator[str]:
    """Streams the file's lines. Excel's `sep=;` line and Markdown's code fences become blank lines."""
    may_have_fences = not query.reading.uses_v1_rules
    for index, line in enumerate(read_lines(path, query.options.encoding)):
        is_fence = may_have_fences and bool(_CODE_FENCE.fullmatch(line))
        if index == 0:
            may_have_fences = is_fence
        if is_fence or (index == 0 and SEPARATOR_DECLARATION.fullmatch(line)):
            yield "\n"
        else:
            yield line


def _split_lines(lines: Iterable[str], separator: str) -> Iterator[RawRow]:
    """Streams the rows of a file in which quotes are ordinary characters."""
    for number, line in enumerate(lines, 1):
        if line.strip(" \n"):
            yield RawRow(number, line.rstrip("\n").split(separator))
        else:
            yield RawRow(number, [])


def _starts_with_bom(path: Path) -> bool:
    """Returns whether the file starts with UTF-8's byte-order mark, as those of spreadsheets and of lmjax do."""
    with open_binary(path) as file:
        return file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8


def _escape_formula(value: Any) -> str:
    text = cell_text(value)
    if _FORMULA.match(text):
        return f"'{text}"
    return text


def _is_escaped_formula(cell: str) -> bool:
    return cell.startswith("'") and bool(_FORMULA.match(cell[1:]))


def _unescape_formulas(read_all_rows: Callable[[], Iterator[RawRow]]) -> Iterator[RawRow]:
    """Streams the rows without the apostrophes that `csv_lines` puts before formulas.

    `csv_lines` escapes every formula. So a file that has an unescaped one is from elsewhere, and keeps its apostrophes.
    """

    @cache
    def escapes_every_formula() -> bool:
        cells = chain.from_iterable(row.cells for row in read_all_rows())
        return all(_is_escaped_formula(cell) for cell in cells if _FORMULA.match(cell))

    for row in read_all_rows():
        if any(map(_is_escaped_formula, row.cells)) and escapes_every_formula():
            yield RawRow(row.line, [cell[1:] if _is_escaped_formula(cell) else cell for cell in row.cells])
        else:
            yield row
