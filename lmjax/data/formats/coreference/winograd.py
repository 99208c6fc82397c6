"""Reads Winograd schemas from WSCollection.xml, and from SuperGLUE's WSC as JSON or as a table."""

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError
from xml.parsers.expat import ErrorString

from lmjax.common.errors import UserError, require
from lmjax.data.formats import Span
from lmjax.data.formats.json_records import JsonRecord, is_read_as_json, read_rows
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.options import DEFAULT_OPTIONS, TableOptions
from lmjax.data.tables.reader import has_column, read_table
from lmjax.data.text_files import peek_text, read_lines
from lmjax.data.xml_text import xml_events

logger = logging.getLogger(__name__)

FORMATS = ("wsc_xml", "superglue")

_REMEDY = "Give schemas as in WSCollection.xml, or rows with the fields of SuperGLUE's WSC."


class Schema(NamedTuple):
    """A text with an ambiguous pronoun, and the phrases that the pronoun may refer to."""

    text: str
    pronoun: Span
    """The pronoun's characters in `text`."""
    candidates: tuple[str, ...]
    truths: tuple[bool, ...] | None
    """Whether the pronoun refers to each candidate, or None if the schema is unlabelled."""
    where: str
    id: int | None = None
    """SuperGLUE's "idx"."""
    group: str | None = None
    """Schemas of one group stay on the same side of a train/dev split."""


def read_schemas(
    path: Path, options: TableOptions = DEFAULT_OPTIONS, labelled: bool = True, reading: ReadingContext | None = None
) -> Iterator[Schema]:
    """Streams the schemas of an XML file, a JSON file or a table. A blank text's schema has no candidates."""
    require(not path.is_fifo(), f"{path} is a pipe, but it is read more than once. Save it to a file first.")
    if _is_xml(path, options):
        return _read_xml_schemas(path, options.encoding, labelled)
    if is_read_as_json(path, options, "superglue"):
        return _records_to_schemas(read_rows(path, options.encoding, _REMEDY), labelled)
    return _records_to_schemas(_read_table_records(path, options, labelled, reading), labelled)


def is_winograd(path: Path, options: TableOptions = DEFAULT_OPTIONS) -> bool:
    """Returns whether a file holds schemas in the layout of WSCollection.xml or SuperGLUE."""
    if options.data_format in FORMATS:
        return True
    start = peek_text(path, options.encoding)
    if _is_xml(path, options):
        return "<schema" in start and "<pron" in start
    return is_read_as_json(path, options, "superglue") and bool(re.search(r'"span2_index"\s*:', start))


def _is_xml(path: Path, options: TableOptions) -> bool:
    if options.data_format:
        return options.data_format == "wsc_xml"
    return peek_text(path, options.encoding).lstrip().startswith("<")


def _read_table_records(
    path: Path, options: TableOptions, labelled: bool, reading: ReadingContext | None
) -> Iterator[JsonRecord]:
    """Streams the rows of a table that has SuperGLUE's fields as its columns, as Hugging Face has them."""
    has_schemas = has_column(path, options, ["text"], "span2_index")
    require(has_schemas, f"{path} is neither XML nor JSON nor a table of schemas. {_REMEDY}")
    columns = ["text", "span1_text", "span2_text", "span2_index"]
    if labelled:
        columns.append("label")
    if has_column(path, options, columns, "idx"):
        columns.append("idx")
    for row in read_table(path, columns, options, reading=reading, keep_empty=True):
        values = {column: cell or None for column, cell in zip(columns, row.cells, strict=True)}
        yield JsonRecord(values, row.where, _REMEDY)


def _records_to_schemas(records: Iterable[JsonRecord], labelled: bool) -> Iterator[Schema]:
    """Streams the schemas in SuperGLUE's records, each of which has one candidate."""
    places_with_wrong_index: list[str] = []
    for record in records:
        text = record.get_text_or_empty("text")
        if not text.strip():
            yield Schema("", (0, 0), (), None, record.where)
            continue
        # Span 1 is the candidate and span 2 the pronoun. SuperGLUE nests them under "target"; Hugging Face does not.
        target = record if "span2_text" in record else record.child("target")
        pronoun, is_at_index = _find_pronoun(text, target)
        if not is_at_index:
            places_with_wrong_index.append(record.where)
        candidate = target.get("span1_text", str).strip()
        require(candidate, f"{record.where}: 'span1_text' is empty. Give the words that the pronoun may refer to.")
        truths = (record.get_bool("label"),) if labelled else None
        yield Schema(text, pronoun, (candidate,), truths, record.where, id=_parse_idx(record))
    if places_with_wrong_index:
        logger.warning(
            f"{places_with_wrong_index[0]}: span2_index misses the pronoun (affected rows:"
            f" {len(places_with_wrong_index)}); the nearest occurrence is taken."
        )


