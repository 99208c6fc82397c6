"""Takes the entity spans out of one row, as doccano, Prodigy, Label Studio, spaCy and lmjax write them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.data.formats.json_records import JsonRecord
from lmjax.data.formats.tagging.span_offsets import EntitySpan
from lmjax.data.formats.tagging.span_records import REMEDY
from lmjax.data.reading import EMPTY_TEXT, ReadingContext, SkipReason
from lmjax.data.tables.cells import parse_nested

LABEL_STUDIO_COLUMNS = ("annotations", "completions")

_START_KEYS = ("start", "start_offset", "startOffset", "start_char", "begin")
_END_KEYS = ("end", "end_offset", "endOffset", "end_char")
_LABEL_KEYS = ("label", "labels", "entity_group", "entity_type", "type", "tag", "entity")
_START_OF_SPANS_CELL = re.compile(r"\[\s*[\[({]|\{")
_REJECTIONS = ("reject", "ignore")

_REJECTED = SkipReason("rejected", "rows that were rejected, ignored or skipped in the annotation tool")
_NOT_ANNOTATED = SkipReason("not_annotated", "rows that nobody has annotated")
_REJECTED_SPANS = SkipReason("rejected_spans", "spans that were rejected in the annotation tool")
_OTHER_ANNOTATIONS = SkipReason(
    "other_annotations", "further annotations of a text, beside its ground truth or its last"
)


def holds_spans(value: Any) -> bool:
    """Returns whether a JSON value or a table's cell looks like a list that has spans in it."""
    match value:
        case str():
            return bool(_START_OF_SPANS_CELL.match(value.strip()))
        case {"entities": entities}:
            return isinstance(entities, list) and holds_spans(entities)
        case [[int() | float(), int() | float(), _, *_], *_]:
            return True
        case [dict(first), *_]:
            return any(key in first for key in _START_KEYS) and any(key in first for key in _LABEL_KEYS)
    return False


def is_label_studio_task(record: JsonRecord) -> bool:
    """Returns whether a row is from Label Studio's full export, which keeps its text in an object "data"."""
    return isinstance(record.values.get("data"), dict)


def label_studio_tool_names(tasks: Sequence[JsonRecord], column: str) -> list[str]:
    """Returns the names of the labelling tools in a Label Studio project."""
    names: set[str] = set()
    for task in tasks:
        for annotation in task.optional_children(column):
            results = annotation.optional_children("result")
            names.update(result.get("from_name", str) for result in results if "from_name" in result)
    return sorted(names)


def annotated_items(record: JsonRecord, column: str, label: str | None, reading: ReadingContext) -> list[Any] | None:
    """Returns a row's spans as they are written, or None if the row is skipped as rejected or not annotated.

    `label` is the user's setting, which in Label Studio's full export may name a labelling tool.
    """
    if column in LABEL_STUDIO_COLUMNS and is_label_studio_task(record):
        return _label_studio_items(record, column, label, reading)
    values = record.values
    if values.get("answer") in _REJECTIONS or values.get("was_cancelled") is True:
        reading.record_skip(_REJECTED, record.where)
        return None
    items = span_items(values.get(column), record.where)
    if items is not None:
        return items
    # Prodigy and Label Studio write no list for a text without entities, but they say who looked at it.
    if values.get("answer") == "accept" or values.get("annotator") or values.get("annotation_id"):
        return []
    if all(value == "" for value in values.values()):
        reading.record_skip(EMPTY_TEXT, record.where)
    else:
        reading.record_skip(_NOT_ANNOTATED, record.where)
    return None


def span_items(value: Any, where: str) -> list[Any] | None:
    """Returns the list of spans in a JSON value or a table's cell, or None if that is null or blank."""
    if isinstance(value, str):
        cell = value.strip()
        if cell in ("", "null", "None"):
            return None
        value = parse_nested(cell, where)
        if value is None:
            raise UserError(f'{where}: {cell!r:.60} is not a list of spans. Write it as [[0, 3, "PER"]].')
    if isinstance(value, dict) and "entities" in value:
        value = value["entities"]
    if value is not None and not isinstance(value, list):
        raise UserError(f"{where}: {value!r:.60} is not a list of spans. {REMEDY}")
    return value


def parse_spans(items: Sequence[Any], where: str, reading: ReadingContext) -> list[EntitySpan]:
    """Returns the spans that are written as [start, end, label] or as objects. Rejected ones are skipped."""
    spans: list[EntitySpan] = []
    for number, item in enumerate(items, 1):
        if isinstance(item, list | tuple):
            item = dict(zip(EntitySpan._fields, item, strict=False))
        if not isinstance(item, dict):
            raise UserError(f"{where}: {item!r:.60} is not a span. {REMEDY}")
        if item.get("answer") in _REJECTIONS:
            reading.record_skip(_REJECTED_SPANS, f"{where}, span {number}")
        else:
            spans += _object_to_spans(JsonRecord(item, where, REMEDY))
    return spans


def _label_studio_items(task: JsonRecord, column: str, label: str | None, reading: ReadingContext) -> list[Any] | None:
    """Returns the spans of a task's ground truth or else its last annotation, or None if it has neither."""
    annotations = task.optional_children(column)
    finished = [annotation for annotation in annotations if not _was_cancelled(annotation)]
    if not finished:
        if annotations or task.values.get("cancelled_annotations"):
            reading.record_skip(_REJECTED, task.where)
        else:
            reading.record_skip(_NOT_ANNOTATED, task.where)
        return None
    ground_truths = (annotation for annotation in finished if annotation.values.get("ground_truth"))
    chosen = next(ground_truths, finished[-1])
    for number in range(2, len(finished) + 1):
        reading.record_skip(_OTHER_ANNOTATIONS, f"{task.where}, annotation {number}")

    results = [result for result in chosen.children("result") if result.values.get("type", "labels") == "labels"]
    if label and label != column:
        results = [result for result in results if result.values.get("from_name", label) == label]
    return [result.get("value", dict) for result in results]


def _was_cancelled(annotation: JsonRecord) -> bool:
    return bool(annotation.values.get("was_cancelled") or annotation.values.get("skipped"))


def _object_to_spans(item: JsonRecord) -> Iterator[EntitySpan]:
    """Yields a span for each of an object's labels."""
    start = item.get(_first_present_key(item, _START_KEYS), int)
    end = item.get(_first_present_key(item, _END_KEYS), int)
    text = item.values.get("text")
    if not isinstance(text, str):
        text = None
    for label in _get_labels(item):
        yield EntitySpan(start, end, label, text)


def _first_present_key(item: JsonRecord, keys: Sequence[str]) -> str:
    """Returns the first of the keys that the object has. If it has none, the first is returned, for the error."""
    return next((key for key in keys if key in item), keys[0])


def _get_labels(item: JsonRecord) -> list[str]:
    """Returns a span's types. Label Studio gives a list, and doccano's first versions a number."""
    key = _first_present_key(item, _LABEL_KEYS)
    if isinstance(item.values.get(key), list):
        labels = [label.strip() for label in item.get_list(key, str)]
    else:
        labels = [str(item.get_int_or_text(key)).strip()]
    require(labels and all(labels), f"{item.where}: a span has no label. Give it one, or remove it.")
    return labels
