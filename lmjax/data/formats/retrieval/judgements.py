"""Reads relevance judgements (qrels): TREC's lines of `query 0 document grade`, BEIR's TSV, or any table."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.formats.json_records import BOOLEAN_SPELLINGS
from lmjax.data.formats.retrieval.usual_columns import DOCUMENT_ID, GRADE, QUERY_ID, QUERY_TEXT, first_present
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.cells import parse_number
from lmjax.data.tables.columns import count_matching_columns
from lmjax.data.tables.header import HEAD_ROWS
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import Row, column_names, read_table
from lmjax.data.text_files import peek_text, read_lines

_REPEATED = SkipReason("repeated_judgements", "judgements that repeat an earlier one")
_USUAL_NAMES = (*QUERY_ID, *QUERY_TEXT, *DOCUMENT_ID, *GRADE)
_NOTE_NAMES = ("note", "notes", "comment", "comments", "remark", "remarks", "title", "answer")
_HEADER_BY_WIDTH = {
    2: ("query", "document"),
    3: ("query", "document", "grade"),
    4: ("query", "iteration", "document", "grade"),
}
"""The columns of a file that has no header. TREC's `iteration` means nothing, and is nearly always 0 or Q0."""
_ITERATION = re.compile(r"Q?[0-9.]+", re.IGNORECASE)
_MAX_GRADE = 1_000_000


class Judgement(NamedTuple):
    """How well a document answers a query. A grade above 0 says that it is relevant."""

    query: str
    """The query's id, or its text."""
    document_id: str
    grade: int
    where: str
    """The file and line, for messages."""


def read_judgements(
    path: Path,
    options: TableOptions,
    reading: ReadingContext,
    grade_column: str | None = None,
    needs_query_texts: bool = False,
) -> list[Judgement]:
    """Reads one judgement for each pair of a query and a document. In a table without grades, each pair is relevant.

    With `needs_query_texts` there is no file of queries, so the table must have a column of their texts.
    """
    by_pair: dict[tuple[str, str], Judgement] = {}
    for row in _read_rows(path, options, reading, grade_column, needs_query_texts):
        require(all(row.cells), f"{row.where}: the query, the document or the grade is empty. Complete or remove it.")
        query = " ".join(row.cells[0].split())
        judgement = Judgement(query, row.cells[1], _parse_grade(row), row.where)
        first = by_pair.setdefault((query, judgement.document_id), judgement)
        if first is judgement:
            continue
        require(
            first.grade == judgement.grade,
            f"{row.where} gives the document {first.document_id!r:.80} the grade {judgement.grade} for the query"
            f" {query!r:.80}, and {first.where} gives it {first.grade}. Remove one of them.",
        )
        reading.record_skip(_REPEATED, row.where)
    require(by_pair, f"{path} holds no judgements.")
    return list(by_pair.values())


def missing_queries_error(path: Path) -> UserError:
    """Returns the error for judgements that have neither their queries' texts nor a file of queries beside them."""
    return UserError(
        f"{path} does not hold the texts of its queries. Give `queries`, a file of their ids and texts; or put the"
        " texts in a column named 'query'."
    )


def _read_rows(
    path: Path, options: TableOptions, reading: ReadingContext, grade_column: str | None, needs_query_texts: bool
) -> Iterator[Row]:
    """Streams rows of a query, a document's id and, if the file has grades, a grade."""
    if _has_spaced_lines(path, options):
        if needs_query_texts:
            raise missing_queries_error(path)
        return _read_spaced_lines(path, options)

    names = column_names(path, options, likely=_USUAL_NAMES)
    query_column = first_present([*QUERY_ID, *QUERY_TEXT], names)
    document_column = first_present(DOCUMENT_ID, names)
    if not (query_column and document_column):
        header = _header_by_position(path, column_names(path, options))
        if needs_query_texts:
            raise missing_queries_error(path)
        columns = [name for name in header if name != "iteration"]
        return read_table(path, columns, options, header=header, reading=reading)

    if needs_query_texts:
        query_column = first_present(QUERY_TEXT, names)
        if not query_column:
            raise missing_queries_error(path)
    columns = [query_column, document_column]
    grade_column = grade_column or first_present(GRADE, names)
    if grade_column:
        columns.append(grade_column)
    else:
        _refuse_unknown_columns(path, names)
    return read_table(path, columns, options, reading=reading)


