"""CoNLL columns: a word and its tag on each line, and an empty line after each sentence."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import require
from lmjax.data.formats.tagging.conll_layout import METADATA_LINE, REMEDY, Layout, Line
from lmjax.data.formats.tagging.tagged_file import MissingTags
from lmjax.data.text_files import read_lines

SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes", ".bmes", ".bilou")

_HEAD_LINES = 2000
_HEAD_LINE_LENGTH = 10_000
_LANGUAGE_PREFIX = re.compile(r"([a-z]{2,3}(-[a-z]+)*|simple):")


class Sentence(NamedTuple):
    """A sentence that its file has already split into words, with their tags as written. A word may be blank."""

    words: tuple[str, ...]
    tags: tuple[str, ...] | None
    document: int
    """It counts from 0, and stays 0 in a file that marks no documents."""
    where: str


def read_sentences(
    path: Path,
    encoding: str | None = None,
    column: str | None = None,
    labelled: bool = True,
    word_column: str | None = None,
    first_rules: bool = False,
) -> Iterator[Sentence]:
    """Streams the sentences. The columns of the tags and the words are numbers from 1, or names in the header.

    With `first_rules`, the columns are taken as lmjax's first release took them.
    """
    head = read_head(path, encoding)
    is_coreference = any(line.startswith("#begin document") for line in head)
    require(not is_coreference, f"{path} is a CoNLL-2012 coreference file. {REMEDY}")
    layout = Layout(head, first_rules)
    require(layout.rows, f"{path} has no words. {REMEDY}")
    require(
        not layout.holds_texts,
        f"{path}, line 1: the lines hold whole texts. {REMEDY} For a file of another kind, set `data_format`.",
    )
    word_index, tag_index = layout.choose_columns(path, word_column, column)
    if labelled and tag_index == word_index:
        raise MissingTags(f"{path} has no column of tags. {REMEDY} Separate them by a tab or a space.")
    # WikiANN writes the language before each word, as in "en:Oslo".
    has_prefix = not first_rules and all(_LANGUAGE_PREFIX.match(row[word_index]) for row in layout.full_rows)

    for document, lines in _sentence_lines(path, encoding, layout):
        rows = [layout.cells(path, line, word_index) for line in lines]
        words = tuple(row[word_index] for row in rows)
        if has_prefix:
            words = tuple(map(_without_language, words))
        tags = tuple(row[tag_index].strip() for row in rows) if labelled else None
        yield Sentence(words, tags, document, f"{path}, line {lines[0][0]}")


def read_head(path: Path, encoding: str | None) -> list[str]:
    """Reads the first lines of a file, from which its layout is judged."""
    require(not path.is_fifo(), f"{path} is a pipe, but it is read more than once. Save it to a file first.")
    return [line[:_HEAD_LINE_LENGTH] for line in islice(read_lines(path, encoding), _HEAD_LINES)]


def read_blocks(
    path: Path, encoding: str | None, is_comment: Callable[[str], bool], spaces_are_words: bool = False
) -> Iterator[tuple[int, list[Line]]]:
    """Streams each run of lines between empty ones, with the number of its document.

    `is_comment` is asked only of lines before a run's first word. With `spaces_are_words`, a line that holds only
    unusual white space, such as a no-break space, is a word and does not end the run.
    """
    block: list[Line] = []
    document = next_document = 0
    for number, line in enumerate(read_lines(path, encoding), 1):
        line = line.rstrip(" \t\n")
        starts_document = line.startswith(("-DOCSTART-", "# newdoc"))
        is_empty = not line or (line.isspace() and not spaces_are_words)
        if block and (starts_document or is_empty):
            yield document, block
            block = []
            next_document = document + 1
        if starts_document:
            document = next_document
        elif not is_empty:
            is_skipped = METADATA_LINE.match(line) if block else is_comment(line)
            if not is_skipped:
                block.append((number, line))
    if block:
        yield document, block


def sentence_lines(words: Sequence[str], *tag_columns: Sequence[str]) -> str:
    """Formats one sentence as tab-separated lines, with the empty line that ends it."""
    rows = zip(words, *tag_columns, strict=True)
    return "".join("\t".join(re.sub(r"[\t\r\n]", " ", cell) for cell in row) + "\n" for row in rows) + "\n"


def _sentence_lines(path: Path, encoding: str | None, layout: Layout) -> Iterator[tuple[int, list[Line]]]:
    """Streams each sentence's document number and lines, without the header."""
    blocks = read_blocks(path, encoding, layout.is_comment, spaces_are_words=layout.width == 1)
    for index, (document, lines) in enumerate(blocks):
        first = lines[0][1]
        is_header_of_numbers = layout.has_sentence_numbers and not first.split()[0].isdecimal()
        if index == 0 and (first == layout.header or is_header_of_numbers):
            lines = lines[1:]
        if layout.has_sentence_numbers:
            for _, sentence in groupby(lines, lambda line: line[1].split()[0]):
                yield document, list(sentence)
        elif lines:
            yield document, lines


def _without_language(word: str) -> str:
    prefix = _LANGUAGE_PREFIX.match(word)
    return word[prefix.end() :] if prefix else word
