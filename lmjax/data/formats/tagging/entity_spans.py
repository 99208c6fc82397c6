"""Raw texts with entities as character spans, as doccano, Prodigy, Label Studio, spaCy and lmjax write them."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.formats.json_records import JsonRecord
from lmjax.data.formats.tagging.span_offsets import EntitySpan, SpannedText, with_exact_offsets
from lmjax.data.formats.tagging.tagged_file import MissingTags, TaggedFile, first_named
from lmjax.data.json_files import read_json_values
from lmjax.data.reading import EMPTY_TEXT, ReadingContext, SkipReason
from lmjax.data.tables.reader import Row

SPAN_COLUMNS = ("label", "labels", "spans", "entities", "ents", "annotations", "annotation", "ner")
_TEXT_COLUMNS = ("text", "data", "content", "sentence")
_LABEL_STUDIO_COLUMNS = ("annotations", "completions")
_REVIEW_COLUMNS = ("answer", "annotator", "annotation_id")
_START_KEYS = ("start", "start_offset", "startOffset", "start_char", "begin")
_END_KEYS = ("end", "end_offset", "endOffset", "end_char")
_LABEL_KEYS = ("label", "labels", "entity_group", "entity_type", "type", "tag", "entity")
_SPANS_CELL = re.compile(r"\[\s*[\[({]|\{")
_PREDICTED = re.compile(r".*entities.*|prediction(_\d+)?", re.IGNORECASE)
_REMEDY = 'Give rows such as {"text": "Ann left.", "entities": [[0, 3, "PER"]]}.'

_REJECTED = SkipReason("rejected", "rows that were rejected, ignored or skipped in the annotation tool")
_NOT_ANNOTATED = SkipReason("not_annotated", "rows that nobody has annotated")
_OTHER_ANNOTATIONS = SkipReason(
    "other_annotations", "further annotations of a text, beside its ground truth or its last"
)
_REJECTED_SPANS = SkipReason("rejected_spans", "spans that were rejected in the annotation tool")
_EMPTY_SPANS = SkipReason("empty_spans", "spans that cover nothing but white space")


class _Record(NamedTuple):
    """A row's fields. Label Studio's `data` object and spaCy's `[text, annotation]` pair are flattened into them."""

    values: dict[str, Any]
    where: str


def has_spans_cells(file: TaggedFile) -> bool:
    """Whether a table's column of labels holds lists of spans. One that holds only empty lists counts too."""
    for column in _span_columns(file):
        cells = (row.cells[0] for row in file.rows([column]))
        filled = filter(None, cells)
        first = next(filled, "")
        if first == "[]":
            first = next((cell for cell in filled if cell != "[]"), first)
        if first == "[]" or _SPANS_CELL.match(first):
            return True
    return False


def read_spans(file: TaggedFile, reading: ReadingContext) -> Iterator[SpannedText]:
    """Streams the annotated rows, with their spans in order. Spans that overlap are refused."""
    records = list(_records(file, [] if file.is_json else _span_columns(file)))
    column = _choose_column(file, records)
    rows = []
    for number, record in enumerate(records):
        items = _annotation(record, column, file.label, reading)
        if items is None:
            continue
        text = _text(file, record)
        if not text.strip():
            reading.record_skip(EMPTY_TEXT, record.where)
            continue
        rows.append(SpannedText(text, _spans(items, record.where, reading), number, record.where))

    # These are the marks of doccano's exports, whose offsets are JavaScript's.
    from_browser = any("Comments" in record.values for record in records)
    for row in with_exact_offsets(rows, is_table=not file.is_json, from_browser=from_browser):
        yield row._replace(spans=_disjoint_spans(row, reading))


def read_rows_with_all_columns(file: TaggedFile) -> Iterator[Row]:
    """Streams each row with all its columns. The rows are the same as those of `read_span_texts`."""
    if not file.is_json:
        yield from file.rows([_text_column(file)], keep_empty=True, keep_all_columns=True)
        return
    for line, value in _json_rows(file):
        fields = value if isinstance(value, dict) else _as_record(value, f"{file.path}, line {line}").values
        yield Row(file.path, line, (), all_columns=list(fields.items()))


