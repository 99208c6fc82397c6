"""Streams the documents of a corpus, paragraph by paragraph, whatever the format of each file."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from operator import itemgetter
from typing import Literal, assert_never
from xml.sax.saxutils import unescape

from lmjax.data import tfds
from lmjax.data.files import File, plain_suffix, read_lines, read_text
from lmjax.data.wikipedia import Page, read_pages
from lmjax.errors import UserError, require
from lmjax.json_text import parse_json
from lmjax.settings import settings

MAX_PARAGRAPH_CHARACTERS = 20_000

_SAMPLE_CHARACTERS = 200_000
_TABLES = (".csv", ".tsv")
_NOT_TEXT = (".xlsx", ".xls", ".ods", ".parquet", ".pdf", ".docx", ".doc", ".odt", ".epub")
_WIKITEXT_TITLE = re.compile(r"= [^=].* =|= [^=] =")
_SENTENCE_END = re.compile(r"""[.!?。！？]["'”’)\]]*$""")
_UP_TO_LAST_SPACE = re.compile(r".*\s", re.DOTALL)

# A text and the number of the line, or of the document, that it belongs to.
_Numbered = tuple[int, str]
Passage = tuple[int, str | Page]
"""Text that has been read and no more, with a number that its document alone has."""


@settings
class CorpusOptions:
    """How the files of a corpus are read."""

    format: Literal["auto", "text", "lines", "jsonl", "wikiextractor", "mediawiki"] = "auto"
    """The files' format; auto tells it from each file's content, and lines makes each line a document."""
    text_field: str = "text"
    """The field of a JSON Lines record that holds its text."""
    encoding: str | None = None
    """The files' encoding, such as cp1251; UTF-8, UTF-16 and Latin-1 (cp1252) are recognised without it."""


def read_documents(paths: Sequence[File], options: CorpusOptions = CorpusOptions()) -> Iterator[tuple[int, str]]:
    """Streams (document number, paragraph). Documents count from 0; paragraphs are stripped and never empty."""
    documents = groupby(paragraphs_of(read_passages(paths, options)), itemgetter(0))
    return ((number, paragraph) for number, (_, paragraphs) in enumerate(documents) for _, paragraph in paragraphs)


def read_passages(paths: Sequence[File], options: CorpusOptions) -> Iterator[Passage]:
    for index, path in enumerate(paths):
        yield from ((index << 40 | key, text) for key, text in _read_file(path, options))


def paragraphs_of(passages: Iterable[Passage]) -> Iterator[_Numbered]:
    for key, passage in passages:
        for text in [passage] if isinstance(passage, str) else [passage.title, *passage.paragraphs()]:
            yield from ((key, paragraph) for piece in _cut(text) if (paragraph := piece.strip()))


def _read_file(path: File, options: CorpusOptions) -> Iterator[Passage]:
    if tfds.is_records(path):
        texts = enumerate(tfds.read_texts(path, options.text_field))
        return ((number, line) for number, text in texts for line in _lines_of(text))
    require(
        plain_suffix(path) not in _NOT_TEXT,
        f"{path} is not a text file. Save its text as plain text or JSON Lines, or leave it out of the corpus.",
    )
    match form := _detect_format(path, options.encoding) if options.format == "auto" else options.format:
        case "text":
            return _read_plain(_text_lines(path, options.encoding))
        case "lines":
            return _text_lines(path, options.encoding)
        case "jsonl":
            return _read_records(path, options)
        case "wikiextractor":
            return _read_extracted(_text_lines(path, options.encoding))
        case "mediawiki":
            return enumerate(read_pages(path, options.encoding))
        case _:
            assert_never(form)


def _detect_format(path: File, encoding: str | None) -> Literal["text", "jsonl", "wikiextractor", "mediawiki"]:
    head = next(read_text(path, encoding)).lstrip()
    force = "--data.format=text reads it as it is."
    if re.match(r"(?><\?.*?\?>\s*|<!--.*?-->\s*){0,3}<mediawiki\b", head[:4096], re.DOTALL):
        return "mediawiki"
    if re.match(r"<doc [^\n>]*\bid=", head):
        return "wikiextractor"
    require(
        not re.match(r"<(\?xml|!doctype|html)\b", head, re.IGNORECASE),
        f"{path} is XML or HTML, and not a MediaWiki dump. Extract its text first; {force}",
    )
    require(
        not re.match(r'\[\s*\{\s*"', head) and not (head.startswith("[") and plain_suffix(path) == ".json"),
        f"{path} is a JSON array. Write one record a line (JSON Lines), as `jq -c '.[]'` does; {force}",
    )
    if re.match(r'\{\s*"', head) or plain_suffix(path) in (".jsonl", ".ndjson"):
        return "jsonl"
    require(
        plain_suffix(path) not in _TABLES,
        f"{path} is a table, not a corpus. Save its text column as plain text or JSON Lines; "
        "--data.format=lines trains on its raw rows, each as a document, and --data.format=text as running text.",
    )
    return "text"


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
    for block in chain(read_text(path, encoding), ["\n"]):
        *lines, unfinished = (unfinished + block).split("\n")
        for line in lines:
            yield from ((number, text) for piece in _cut(line) if (text := piece.strip()))
            number += 1
        *pieces, unfinished = _cut(unfinished)
        yield from ((number, text) for piece in pieces if (text := piece.strip()))


