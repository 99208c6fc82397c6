"""Streams the documents of a corpus, paragraph by paragraph, whatever the format of each file."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Literal, assert_never
from xml.sax.saxutils import unescape

from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.corpus import tfds, tfds_records
from lmjax.data.corpus.file_formats import BINARY_SUFFIXES, detect_format, refuse_html_records
from lmjax.data.corpus.json_lines import read_record_texts
from lmjax.data.corpus.plain_text import MAX_PARAGRAPH_CHARACTERS, read_plain
from lmjax.data.corpus.wikipedia import NON_ARTICLES, Page, read_pages
from lmjax.data.files import File, uncompressed_suffix
from lmjax.data.reading import SkipReason
from lmjax.data.tables.reader import read_table
from lmjax.data.text_encoding import detect_encoding, v1_encoding
from lmjax.data.text_files import read_text_blocks
from lmjax.io.memory_tables import MemoryFile

EMPTY_FILES = SkipReason("empty_files", "files that hold no text")
EMPTY_RECORDS = SkipReason("empty_text", "records whose text is empty")
OMISSIONS = (EMPTY_FILES, EMPTY_RECORDS, NON_ARTICLES)
"""The reasons for which a part of a corpus is left out. A run reports how often each occurred."""

_UP_TO_LAST_SPACE = re.compile(r".*\s", re.DOTALL)
_DOCUMENT_NUMBER_BITS = 40

_NumberedText = tuple[int, str]
"""The number of a line or of a document, and a text that belongs to it."""
Passage = tuple[int, str | Page | SkipReason]
"""A document's unique number, with some of its raw text, its unparsed wiki page, or the reason why it has no text."""


@settings
class CorpusOptions:
    """How the files of a corpus are read."""

    format: Literal["auto", "text", "lines", "jsonl", "wikiextractor", "mediawiki"] = "auto"
    """The files' format; auto tells it from each file's content, and lines makes each line a document."""
    text_field: str = "text"
    """The field of a JSON Lines record that holds its text, or the column of a data frame."""
    encoding: str | None = None
    """The files' encoding, such as cp1251; by default each file's is detected."""


@dataclass(frozen=True)
class CorpusRules:
    """What a resumed run holds fixed, so that its files give the text that they gave when it began."""

    is_first_release: bool
    """Whether the files are read as lmjax's first release read them."""
    encodings: Mapping[File, str]

    def encoding_of(self, path: File) -> str | None:
        """Returns the encoding that is fixed for a file, or None if it is to be detected."""
        if self.is_first_release:
            return v1_encoding(path)
        return self.encodings.get(path)


CURRENT_RULES = CorpusRules(is_first_release=False, encodings={})


def read_documents(paths: Sequence[File], options: CorpusOptions = CorpusOptions()) -> Iterator[tuple[int, str]]:
    """Streams (document number, paragraph). Documents count from 0, and paragraphs are stripped and never empty."""
    documents = groupby(paragraphs_of(read_passages(paths, options)), key=itemgetter(0))
    for number, (_, paragraphs) in enumerate(documents):
        for _, paragraph in paragraphs:
            yield number, paragraph


def read_passages(
    paths: Sequence[File], options: CorpusOptions, rules: CorpusRules = CURRENT_RULES
) -> Iterator[Passage]:
    """Streams the files' raw text. Wiki pages are left unparsed, so that a worker can skip another's pages cheaply."""
    for file_index, path in enumerate(paths):
        passages = _read_file(path, options, rules)
        first = next(passages, (0, EMPTY_FILES))
        for document, content in chain([first], passages):
            unique_number = (file_index << _DOCUMENT_NUMBER_BITS) | document
            yield unique_number, content


def paragraphs_of(passages: Iterable[Passage]) -> Iterator[_NumberedText]:
    """Streams the passages' paragraphs, each with its document's number. An overlong one comes in pieces."""
    for document, content in passages:
        if isinstance(content, str):
            yield from _numbered_pieces(document, _split_long_text(content))
        elif isinstance(content, Page):
            for text in [content.title, *content.paragraphs()]:
                yield from _numbered_pieces(document, _split_long_text(text))