def read_span_texts(file: TaggedFile) -> Iterator[tuple[str, str]]:
    """Streams each row's text and its place in the file, also for rows that are rejected or not annotated."""
    for record in _records(file, []):
        yield _text(file, record), record.where


def predicted_column(names: Iterable[str]) -> str | None:
    """The column of entities that `predict` wrote, which comes after the user's own."""
    return next((name for name in reversed(list(names)) if _PREDICTED.fullmatch(name)), None)


def read_predicted_spans(file: TaggedFile, column: str) -> Iterator[SpannedText]:
    """Streams every row with its spans' offsets unchanged. The text is empty if the file has none."""
    for number, record in enumerate(_records(file, [column], needs_text=False)):
        text_column = file.text_column(record.values, ("text",))
        text = str(record.values[text_column] or "") if text_column else ""
        items = _as_items(record.values.get(column), record.where) or []
        yield SpannedText(text, _spans(items, record.where, ReadingContext()), number, record.where)


def _text_column(file: TaggedFile) -> str:
    return file.text_column(file.names, _TEXT_COLUMNS) or file.text


def _span_columns(file: TaggedFile) -> list[str]:
    """The columns of a table that may hold spans."""
    if file.label and (file.label.isdecimal() or first_named(file.names, [file.label])):
        return [file.label]
    named = [name for name in file.names if name.strip().lower() in SPAN_COLUMNS or "entities" in name.lower()]
    return list(dict.fromkeys(named))


def _records(file: TaggedFile, span_columns: Sequence[str], needs_text: bool = True) -> Iterator[_Record]:
    if file.is_json:
        yield from _json_records(file)
        return
    columns = [*span_columns, *(name for name in file.names if name in _REVIEW_COLUMNS)]
    if needs_text or _text_column(file) in file.names:
        columns.append(_text_column(file))
    for row in file.rows(columns, keep_empty=True, keep_all_columns=True):
        # Offsets count the white space at a text's start, which `row.cells` lack.
        exact = {name.strip(): value for name, value in row.all_columns if isinstance(value, str)}
        yield _Record({name: exact.get(name, cell) for name, cell in zip(columns, row.cells, strict=True)}, row.where)


def _json_records(file: TaggedFile) -> Iterator[_Record]:
    last_line = None
    for number, (line, value) in enumerate(_json_rows(file), 1):
        place = f"row {number}" if line == last_line else f"line {line}"  # An array may stand on one line.
        last_line = line
        yield _as_record(value, f"{file.path}, {place}")


def _json_rows(file: TaggedFile) -> Iterator[tuple[int, Any]]:
    """Each row with its line. The annotation tools for spaCy save all of them in one object."""
    for line, value in read_json_values(file.path, file.options.encoding):
        match value:
            case {"classes": list(), "annotations": list(pairs)}:
                yield from ((line, pair) for pair in pairs if pair is not None)
            case _:
                yield line, value


def _as_record(value: Any, where: str) -> _Record:
    match value:
        case [str(text), dict(annotation)]:
            return _Record({"text": text, **annotation}, where)
        case [str(text), list(entities)]:
            return _Record({"text": text, "entities": entities}, where)
        case {"data": dict(data)}:
            return _Record(data | value, where)
        case dict():
            return _Record(value, where)
    raise UserError(f"{where}: this is not a JSON object. {_REMEDY}")


def _only_text_key(record: _Record) -> str | None:
    """The key of the one text in Label Studio's `data`, which each project names as it likes."""
    data = record.values.get("data")
    keys = [key for key, value in data.items() if isinstance(value, str)] if isinstance(data, dict) else []
    return keys[0] if len(keys) == 1 else None


