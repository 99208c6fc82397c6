"""Streams the documents of a corpus, paragraph by paragraph, whatever the format of each file."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Literal, assert_never
from xml.sax.saxutils import unescape

from lmjax.common.errors import UserError, require
from lmjax.config.settings import settings
from lmjax.data.corpus import tfds
from lmjax.data.corpus.plain_text import MAX_PARAGRAPH_CHARACTERS, read_plain
from lmjax.data.corpus.wikipedia import NON_ARTICLES, Page, read_pages
from lmjax.data.files import File, detect_encoding, read_lines, read_text_blocks, uncompressed_suffix, v1_encoding
from lmjax.data.reading import SkipReason
from lmjax.io.json_text import parse_json

EMPTY_FILES = SkipReason("empty_files", "files that hold no text")
EMPTY_RECORDS = SkipReason("empty_text", "records whose text is empty")
OMISSIONS = (EMPTY_FILES, EMPTY_RECORDS, NON_ARTICLES)
"""All that a corpus's readers pass over."""

_RECORDS_JUDGED = 100
_TABLES = (".csv", ".tsv")
_WEB_PAGES = (".html", ".htm", ".xhtml")
_NOT_TEXT = (".xlsx", ".xls", ".ods", ".parquet", ".pdf", ".docx", ".doc", ".odt", ".epub")
_UP_TO_LAST_SPACE = re.compile(r".*\s", re.DOTALL)
_OPENING_TAG = re.compile(r"<([a-z][\w:-]*)[\s>]")
_CLOSING_TAG = re.compile(r"</([a-z][\w:-]*)>")

# A text and the number of the line, or of the document, that it belongs to.
_Numbered = tuple[int, str]
Passage = tuple[int, str | Page | SkipReason]
"""A document's unique number, and some of its raw text, its unparsed wiki page, or the reason why it has no text."""


@settings
class CorpusOptions:
    """How the files of a corpus are read."""

    format: Literal["auto", "text", "lines", "jsonl", "wikiextractor", "mediawiki"] = "auto"
    """The files' format; auto tells it from each file's content, and lines makes each line a document."""
    text_field: str = "text"
    """The field of a JSON Lines record that holds its text."""
    encoding: str | None = None
    """The files' encoding, such as cp1251; by default each file's is detected."""


@dataclass(frozen=True)
class CorpusRules:
    """What a resumed run holds fixed, so that its files give the text that they gave when it began."""

    uses_v1_rules: bool
    """Whether the files are read as lmjax's first release read them."""
    encodings: Mapping[File, str]

    def encoding_of(self, path: File) -> str | None:
        """Gives the encoding that is fixed for a file, or None if it is to be detected."""
        return v1_encoding(path) if self.uses_v1_rules else self.encodings.get(path)


CURRENT_RULES = CorpusRules(uses_v1_rules=False, encodings={})


def read_documents(paths: Sequence[File], options: CorpusOptions = CorpusOptions()) -> Iterator[tuple[int, str]]:
    """Streams (document number, paragraph). Documents count from 0; paragraphs are stripped and never empty."""
    documents = groupby(paragraphs_of(read_passages(paths, options)), itemgetter(0))
    return ((number, paragraph) for number, (_, paragraphs) in enumerate(documents) for _, paragraph in paragraphs)


def read_passages(
    paths: Sequence[File], options: CorpusOptions, rules: CorpusRules = CURRENT_RULES
) -> Iterator[Passage]:
    """Streams the raw text of the files. A passage's number holds its file's index above the lowest 40 bits."""
    for index, path in enumerate(paths):
        passages = _read_file(path, options, rules)
        first = next(passages, (0, EMPTY_FILES))
        yield from ((index << 40 | key, text) for key, text in chain([first], passages))


def paragraphs_of(passages: Iterable[Passage]) -> Iterator[_Numbered]:
    for key, passage in passages:
        if isinstance(passage, SkipReason):
            continue
        for text in [passage] if isinstance(passage, str) else [passage.title, *passage.paragraphs()]:
            yield from ((key, paragraph) for piece in _cut(text) if (paragraph := piece.strip()))


def detect_encodings(paths: Sequence[File]) -> dict[int, str]:
    """The encoding of each text file on a disk that is not UTF-8, by its index. A bucket's files are not fetched."""
    encodings = {
        index: detect_encoding(path)
        for index, path in enumerate(paths)
        if isinstance(path, Path) and not tfds.is_record_file(path) and uncompressed_suffix(path) not in _NOT_TEXT
    }
    return {index: encoding for index, encoding in encodings.items() if encoding != "utf-8"}


def _read_file(path: File, options: CorpusOptions, rules: CorpusRules) -> Iterator[Passage]:
    if tfds.is_record_file(path):
        return _record_lines(enumerate(tfds.read_texts(path, options.text_field)))
    require(
        uncompressed_suffix(path) not in _NOT_TEXT,
        f"{path} is not a text file. Save its text as plain text or JSON Lines, or leave it out of the corpus.",
    )
    encoding = options.encoding or rules.encoding_of(path)
    match form := _detect_format(path, encoding, rules) if options.format == "auto" else options.format:
        case "text":
            return read_plain(_text_lines(path, encoding), one_layout=rules.uses_v1_rules)
        case "lines":
            return _text_lines(path, encoding)
        case "jsonl":
            if options.format == "auto" and not rules.uses_v1_rules:
                _refuse_marked_up_records(path, options.text_field, encoding)
            return _record_lines(_read_records(path, options.text_field, encoding))
        case "wikiextractor":
            return _read_extracted(_text_lines(path, encoding))
        case "mediawiki":
            return enumerate(read_pages(path, encoding))
        case _:
            assert_never(form)


