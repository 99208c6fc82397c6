"""Reads the rows of a file of raw texts with entity spans, from JSON or a table, as records of one shape."""

from collections.abc import Iterator, Sequence
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.data.formats.json_records import JsonRecord
from lmjax.data.formats.tagging.tagged_file import TaggedFile, first_named
from lmjax.data.json_files import read_json_values

SPAN_COLUMNS = ("label", "labels", "spans", "entities", "ents", "annotations", "annotation", "ner")
REMEDY = 'Give rows such as {"text": "Ann left.", "entities": [[0, 3, "PER"]]}.'

_TEXT_COLUMNS = ("text", "data", "content", "sentence")
# In these columns, Prodigy and Label Studio record whether and by whom a row was reviewed.
_REVIEW_COLUMNS = ("answer", "annotator", "annotation_id")


def is_span_column_name(name: str) -> bool:
    """Returns whether a column of this name usually holds spans."""
    return name.lower() in SPAN_COLUMNS or "entities" in name.lower()


def table_text_column(file: TaggedFile) -> str:
    """Returns the name of a table's column of texts. The table may lack it."""
    return file.text_column(file.names, _TEXT_COLUMNS) or file.text


def table_span_columns(file: TaggedFile) -> list[str]:
    """Returns the columns of a table that may hold spans."""
    if file.label and (file.label.isdecimal() or first_named(file.names, [file.label])):
        return [file.label]
    return [name for name in dict.fromkeys(file.names) if is_span_column_name(name)]


def read_records(file: TaggedFile, span_columns: Sequence[str] = (), needs_text: bool = True) -> Iterator[JsonRecord]:
    """Streams each row as a record. Of a table, only the text, the `span_columns` and `_REVIEW_COLUMNS` are read."""
    if file.is_json:
        return _read_json_records(file)
    return _read_table_records(file, span_columns, needs_text)


def read_json_rows(file: TaggedFile) -> Iterator[tuple[int, Any]]:
    """Streams `(line, row)` for each row of a JSON file. The annotation tools for spaCy save all rows in one object."""
    for line, value in read_json_values(file.path, file.options.encoding):
        match value:
            case {"classes": list(), "annotations": list(pairs)}:
                yield from ((line, pair) for pair in pairs if pair is not None)
            case _:
                yield line, value


def to_record(value: Any, where: str) -> JsonRecord:
    """Returns a JSON row as a record. spaCy's [text, annotation] pair and Label Studio's "data" are flattened."""
    match value:
        case [str(text), dict(annotation)]:
            return JsonRecord({"text": text, **annotation}, where, REMEDY)
        case [str(text), list(entities)]:
            return JsonRecord({"text": text, "entities": entities}, where, REMEDY)
        case {"data": dict(data)}:
            return JsonRecord(data | value, where, REMEDY)
        case dict():
            return JsonRecord(value, where, REMEDY)
    raise UserError(f"{where}: this is not a JSON object. {REMEDY}")


def record_text(file: TaggedFile, record: JsonRecord) -> str:
    """Returns a record's text, which is empty if it is null or the record has no keys at all."""
    scalars = {key: value for key, value in record.values.items() if not isinstance(value, dict | list)}
    key = file.text_column(scalars, _TEXT_COLUMNS)
    if not key and not file.needs_text:
        key = _label_studio_text_key(record)
    if key not in scalars:
        require(not scalars, f"{record.where}: the row has no {file.text!r}. Name its text with `text`. {REMEDY}")
        require(not record.values, f"{record.where}: the row has no text. {REMEDY}")
        return ""
    if scalars[key] is None:
        return ""
    return str(scalars[key])


def _read_json_records(file: TaggedFile) -> Iterator[JsonRecord]:
    previous_line = None
    for number, (line, value) in enumerate(read_json_rows(file), 1):
        place = f"line {line}"
        if line == previous_line:  # A whole array may stand on one line.
            place = f"row {number}"
        previous_line = line
        yield to_record(value, f"{file.path}, {place}")


def _read_table_records(file: TaggedFile, span_columns: Sequence[str], needs_text: bool) -> Iterator[JsonRecord]:
    columns = [*span_columns, *(name for name in file.names if name in _REVIEW_COLUMNS)]
    text_column = table_text_column(file)
    if needs_text or text_column in file.names:
        columns.append(text_column)
    for row in file.rows(columns, keep_empty=True, keep_all_columns=True):
        # Offsets count the white space at a text's start, which `row.cells` lack.
        unstripped = {name.strip(): value for name, value in row.all_columns if isinstance(value, str)}
        values = {name: unstripped.get(name, cell) for name, cell in zip(columns, row.cells, strict=True)}
        yield JsonRecord(values, row.where, REMEDY)


def _label_studio_text_key(record: JsonRecord) -> str | None:
    """Returns the key of the only text in Label Studio's "data", which each project names as it likes."""
    data = record.values.get("data")
    if not isinstance(data, dict):
        return None
    text_keys = [key for key, value in data.items() if isinstance(value, str)]
    if len(text_keys) != 1:
        return None
    return text_keys[0]