def _text(file: TaggedFile, record: _Record) -> str:
    texts = {key: value for key, value in record.values.items() if not isinstance(value, dict | list)}
    key = file.text_column(texts, _TEXT_COLUMNS) or (None if file.needs_text else _only_text_key(record))
    if key not in texts:
        require(not texts, f"{record.where}: the row has no {file.text!r}. Name its text with `text`. {_REMEDY}")
        require(not record.values, f"{record.where}: the row has no text. {_REMEDY}")
        return ""
    return "" if texts[key] is None else str(texts[key])


def _choose_column(file: TaggedFile, records: Sequence[_Record]) -> str:
    """Chooses the field that holds the spans.

    In Label Studio's full export that is always the list of annotations, and `label` names a labelling tool in it.
    """
    for column in _LABEL_STUDIO_COLUMNS:
        if any(isinstance(record.values.get("data"), dict) and column in record.values for record in records):
            names = _result_names(records, column)
            if file.label and file.label not in (column, *names):
                raise MissingTags(f"{file.path} has no {file.label!r}. Set `label` to one of {', '.join(names)}.")
            return column
    names = list(dict.fromkeys(name for record in records for name in record.values))
    if file.label:
        named = first_named(names, [file.label])
        if named is None:
            raise MissingTags(f"{file.path} has no {file.label!r}. Set `label` to one of {', '.join(names)}.")
        return named

    if not file.is_json:
        names = _span_columns(file)
    filled = [name for name in names if any(_holds_spans(record.values.get(name)) for record in records)]
    usual = [name for name in filled if name.lower() in SPAN_COLUMNS or "entities" in name.lower()]
    choices = usual or filled
    require(len(choices) < 2, f"{file.path} has spans under {' and '.join(choices)}. Choose one with `label`.")
    chosen = next(iter(choices), None) or first_named(names, SPAN_COLUMNS)
    if chosen is None:
        raise MissingTags(f"{file.path} has no entities. Name their column with `label`. {_REMEDY}")
    return chosen


def _result_names(records: Sequence[_Record], column: str) -> list[str]:
    """The names of the tools in a Label Studio project."""
    tasks = (JsonRecord(record.values, record.where, _REMEDY) for record in records)
    annotations = (annotation for task in tasks if column in task for annotation in task.children(column))
    results = (
        result for annotation in annotations if "result" in annotation for result in annotation.children("result")
    )
    return sorted({result.get("from_name", str) for result in results if "from_name" in result})


def _holds_spans(value: Any) -> bool:
    match value:
        case str():
            return bool(_SPANS_CELL.match(value.strip()))
        case {"entities": entities}:
            return isinstance(entities, list) and _holds_spans(entities)
        case [[int() | float(), int() | float(), _, *_], *_]:
            return True
        case [dict(first), *_]:
            return any(key in first for key in _START_KEYS) and any(key in first for key in _LABEL_KEYS)
    return False


def _annotation(record: _Record, column: str, label: str | None, reading: ReadingContext) -> list[Any] | None:
    """A row's spans as they are written, or None if the row is left out."""
    values = record.values
    if isinstance(values.get("data"), dict) and column in _LABEL_STUDIO_COLUMNS:
        return _label_studio_results(JsonRecord(values, record.where, _REMEDY), column, label, reading)
    if values.get("answer") in ("reject", "ignore") or values.get("was_cancelled") is True:
        reading.record_skip(_REJECTED, record.where)
        return None
    items = _as_items(values.get(column), record.where)
    # Prodigy and Label Studio write no list for a text without entities, but they say who looked at it.
    was_seen = values.get("answer") == "accept" or values.get("annotator") or values.get("annotation_id")
    if items is None and not was_seen:
        is_empty = all(value == "" for value in values.values())
        reading.record_skip(EMPTY_TEXT if is_empty else _NOT_ANNOTATED, record.where)
        return None
    return items or []