def _detect_format(
    path: File, encoding: str | None, rules: CorpusRules
) -> Literal["text", "jsonl", "wikiextractor", "mediawiki"]:
    head = next(read_text_blocks(path, encoding)).lstrip()
    force = "`data.format=text` reads it as it is."
    if re.match(r"(?><\?.*?\?>\s*|<!--.*?-->\s*){0,3}<mediawiki\b", head[:4096], re.DOTALL):
        return "mediawiki"
    if re.match(r"<doc [^\n>]*\bid=", head):
        return "wikiextractor"
    require(
        not re.match(r'\[\s*\{\s*"', head) and not (head.startswith("[") and uncompressed_suffix(path) == ".json"),
        f"{path} is a JSON array. Write one record a line (JSON Lines), as `jq -c '.[]'` does; {force}",
    )
    if re.match(r'\{\s*"', head) or uncompressed_suffix(path) in (".jsonl", ".ndjson"):
        return "jsonl"
    require(
        uncompressed_suffix(path) not in _TABLES,
        f"{path} is a table, not a corpus. Save its text column as plain text or JSON Lines; "
        "`data.format=lines` trains on its raw rows, each as a document, and `data.format=text` as running text.",
    )
    is_page = re.match(r"<(\?xml|!doctype|html)\b", head, re.IGNORECASE) or uncompressed_suffix(path) in _WEB_PAGES
    require(
        rules.uses_v1_rules or not (is_page or _is_markup(head)),
        f"{path} is XML or HTML, and not a MediaWiki dump. Extract its text first; {force}",
    )
    return "text"


def _is_markup(text: str) -> bool:
    """Whether a text is HTML or XML, and not prose with a stray tag. <s> and </s> mark sentences in some corpora."""
    text = text.lower()
    opened = set(_OPENING_TAG.findall(text)) - {"s"}
    elements = sum(name in opened for name in _CLOSING_TAG.findall(text))
    characters_per_element = 5000 if text.startswith("<") else 500
    return elements * characters_per_element > len(text)


def _cut(text: str) -> list[str]:
    """Splits a text into pieces of bounded length, at white space where there is any."""
    pieces, start = [], 0
    while len(text) - start > MAX_PARAGRAPH_CHARACTERS:
        limit = start + MAX_PARAGRAPH_CHARACTERS
        end = words.end() if (words := _UP_TO_LAST_SPACE.match(text, start, limit)) else limit
        pieces.append(text[start:end])
        start = end
    return [*pieces, text[start:]]


def _text_lines(path: File, encoding: str | None) -> Iterator[_Numbered]:
    """The stripped lines that hold text, an overlong one in pieces. Blank lines show as gaps in the numbers."""
    number, unfinished = 1, ""
    for block in chain(read_text_blocks(path, encoding), ["\n"]):
        *lines, unfinished = (unfinished + block).split("\n")
        for line in lines:
            yield from ((number, text) for piece in _cut(line) if (text := piece.strip()))
            number += 1
        *pieces, unfinished = _cut(unfinished)
        yield from ((number, text) for piece in pieces if (text := piece.strip()))


def _read_extracted(lines: Iterable[_Numbered]) -> Iterator[_Numbered]:
    start = 0
    for number, text in lines:
        if text == "</doc>" or (text.startswith("<doc ") and text.endswith(">")):
            start = number
        else:
            yield start, unescape(text)


def _read_records(path: File, text_field: str, encoding: str | None) -> Iterator[_Numbered]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            yield number, _record_text(line, text_field, f"{path}, line {number}")


def _refuse_marked_up_records(path: File, text_field: str, encoding: str | None) -> None:
    first_records = islice(_read_records(path, text_field, encoding), _RECORDS_JUDGED)
    marked_up = [_is_markup(text) for _, text in first_records]
    require(
        2 * sum(marked_up) <= len(marked_up),
        f"{path}: the field {text_field!r} holds HTML. Extract its text first; `data.format=jsonl` reads it as it is.",
    )


def _record_lines(records: Iterable[_Numbered]) -> Iterator[Passage]:
    for number, text in records:
        if text.strip():
            yield from ((number, line) for line in text.replace("\r", "\n").split("\n"))
        else:
            yield number, EMPTY_RECORDS


def _record_text(line: str, field: str, place: str) -> str:
    remedy = "JSON Lines holds one whole object a line; `data.format=text` reads the file as plain text."
    try:
        record = parse_json(line, place)
    except json.JSONDecodeError as error:
        raise UserError(f"{place} is not valid JSON ({error.msg}: column {error.pos + 1}). {remedy}") from error
    require(isinstance(record, dict), f"{place} is not a JSON object. {remedy}")
    text = record.get(field)
    if field not in record or not isinstance(text, str | None):
        problem = f"the field {field!r} is not a string" if field in record else f"there is no field {field!r}"
        fields = ", ".join(map(repr, record)) or "none"
        raise UserError(f"{place}: {problem}. Its fields: {fields}. Name the one with the text in `data.text_field`.")
    try:
        (text or "").encode()
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise UserError(f"{place}: the escape {half} is half of a character. Repair or remove it.") from error
    return text or ""
