"""Reads and writes CoNLL columns: a word and its tag on each line, and an empty line after each sentence."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

from lmjax.common.errors import require
from lmjax.data.formats.tagging.conll_layout import METADATA_LINE, REMEDY, ConllLayout, Line
from lmjax.data.formats.tagging.tagged_file import MissingTags, Sentence, TaggedFile
from lmjax.data.text_files import read_lines

SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes", ".bmes", ".bilou")

_HEAD_LINES = 2000
_HEAD_LINE_LENGTH = 10_000
_LANGUAGE_PREFIX = re.compile(r"([a-z]{2,3}(-[a-z]+)*|simple):")


def read_tagged_file(file: TaggedFile, labelled: bool) -> Iterator[Sentence]:
    """Streams a file's sentences, from the columns that the user named or else those that its layout shows."""
    return read_sentences(
        file.path,
        file.options.encoding,
        column=file.label if labelled else None,
        labelled=labelled,
        word_column=file.text if file.needs_text else None,
        uses_v1_rules=file.reading.uses_v1_rules,
    )


def read_sentences(
    path: Path,
    encoding: str | None = None,
    column: str | None = None,
    labelled: bool = True,
    word_column: str | None = None,
    uses_v1_rules: bool = False,
) -> Iterator[Sentence]:
    """Streams the sentences. `column`, which holds the tags, and `word_column` are numbers from 1 or header names.

    With `uses_v1_rules`, the columns are chosen as lmjax's first release chose them, for resuming its runs.
    """
    head = read_head(path, encoding)
    is_coreference = any(line.startswith("#begin document") for line in head)
    require(not is_coreference, f"{path} is a CoNLL-2012 coreference file. {REMEDY}")
    layout = ConllLayout(head, uses_v1_rules)
    require(layout.rows, f"{path} has no words. {REMEDY}")
    require(
        not layout.holds_texts,
        f"{path}, line 1: the lines hold whole texts. {REMEDY} For a file of another kind, set `data_format`.",
    )
    word_index, tag_index = layout.choose_columns(path, word_column, column)
    if labelled and tag_index == word_index:
        raise MissingTags(f"{path} has no column of tags. {REMEDY} Separate them by a tab or a space.")
    # WikiANN writes the language before each word, as in "en:Oslo".
    has_languages = not uses_v1_rules and all(_LANGUAGE_PREFIX.match(row[word_index]) for row in layout.full_rows)

    for document, lines in _read_sentence_lines(path, encoding, layout):
        rows = [layout.cells(path, line, word_index) for line in lines]
        words = tuple(row[word_index] for row in rows)
        if has_languages:
            words = tuple(map(_remove_language, words))
        tags = None
        if labelled:
            tags = tuple(row[tag_index].strip() for row in rows)
        first_line_number, _ = lines[0]
        yield Sentence(words, tags, document, f"{path}, line {first_line_number}")


def read_head(path: Path, encoding: str | None) -> list[str]:
    """Reads the first lines of a file, from which its layout is judged."""
    require(not path.is_fifo(), f"{path} is a pipe, but it is read more than once. Save it to a file first.")
    return [line[:_HEAD_LINE_LENGTH] for line in islice(read_lines(path, encoding), _HEAD_LINES)]


def read_blocks(
    path: Path, encoding: str | None, is_comment: Callable[[str], bool], spaces_are_words: bool = False
) -> Iterator[tuple[int, list[Line]]]:
    """Streams `(document number, lines)` for each block of lines between empty ones.

    `is_comment` is asked only of lines before a block's first word. With `spaces_are_words`, a line that holds only
    unusual white space, such as a no-break space, is a word and does not end the block.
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
    lines = []
    for row in zip(words, *tag_columns, strict=True):
        cells = [re.sub(r"[\t\r\n]", " ", cell) for cell in row]
        lines.append("\t".join(cells) + "\n")
    return "".join(lines) + "\n"


def _read_sentence_lines(path: Path, encoding: str | None, layout: ConllLayout) -> Iterator[tuple[int, list[Line]]]:
    """Streams each sentence's document number and lines, without the file's header."""
    blocks = read_blocks(path, encoding, layout.is_comment, spaces_are_words=layout.width == 1)
    for index, (document, lines) in enumerate(blocks):
        if index == 0 and _is_header(lines[0], layout):
            lines = lines[1:]
        if layout.has_sentence_numbers:
            for _, sentence in groupby(lines, _first_cell):
                yield document, list(sentence)
        elif lines:
            yield document, lines


def _is_header(line: Line, layout: ConllLayout) -> bool:
    _, text = line
    return text == layout.header or (layout.has_sentence_numbers and not _first_cell(line).isdecimal())


def _first_cell(line: Line) -> str:
    _, text = line
    return text.split()[0]


def _remove_language(word: str) -> str:
    prefix = _LANGUAGE_PREFIX.match(word)
    if prefix:
        return word[prefix.end() :]
    return word