def detect_encodings(paths: Sequence[File]) -> dict[int, str]:
    """Returns the encoding of each local text file that is not UTF-8, by its index. Buckets are not read."""
    encodings = {
        index: detect_encoding(path)
        for index, path in enumerate(paths)
        if isinstance(path, Path) and not tfds.is_record_file(path) and uncompressed_suffix(path) not in BINARY_SUFFIXES
    }
    return {index: encoding for index, encoding in encodings.items() if encoding != "utf-8"}


def _read_file(path: File, options: CorpusOptions, rules: CorpusRules) -> Iterator[Passage]:
    if tfds.is_record_file(path):
        return _split_records(enumerate(tfds_records.read_texts(path, options.text_field)))
    if isinstance(path, MemoryFile):
        rows = read_table(path, [options.text_field], keep_empty=True)
        return _split_records((row.line, row.cells[0]) for row in rows)
    require(
        uncompressed_suffix(path) not in BINARY_SUFFIXES,
        f"{path} is not a text file. Save its text as plain text or JSON Lines, or leave it out of the corpus.",
    )
    encoding = options.encoding or rules.encoding_of(path)
    file_format = options.format
    if file_format == "auto":
        file_format = detect_format(path, encoding, allow_markup=rules.is_first_release)
        if file_format == "jsonl" and not rules.is_first_release:
            texts = (text for _, text in read_record_texts(path, options.text_field, encoding))
            refuse_html_records(texts, path, options.text_field)
    match file_format:
        case "text":
            return read_plain(_text_lines(path, encoding), one_layout=rules.is_first_release)
        case "lines":
            return _text_lines(path, encoding)
        case "jsonl":
            return _split_records(read_record_texts(path, options.text_field, encoding))
        case "wikiextractor":
            return _read_wikiextractor(_text_lines(path, encoding))
        case "mediawiki":
            return enumerate(read_pages(path, encoding))
        case _:
            assert_never(file_format)


def _split_long_text(text: str) -> list[str]:
    """Splits a text into pieces of bounded length, at white space where there is any."""
    pieces = []
    start = 0
    while len(text) - start > MAX_PARAGRAPH_CHARACTERS:
        end = start + MAX_PARAGRAPH_CHARACTERS
        if whole_words := _UP_TO_LAST_SPACE.match(text, start, end):
            end = whole_words.end()
        pieces.append(text[start:end])
        start = end
    return [*pieces, text[start:]]


def _numbered_pieces(number: int, pieces: Iterable[str]) -> Iterator[_NumberedText]:
    """Yields the stripped pieces that hold text, each as `(number, text)`."""
    for piece in pieces:
        if text := piece.strip():
            yield number, text


def _text_lines(path: File, encoding: str | None) -> Iterator[_NumberedText]:
    """Streams the stripped lines that hold text, an overlong one in pieces. Blank lines show as gaps in the numbers."""
    line_number = 1
    unfinished_line = ""
    for block in chain(read_text_blocks(path, encoding), ["\n"]):
        *lines, unfinished_line = (unfinished_line + block).split("\n")
        for line in lines:
            yield from _numbered_pieces(line_number, _split_long_text(line))
            line_number += 1
        *pieces, unfinished_line = _split_long_text(unfinished_line)
        yield from _numbered_pieces(line_number, pieces)


def _read_wikiextractor(lines: Iterable[_NumberedText]) -> Iterator[_NumberedText]:
    """Streams the text between `<doc ...>` and `</doc>` lines. A document's number is that of its opening line."""
    document = 0
    for line_number, text in lines:
        if text == "</doc>" or (text.startswith("<doc ") and text.endswith(">")):
            document = line_number
        else:
            yield document, unescape(text)


def _split_records(records: Iterable[_NumberedText]) -> Iterator[Passage]:
    """Makes a passage of each line of each record."""
    for document, text in records:
        if not text.strip():
            yield document, EMPTY_RECORDS
            continue
        for line in text.replace("\r", "\n").split("\n"):
            yield document, line