def _header_by_position(path: Path, first_row: Sequence[str]) -> tuple[str, ...]:
    """Returns names for the columns of a table without a header. A header with unknown names is refused."""
    is_data = len(first_row) in _HEADER_BY_WIDTH
    if len(first_row) == 2:
        is_data = not count_matching_columns(first_row, _USUAL_NAMES)
    if len(first_row) > 2:
        is_data = is_data and _is_grade(first_row[-1])
    if len(first_row) == 4:
        is_data = is_data and bool(_ITERATION.fullmatch(first_row[1]))
    require(
        is_data,
        f"{path} starts with {', '.join(map(repr, first_row)):.200}, which do not show judgements. Name the columns"
        " 'query_id', 'doc_id' and 'relevance'; or give TREC's four columns, as in 'q1 0 doc7 1'.",
    )
    return _HEADER_BY_WIDTH[len(first_row)]


def _refuse_unknown_columns(path: Path, names: Sequence[str]) -> None:
    """Refuses a table without known grades if another column may hold them, since a 0 would count as relevant."""
    unknown = [name for name in names if not count_matching_columns([*_USUAL_NAMES, *_NOTE_NAMES], [name])]
    require(
        not unknown,
        f"{path} has no column 'relevance', but has {', '.join(map(repr, unknown)):.200}. Name the column of grades"
        " with `label`; or, if every row's document is relevant, add a column 'relevance' that holds 1.",
    )


def _has_spaced_lines(path: Path, options: TableOptions) -> bool:
    """Returns whether most of a file's first lines are judgements with spaces between their fields, as TREC's are."""
    lines = [line for line in peek_text(path, options.encoding).split("\n", HEAD_ROWS)[:HEAD_ROWS] if _is_content(line)]
    num_spaced = sum(map(_is_spaced_judgement, lines))
    return num_spaced > 0 and 2 * num_spaced >= len(lines)


def _is_spaced_judgement(line: str) -> bool:
    fields = line.split()
    has_separators = line.count("\t") > 1 or any(field.endswith((",", ";", "|")) for field in fields)
    if has_separators or not fields or not _is_grade(fields[-1]):
        return False
    if len(fields) == 4:
        return bool(_ITERATION.fullmatch(fields[1]))
    return len(fields) == 3 and not re.search("[\t,;|]", line)


def _read_spaced_lines(path: Path, options: TableOptions) -> Iterator[Row]:
    """Streams the query, the document and the grade of each line. A header is passed over."""
    lines = ((number, line) for number, line in enumerate(read_lines(path, options.encoding), 1) if _is_content(line))
    head = list(islice(lines, 2))
    _, first_line = head[0]
    if count_matching_columns(first_line.split(), _USUAL_NAMES) > 1 and not _is_spaced_judgement(first_line):
        head = head[1:]
    _, first_judgement = head[0]
    width = len(first_judgement.split())
    for number, line in chain(head, lines):
        fields = line.split()
        require(
            len(fields) == width and width in (3, 4),
            f"{path}, line {number}: {line.strip()[:60]!r} is not a judgement such as 'q1 0 doc7 1'. Mend or remove"
            " it. If ids hold spaces, put tabs or commas between the columns.",
        )
        yield Row(path, number, (fields[0], fields[-2], fields[-1]))


def _is_content(line: str) -> bool:
    """Returns whether a line is neither blank nor a comment."""
    return bool(line.strip()) and not line.startswith("#")


def _is_grade(cell: str) -> bool:
    return cell.lower() in BOOLEAN_SPELLINGS or bool(parse_number(cell))


def _parse_grade(row: Row) -> int:
    if len(row.cells) == 2:
        return 1
    cell = row.cells[2]
    if cell.lower() in BOOLEAN_SPELLINGS:
        return int(BOOLEAN_SPELLINGS[cell.lower()])
    problem = f"{row.where}: {cell!r:.60} is not a grade. Give a whole number, such as 1 for relevant and 0 for not."
    require(parse_number(cell), problem)
    grade = row.number(2)
    require(grade.is_integer() and abs(grade) <= _MAX_GRADE, problem)
    return int(grade)