def _label_studio_results(
    task: JsonRecord, column: str, label: str | None, reading: ReadingContext
) -> list[Any] | None:
    """Gives the spans of a task's ground truth or else its last annotation, or None if it has neither."""
    annotations = task.children(column) if column in task else []
    finished = [x for x in annotations if not (x.values.get("was_cancelled") or x.values.get("skipped"))]
    if not finished:
        was_skipped = annotations or task.values.get("cancelled_annotations")
        reading.record_skip(_REJECTED if was_skipped else _NOT_ANNOTATED, task.where)
        return None
    ground_truths = (annotation for annotation in finished if annotation.values.get("ground_truth"))
    chosen = next(ground_truths, finished[-1])
    for number in range(2, len(finished) + 1):
        reading.record_skip(_OTHER_ANNOTATIONS, f"{task.where}, annotation {number}")

    results = [result for result in chosen.children("result") if result.values.get("type", "labels") == "labels"]
    if results and label and label != column:
        results = [result for result in results if result.values.get("from_name", label) == label]
    return [result.get("value", dict) for result in results]


def _as_items(value: Any, where: str) -> list[Any] | None:
    """A list of spans, which a table's cell holds as JSON or as Python prints it. None stands for no list at all."""
    if isinstance(value, str):
        value = _parse_cell(value.strip(), where) if value.strip() else None
    if isinstance(value, dict) and "entities" in value:
        value = value["entities"]
    require(value is None or isinstance(value, list), f"{where}: {value!r:.60} is not a list of spans. {_REMEDY}")
    return value


def _parse_cell(cell: str, where: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):  # of a backslash that escapes nothing
                return parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise UserError(f'{where}: {cell!r:.60} is not a list of spans. Write it as [[0, 3, "PER"]].')


def _spans(items: Sequence[Any], where: str, reading: ReadingContext) -> list[EntitySpan]:
    spans = []
    for number, item in enumerate(items, 1):
        if isinstance(item, list | tuple):
            item = dict(zip(EntitySpan._fields, item, strict=False))
        require(isinstance(item, dict), f"{where}: {item!r:.60} is not a span. {_REMEDY}")
        if item.get("answer") in ("reject", "ignore"):
            reading.record_skip(_REJECTED_SPANS, f"{where}, span {number}")
            continue
        fields = JsonRecord(item, where, _REMEDY)
        start = fields.get(_key_in(fields, _START_KEYS), int)
        end = fields.get(_key_in(fields, _END_KEYS), int)
        own_text = item["text"] if isinstance(item.get("text"), str) else None
        spans += [EntitySpan(start, end, label, own_text) for label in _labels(fields)]
    return spans


def _key_in(fields: JsonRecord, keys: Sequence[str]) -> str:
    return next((key for key in keys if key in fields), keys[0])


def _labels(span: JsonRecord) -> list[str]:
    """A span's types. Label Studio gives a list, and doccano's first versions a number."""
    key = _key_in(span, _LABEL_KEYS)
    given = span.get_list(key, str) if isinstance(span.values.get(key), list) else [span.get_int_or_text(key)]
    labels = [str(label).strip() for label in given]
    require(labels and all(labels), f"{span.where}: a span has no label. Give it one, or remove it.")
    return labels


def _disjoint_spans(row: SpannedText, reading: ReadingContext) -> list[EntitySpan]:
    """Gives the row's spans in order, without repeats or empty ones. Spans that overlap are refused."""
    spans = []
    for span in sorted({span._replace(text=None) for span in row.spans}):
        if span.start == span.end:
            reading.record_skip(_EMPTY_SPANS, f"{row.where}, offset {span.start}")
        else:
            spans.append(span)
    for pair in pairwise(spans):
        if pair[1].start < pair[0].end:
            first, second = (f"{row.text[span.start : span.end]!r:.60} ({span.label})" for span in pair)
            raise UserError(
                f"{row.where}: the spans {first} and {second} overlap, but a word can be in one entity only. "
                "Remove one of them, or train a model for each type."
            )
    return spans