def _after_blank(lines: Iterable[_Numbered]) -> Iterator[tuple[bool, str]]:
    """Each line, and whether a blank line or the start of the file comes before it."""
    previous = -1
    for number, text in lines:
        yield number > previous + 1, text
        previous = number


def _read_plain(numbered: Iterator[_Numbered]) -> Iterator[_Numbered]:
    rest = _after_blank(numbered)
    sample = list(_sample(rest))
    lines = chain(sample, rest)
    has_titles = any(opens and _WIKITEXT_TITLE.fullmatch(text) for opens, text in sample)
    if not has_titles and _is_wrapped(sample):
        yield from ((0, paragraph) for paragraph in _unwrap(lines))
        return
    alone = sum(opens and closes for (opens, _), (closes, _) in pairwise([*sample, (True, "")]))
    blanks_end_documents = 2 * alone <= len(sample)
    document = 0
    for opens, text in lines:
        if opens and (_WIKITEXT_TITLE.fullmatch(text) if has_titles else blanks_end_documents):
            document += 1
        yield document, text


def _sample(lines: Iterator[tuple[bool, str]]) -> Iterator[tuple[bool, str]]:
    size = 0
    while size < _SAMPLE_CHARACTERS and (line := next(lines, None)):
        size += len(line[1])
        yield line


def _is_wrapped(sample: Sequence[tuple[bool, str]]) -> bool:
    """Whether most of the line breaks inside blocks fall in mid-sentence, near one right margin."""
    breaks = [(text, following) for (_, text), (opens, following) in pairwise(sample) if not opens]
    if not breaks:
        return False
    margin = sorted(len(text) for _, text in sample)[len(sample) * 19 // 20]
    forced = sum(
        len(text) + 1 + len(following.split()[0]) > 0.85 * margin and not _SENTENCE_END.search(text)
        for text, following in breaks
    )
    return 30 <= margin <= 132 and 2 * forced > len(breaks)


def _unwrap(lines: Iterable[tuple[bool, str]]) -> Iterator[str]:
    paragraph = ""
    for opens, text in lines:
        if opens or len(paragraph) + len(text) >= MAX_PARAGRAPH_CHARACTERS:
            yield paragraph
            paragraph = text
        else:
            paragraph += " " + text
    yield paragraph


def _read_extracted(lines: Iterable[_Numbered]) -> Iterator[_Numbered]:
    start = 0
    for number, text in lines:
        if text == "</doc>" or (text.startswith("<doc ") and text.endswith(">")):
            start = number
        else:
            yield start, unescape(text)


def _read_records(path: File, options: CorpusOptions) -> Iterator[_Numbered]:
    for number, line in enumerate(read_lines(path, options.encoding), 1):
        if line.strip():
            text = _record_text(line, options.text_field, f"{path}, line {number}")
            yield from ((number, paragraph) for paragraph in _lines_of(text))


def _lines_of(text: str) -> list[str]:
    return text.replace("\r", "\n").split("\n")


def _record_text(line: str, field: str, place: str) -> str:
    remedy = "JSON Lines holds one whole object a line; --data.format=text reads the file as plain text."
    try:
        record = parse_json(line, place)
    except json.JSONDecodeError as error:
        raise UserError(f"{place} is not valid JSON ({error.msg}: column {error.pos + 1}). {remedy}") from error
    require(isinstance(record, dict), f"{place} is not a JSON object. {remedy}")
    text = record.get(field)
    if field not in record or not isinstance(text, str | None):
        problem = f"the field {field!r} is not a string" if field in record else f"there is no field {field!r}"
        fields = ", ".join(map(repr, record)) or "none"
        raise UserError(f"{place}: {problem}. Its fields: {fields}. Name the one with the text in --data.text_field.")
    try:
        (text or "").encode()
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise UserError(f"{place}: the escape {half} is half of a character. Repair or remove it.") from error
    return text or ""
