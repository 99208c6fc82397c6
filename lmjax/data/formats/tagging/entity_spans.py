"""Reads files of raw texts with entities as character spans, such as the exports of annotation tools."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

from lmjax.common.errors import UserError, require
from lmjax.data.formats.json_records import JsonRecord
from lmjax.data.formats.tagging.span_annotations import (
    LABEL_STUDIO_COLUMNS,
    annotated_items,
    holds_spans,
    is_label_studio_task,
    label_studio_tool_names,
    parse_spans,
    span_items,
)
from lmjax.data.formats.tagging.span_offsets import EntitySpan, SpannedText, with_exact_offsets
from lmjax.data.formats.tagging.span_records import (
    REMEDY,
    SPAN_COLUMNS,
    is_span_column_name,
    read_json_rows,
    read_records,
    record_text,
    table_span_columns,
    table_text_column,
    to_record,
)
from lmjax.data.formats.tagging.tagged_file import MissingTags, TaggedFile, first_named
from lmjax.data.reading import EMPTY_TEXT, ReadingContext, SkipReason
from lmjax.data.tables.reader import Row

_EMPTY_SPANS = SkipReason("empty_spans", "spans that cover nothing but white space")


def has_span_cells(file: TaggedFile) -> bool:
    """Returns whether a table's column of labels holds lists of spans. One that holds only empty lists counts too."""
    return any(_column_holds_spans(file, column) for column in table_span_columns(file))


def read_spans(file: TaggedFile, reading: ReadingContext) -> Iterator[SpannedText]:
    """Yields the annotated rows, with their spans in order. Spans that overlap are refused."""
    span_columns = [] if file.is_json else table_span_columns(file)
    records = list(read_records(file, span_columns))
    column = _choose_span_column(file, records)
    rows = []
    for index, record in enumerate(records):
        items = annotated_items(record, column, file.label, reading)
        if items is None:
            continue
        text = record_text(file, record)
        if not text.strip():
            reading.record_skip(EMPTY_TEXT, record.where)
            continue
        rows.append(SpannedText(text, parse_spans(items, record.where, reading), index, record.where))

    # The key "Comments" marks an export of doccano, which counts offsets as JavaScript does, in units of UTF-16.
    is_from_doccano = any("Comments" in record.values for record in records)
    for row in with_exact_offsets(rows, is_table=not file.is_json, from_browser=is_from_doccano):
        yield row._replace(spans=_disjoint_spans(row, reading))


def read_span_texts(file: TaggedFile) -> Iterator[tuple[str, str]]:
    """Streams each row's text and its place in the file, also for rows that are rejected or not annotated."""
    for record in read_records(file):
        yield record_text(file, record), record.where


def read_rows_with_all_columns(file: TaggedFile) -> Iterator[Row]:
    """Streams each row with all its columns. The rows are the same as those of `read_span_texts`."""
    if not file.is_json:
        yield from file.rows([table_text_column(file)], keep_empty=True, keep_all_columns=True)
        return
    for line, value in read_json_rows(file):
        if not isinstance(value, dict):
            value = to_record(value, f"{file.path}, line {line}").values
        yield Row(file.path, line, (), all_columns=list(value.items()))


def read_predicted_spans(file: TaggedFile, column: str) -> Iterator[SpannedText]:
    """Streams every row with its spans' offsets unchanged. The text is empty if the file has none."""
    for index, record in enumerate(read_records(file, [column], needs_text=False)):
        text = ""
        text_column = file.text_column(record.values, ("text",))
        if text_column:
            text = str(record.values[text_column] or "")
        items = span_items(record.values.get(column), record.where) or []
        yield SpannedText(text, parse_spans(items, record.where, ReadingContext()), index, record.where)


def _column_holds_spans(file: TaggedFile, column: str) -> bool:
    """Judges a table's column by its first cell that is neither blank nor an empty list."""
    has_empty_list = False
    for row in file.rows([column]):
        (cell,) = row.cells
        if cell == "[]":
            has_empty_list = True
        elif cell:
            return holds_spans(cell)
    return has_empty_list


def _choose_span_column(file: TaggedFile, records: Sequence[JsonRecord]) -> str:
    """Returns the key or column that holds the spans.

    In Label Studio's full export that is always the list of annotations, and `label` names a labelling tool in it.
    """
    for column in LABEL_STUDIO_COLUMNS:
        if any(is_label_studio_task(record) and column in record.values for record in records):
            tool_names = label_studio_tool_names(records, column)
            if file.label and file.label not in (column, *tool_names):
                raise _missing_label_error(file, tool_names)
            return column

    names = list(dict.fromkeys(chain.from_iterable(record.values for record in records)))
    if file.label:
        named_column = first_named(names, [file.label])
        if named_column is None:
            raise _missing_label_error(file, names)
        return named_column

    if not file.is_json:
        names = table_span_columns(file)
    with_spans = [name for name in names if _any_holds_spans(records, name)]
    choices = [name for name in with_spans if is_span_column_name(name)] or with_spans
    require(len(choices) < 2, f"{file.path} has spans under {' and '.join(choices)}. Choose one with `label`.")
    chosen = next(iter(choices), None) or first_named(names, SPAN_COLUMNS)
    if chosen is None:
        raise MissingTags(f"{file.path} has no entities. Name their column with `label`. {REMEDY}")
    return chosen


def _any_holds_spans(records: Sequence[JsonRecord], key: str) -> bool:
    return any(holds_spans(record.values.get(key)) for record in records)


def _missing_label_error(file: TaggedFile, choices: Sequence[str]) -> MissingTags:
    return MissingTags(f"{file.path} has no {file.label!r}. Set `label` to one of {', '.join(choices)}.")


def _disjoint_spans(row: SpannedText, reading: ReadingContext) -> list[EntitySpan]:
    """Returns the row's spans in order, without repeats or empty ones. Spans that overlap are refused."""
    spans = []
    for span in sorted({span._replace(text=None) for span in row.spans}):
        if span.start == span.end:
            reading.record_skip(_EMPTY_SPANS, f"{row.where}, offset {span.start}")
        else:
            spans.append(span)
    for first, second in pairwise(spans):
        if second.start < first.end:
            raise UserError(
                f"{row.where}: the spans {_describe(first, row.text)} and {_describe(second, row.text)} overlap, but a"
                " word can be in one entity only. Remove one of them, or train a model for each type."
            )
    return spans


def _describe(span: EntitySpan, text: str) -> str:
    return f"{text[span.start : span.end]!r:.60} ({span.label})"
