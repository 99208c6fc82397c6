"""Winograd schemas from WSCollection.xml and SuperGLUE, and their rewriting for language models and as NLI pairs."""

import logging
import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile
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

_LAYOUT = "Give schemas as in WSCollection.xml, or rows with the fields of SuperGLUE's WSC."
_POSSESSIVE = re.compile(r"my|your|his|its|our|their|mine|yours|hers|ours|theirs", re.IGNORECASE)
_DETERMINER = re.compile(r"(The|An?|This|That|These|Those|My|Your|His|Her|Its|Our|Their|Some|All|Each|Every) ")
# "her" is an object, and not a possessive, before punctuation or a word that cannot start a noun phrase's rest.
_AFTER_AN_OBJECT = re.compile(
    r"\s*($|[.,;:!?)]|[\"”](\s|$)|(an?|the|this|that|some|any|his|her|their|it|and|or|but|because|so|if|when|while|as"
    r"|to|for|from|with|of|in|into|on|at|by|about|after|before|up|down|out|off|over|away|again|how|what|why)(?![\w-]))"
)
_SENTENCE_END = re.compile(r"(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bSt)(?<!\bMrs)[.!?]+[\"”]?(?=\s+[\"“]?[A-Z])|;")
_CONJUNCTION = re.compile(r"\b(because|but|and|so that|so|although|though|since|until|when|after|before|as|while|if) +")
_SUBJECT = r"(I|you|he|she|it|we|they|there)\b"


class Schema(NamedTuple):
    """`pronoun` is characters of `text`. `truths` says of each candidate whether the pronoun refers to it."""

    text: str
    pronoun: Span
    candidates: tuple[str, ...]
    truths: tuple[bool, ...] | None
    where: str
    id: int | None = None
    """SuperGLUE's `idx`."""
    group: str | None = None
    """Schemas of one group are held out together."""


def read_schemas(
    path: Path, options: TableOptions = DEFAULT_OPTIONS, labelled: bool = True, reading: ReadingContext | None = None
) -> Iterator[Schema]:
    """Streams the schemas of an XML file, a JSON file or a table. An empty text gives one without candidates."""
    require(not path.is_fifo(), f"{path} is a pipe, but it is read more than once. Save it to a file first.")
    if _is_xml(path, options):
        return _from_xml(path, options.encoding, labelled)
    if is_read_as_json(path, options, "superglue"):
        return _from_records(read_rows(path, options.encoding, _LAYOUT), labelled)
    return _from_records(_table_records(path, options, labelled, reading), labelled)


def is_winograd(path: Path, options: TableOptions = DEFAULT_OPTIONS) -> bool:
    """Whether a file holds schemas in the layout of WSCollection.xml or SuperGLUE."""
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


def substitute(schema: Schema, candidate: str) -> tuple[str, Span]:
    """The text with the candidate in the pronoun's place, and the candidate's characters in it, without an added 's."""
    start, end = schema.pronoun
    before, pronoun, after = schema.text[:start], schema.text[start:end], schema.text[end:]
    # The published candidates are cut from the text as they stand: "Susan's", "a chair", "the tape."
    name = re.sub(r"(?<=[a-z]{3})\.$|['’]s$|(?<=s)['’]$", "", candidate.strip())
    name = re.sub(r"^(an?|An?) (?!few |lot |little )", "the ", name)
    if pronoun[:1].isupper() and (pronoun != "I" or not before):
        name = name[:1].upper() + name[1:]
    elif _DETERMINER.match(name):
        name = name[0].lower() + name[1:]
    possessive = _POSSESSIVE.fullmatch(pronoun) or (pronoun.lower() == "her" and not _AFTER_AN_OBJECT.match(after))
    ending = ""
    if possessive:
        ending = "'" if pronoun.lower().startswith("their") and name.endswith("s") else "'s"
    return before + name + ending + after, (start, start + len(name))


def nli_pairs(schema: Schema) -> list[tuple[str, str]]:
    """For each candidate, the text and the pronoun's clause with the candidate in it, as in GLUE's WNLI."""
    start, end = _clause(schema)
    pairs = []
    for candidate in schema.candidates:
        text, _ = substitute(schema, candidate)
        clause = text[start : end + len(text) - len(schema.text)].strip().removesuffix(";")
        pairs.append((schema.text, clause[:1].upper() + clause[1:] + ("." if clause[-1:].isalnum() else "")))
    return pairs


def _clause(schema: Schema) -> Span:
    """The pronoun's sentence, from the last conjunction before the pronoun that a new subject follows."""
    text, (pronoun_start, pronoun_end) = schema.text, schema.pronoun
    ends = [match.end() for match in _SENTENCE_END.finditer(text)]
    start = max((end for end in ends if end <= pronoun_start), default=0)
    end = min((end for end in ends if end >= pronoun_end), default=len(text))
    is_object = text[pronoun_start:pronoun_end] in ("him", "them") or re.match(r"\s*[.,;!?]", text[pronoun_end:])
    for match in _CONJUNCTION.finditer(text, start, pronoun_start):
        opens_clause = not is_object if match.end() == pronoun_start else re.match(_SUBJECT, text[match.end() :])
        if opens_clause:
            start = match.end()
    return start, end