def _parse_idx(record: JsonRecord) -> int | None:
    idx = str(record.values.get("idx"))
    if re.fullmatch(r"[0-9]{1,18}", idx):
        return int(idx)
    return None


def _find_pronoun(text: str, target: JsonRecord) -> tuple[Span, bool]:
    """Returns the occurrence of the pronoun that is nearest to its word index, and whether it is at that index."""
    pronoun = target.get("span2_text", str).strip(' .,;:!?"')
    stated_index = target.get("span2_index", int)
    occurrences = []
    for match in re.finditer(rf"(?<!\w){re.escape(pronoun)}(?!\w)", text, re.IGNORECASE):
        word_index = len(text[: match.start() + 1].split()) - 1
        occurrences.append((abs(word_index - stated_index), match.span()))
    require(
        pronoun and occurrences, f"{target.where}: the pronoun {pronoun!r} is not in the text. Correct 'span2_text'."
    )
    distance, span = min(occurrences)
    return span, distance == 0


def _read_xml_schemas(path: Path, encoding: str | None, labelled: bool) -> Iterator[Schema]:
    first_line_number = 0
    line_number = 0

    def lines_from_first_text() -> Iterator[str]:
        # XML allows no white space before its declaration, which a copied file may have.
        nonlocal first_line_number, line_number
        for line_number, line in enumerate(read_lines(path, encoding), 1):
            if first_line_number:
                yield line
            elif line.strip():
                first_line_number = line_number
                yield line.lstrip()

    where = None
    try:
        for is_start, tag, element in xml_events(lines_from_first_text(), ["schema"], path):
            if tag == "schema" and is_start:
                where = f"{path}, line {line_number}"
            elif tag == "schema" and where:
                yield _element_to_schema(element, where, labelled)
    except ParseError as error:
        where = f"{path}, line {first_line_number + error.position[0] - 1}"
        raise UserError(f"{where}: the file is not valid XML ({ErrorString(error.code)}). {_REMEDY}") from None
    require(where, f"{path} has no <schema>. {_REMEDY}")


def _element_to_schema(element: Element, where: str, labelled: bool) -> Schema:
    before = " ".join(_child_texts(element, "text/txt1"))
    pronoun = " ".join(_child_texts(element, "text/pron"))
    after = " ".join(_child_texts(element, "text/txt2"))
    candidates = tuple(_child_texts(element, "answers/answer"))
    require(pronoun, f"{where}: the schema's <text> has no <pron>. Mark the pronoun with it.")
    require(len(candidates) > 1 and all(candidates), f"{where}: the schema lacks an <answer>. Give two in <answers>.")

    # A space separates the pronoun from its neighbours, unless they are punctuation or a clitic such as 's.
    if before and not re.search(r'(^| )["“(]$', before):
        before += " "
    if after and not re.match(r"[.,;:!?)”]|['’](s|d|ll|re|ve)\b|\"(\W|$)", after):
        after = " " + after
    truths = None
    if labelled:
        answer = "".join(_child_texts(element, "correctAnswer")).rstrip(".").upper()
        truths = tuple(answer == chr(ord("A") + index) for index in range(len(candidates)))
        require(any(truths), f"{where}: the schema's <correctAnswer> is {answer!r}. Give A or B.")
    return Schema(before + pronoun + after, (len(before), len(before) + len(pronoun)), candidates, truths, where)


def _child_texts(element: Element, child_path: str) -> list[str]:
    """Returns the text of each matching child, with single spaces between its words and none before punctuation."""
    texts = []
    for child in element.iterfind(child_path):
        words = "".join(child.itertext()).split()
        texts.append(re.sub(r" (?=[.,;:!?](?!\w))", "", " ".join(words)))
    return texts
