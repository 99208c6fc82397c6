"""Detects the character between the cells of a CSV file."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import require
from lmjax.data.tables.columns import count_matching_columns
from lmjax.data.tables.header import HEAD_ROWS
from lmjax.data.tables.table_format import TableQuery
from lmjax.data.text_files import read_lines

NO_SEPARATOR = "\x1f"
"""The separator of a file of one column. No text holds it, so splitting on it leaves a line whole."""
SEPARATOR_DECLARATION = re.compile(r'"?sep=([^"\n])"?[\s,;]*', re.IGNORECASE)
"""The first line with which a file tells Excel its separator, such as `sep=;`."""

_USUAL_SEPARATORS = "\t,;|"
_MAX_SAMPLED_LINE_LENGTH = 1 << 20

_Rows = Sequence[Sequence[str]]


class _HeaderCandidate(NamedTuple):
    """A line that names some wanted columns when it is split at one separator."""

    separator: str
    position: int
    width: int
    num_matches: int
    fits_rows_below: bool

    def rank(self) -> tuple[int, bool, int, int, str]:
        """Returns a key by which the best candidate sorts first."""
        return -self.num_matches, not self.fits_rows_below, self.position, -self.width, self.separator


def find_separator(path: Path, query: TableQuery, default: str | None) -> tuple[str, int]:
    """Returns the character between a file's cells, and the number of cells in a row.

    The separator is the user's, or the format's `default`, or the one that the file declares. Failing those, it is the
    one under which a line names the wanted columns, or else the one that splits the lines most evenly.
    """
    csv.field_size_limit(2**31 - 1)
    head = islice(read_lines(path, query.options.encoding), HEAD_ROWS)
    lines = [line[:_MAX_SAMPLED_LINE_LENGTH] for line in head]
    separators = _possible_separators(lines, query.options.separator or default)
    rows_by_separator = {separator: _split(lines, separator, query.options.quoted) for separator in separators}
    one_column = (separators[-1], 1)

    candidates = _header_candidates(rows_by_separator, query)
    if candidates:
        best = min(candidates, key=_HeaderCandidate.rank)
        if best.width == 1:
            return one_column
        return best.separator, best.width
    if query.header and len(query.header) == 1:
        return one_column
    return _commonest_shape(rows_by_separator, query.header) or one_column


def _possible_separators(lines: Sequence[str], chosen: str | None) -> list[str]:
    """Returns the separators to try. The last is the one to use for a file of one column."""
    if chosen is not None:
        if chosen.lower() in ("tab", r"\t"):
            return ["\t"]
        require(
            len(chosen) == 1 and chosen not in '"\r\n',
            f"`separator={chosen!r}` cannot separate cells. Give one character, or 'tab'.",
        )
        return [chosen]
    if lines:
        declaration = SEPARATOR_DECLARATION.fullmatch(lines[0])
        if declaration:
            return [declaration[1]]
    return [*_USUAL_SEPARATORS, NO_SEPARATOR]


def _split(lines: Sequence[str], separator: str, is_quoted: bool | None) -> _Rows:
    if is_quoted is False:
        return [line.split(separator) for line in lines]
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=separator != " "))


def _header_candidates(rows_by_separator: dict[str, _Rows], query: TableQuery) -> list[_HeaderCandidate]:
    if query.has_numbered_columns:
        return []
    min_matches = 1
    if query.header:  # The file probably has no header, so only a line with all the names is taken for one.
        min_matches = len(query.columns)
    candidates = []
    for separator, rows in rows_by_separator.items():
        for position, cells in enumerate(rows):
            num_matches = count_matching_columns(cells, query.columns)
            if num_matches >= min_matches:
                fits = _fits_rows_below(rows, position)
                candidates.append(_HeaderCandidate(separator, position, len(cells), num_matches, fits))
    return candidates


def _fits_rows_below(rows: _Rows, position: int) -> bool:
    """Returns whether most rows lie below the one at `position` and have as many cells, which is untrue of a title."""
    width = len(rows[position])
    num_alike_below = sum(len(cells) == width for cells in rows[position + 1 :])
    num_filled = sum(1 for cells in rows if cells)
    return width > 1 and 2 * num_alike_below >= num_filled


def _commonest_shape(rows_by_separator: dict[str, _Rows], header: Sequence[str] | None) -> tuple[str, int] | None:
    """Returns the separator and the width that the most lines share, preferring the width of a given header."""
    line_counts: Counter[tuple[str, int]] = Counter()
    for separator, rows in rows_by_separator.items():
        line_counts.update((separator, len(cells)) for cells in rows if len(cells) > 1)
    fitting_header = [(separator, width) for separator, width in line_counts if header and width == len(header)]
    return max(fitting_header or line_counts, key=lambda shape: line_counts[shape], default=None)