def _table_records(
    path: Path, options: TableOptions, labelled: bool, reading: ReadingContext | None
) -> Iterator[JsonRecord]:
    """The rows of a table with SuperGLUE's fields as its columns, as Hugging Face has them."""
    columns = ["text", "span1_text", "span2_text", "span2_index"]
    is_schemas = has_column(path, options, ["text"], "span2_index")
    require(is_schemas, f"{path} is neither XML nor JSON nor a table of schemas. {_LAYOUT}")
    if labelled:
        columns.append("label")
    if has_column(path, options, columns, "idx"):
        columns.append("idx")
    for row in read_table(path, columns, options, reading=reading, keep_empty=True):
        cells = {column: cell or None for column, cell in zip(columns, row.cells, strict=True)}
        yield JsonRecord(cells, row.where, _LAYOUT)


def _from_records(records: Iterable[JsonRecord], labelled: bool) -> Iterator[Schema]:
    moved: list[str] = []
    for record in records:
        text = record.get_text_or_empty("text")
        if not text.strip():
            yield Schema("", (0, 0), (), None, record.where)
            continue
        target = record if "span2_text" in record else record.child("target")
        pronoun, is_in_place = _find_pronoun(text, target)
        if not is_in_place:
            moved.append(record.where)
        candidate = target.get("span1_text", str).strip()
        require(candidate, f"{record.where}: 'span1_text' is empty. Give the words that the pronoun may refer to.")
        truths = (record.get_bool("label"),) if labelled else None
        idx = str(record.values.get("idx"))
        id = int(idx) if re.fullmatch(r"[0-9]{1,18}", idx) else None
        yield Schema(text, pronoun, (candidate,), truths, record.where, id)
    if moved:
        message = "%s: span2_index misses the pronoun (rows in all: %d); the nearest occurrence is taken."
        logger.warning(message, moved[0], len(moved))


def _find_pronoun(text: str, target: JsonRecord) -> tuple[Span, bool]:
    """The occurrence of the pronoun that is nearest to its word index, and whether it is at that index."""
    pronoun, index = target.get("span2_text", str).strip(' .,;:!?"'), target.get("span2_index", int)
    matches = re.finditer(rf"(?<!\w){re.escape(pronoun)}(?!\w)", text, re.IGNORECASE)
    places = [(abs(len(text[: match.start() + 1].split()) - 1 - index), match.span()) for match in matches]
    require(pronoun and places, f"{target.where}: the pronoun {pronoun!r} is not in the text. Correct 'span2_text'.")
    distance, span = min(places)
    return span, distance == 0


def _from_xml(path: Path, encoding: str | None, labelled: bool) -> Iterator[Schema]:
    where, first_line, number = None, 0, 0

    def lines() -> Iterator[str]:
        nonlocal first_line, number
        for number, line in dropwhile(lambda item: not item[1].strip(), enumerate(read_lines(path, encoding), 1)):
            first_line = first_line or number
            yield line.lstrip() if number == first_line else line

    try:
        for opens, name, element in xml_events(lines(), ["schema"], path):
            if name == "schema" and opens:
                where = f"{path}, line {number}"
            elif name == "schema" and where:
                yield _from_element(element, where, labelled)
    except ParseError as error:
        where = f"{path}, line {first_line + error.position[0] - 1}"
        raise UserError(f"{where}: the file is not valid XML ({ErrorString(error.code)}). {_LAYOUT}") from None
    require(where, f"{path} has no <schema>. {_LAYOUT}")


def _from_element(element: Element, where: str, labelled: bool) -> Schema:
    def texts(tag: str) -> list[str]:
        found = (" ".join("".join(child.itertext()).split()) for child in element.iterfind(tag))
        return [re.sub(r" (?=[.,;:!?](?!\w))", "", text) for text in found]

    before, pronoun, after = (" ".join(texts(f"text/{tag}")) for tag in ("txt1", "pron", "txt2"))
    candidates = tuple(texts("answers/answer"))
    require(pronoun, f"{where}: the schema's <text> has no <pron>. Mark the pronoun with it.")
    require(len(candidates) > 1 and all(candidates), f"{where}: the schema lacks an <answer>. Give two in <answers>.")
    if before and not re.search(r'(^| )["“(]$', before):
        before += " "
    if after and not re.match(r"[.,;:!?)”]|['’](s|d|ll|re|ve)\b|\"(\W|$)", after):
        after = " " + after
    truths = None
    if labelled:
        answer = "".join(texts("correctAnswer")).rstrip(".").upper()
        truths = tuple(answer == chr(ord("A") + index) for index in range(len(candidates)))
        require(any(truths), f"{where}: the schema's <correctAnswer> is {answer!r}. Give A or B.")
    return Schema(before + pronoun + after, (len(before), len(before) + len(pronoun)), candidates, truths, where)
