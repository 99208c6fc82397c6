"""Reads CoNLL-U and CoNLL-X: ten columns for each word, of which the first is its number."""

import re
from collections.abc import Iterator
from itertools import dropwhile, takewhile
from pathlib import Path

from lmjax.common.errors import UserError, require
from lmjax.data.formats.tagging.conll import read_blocks, read_head
from lmjax.data.formats.tagging.conll_layout import RANGE_OR_EMPTY_NODE, Line, split_at_tabs
from lmjax.data.formats.tagging.tagged_file import MissingTags, Sentence, TaggedFile

_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_FORM = _COLUMNS.index("form")
_FEATS = _COLUMNS.index("feats")
_MISC = _COLUMNS.index("misc")


def matches(file: TaggedFile) -> bool:
    """Returns whether a file of tagged text is CoNLL-U."""
    return is_conllu(file.path, file.options.encoding)


def read_tagged_file(file: TaggedFile, labelled: bool) -> Iterator[Sentence]:
    """Streams a file's sentences, with the tags that the user named or else their parts of speech."""
    return read_conllu(file.path, file.options.encoding, file.label, labelled)


def is_conllu(path: Path, encoding: str | None = None) -> bool:
    """Returns whether the first sentence has ten columns, and numbers its words."""
    lines = (line.strip() for line in read_head(path, encoding) if not line.startswith(("#", "-DOCSTART-")))
    from_first_word = dropwhile(lambda line: not line, lines)
    rows = [_split(line) for line in takewhile(bool, from_first_word)]
    word_rows = [row for row in rows if not RANGE_OR_EMPTY_NODE.fullmatch(row[0])]
    if not word_rows or len(word_rows[0]) != len(_COLUMNS):
        return False
    return [row[0] for row in word_rows[:2]] in (["1"], ["1", "2"], ["0", "1"])


def read_conllu(
    path: Path, encoding: str | None = None, column: str | None = None, labelled: bool = True
) -> Iterator[Sentence]:
    """Streams the sentences, without their multiword ranges and empty nodes.

    `column` is the name or the number of the column of tags, or a key in MISC or FEATS, as "name" is in "name=B-PER".
    """
    key = (column or "upos").strip().lower()
    tag_index = _tag_column_index(key)
    has_seen_key = False
    for document, lines in read_blocks(path, encoding, lambda line: line.startswith("#")):
        first_line_number, _ = lines[0]
        where = f"{path}, line {first_line_number}"
        rows = _word_rows(path, lines)
        require(rows, f"{where}: the sentence has no words. Complete or remove it.")
        tags = None
        if labelled and tag_index is not None:
            tags = tuple(row[tag_index].strip() for row in rows)
        elif labelled:
            values = [_attributes(row).get(key) for row in rows]
            has_seen_key = has_seen_key or any(values)
            tags = tuple(value or "O" for value in values)
        yield Sentence(tuple(row[_FORM] for row in rows), tags, document, where)
    if labelled and tag_index is None and not has_seen_key:
        raise MissingTags(
            f"{path} has no tags in a column {column!r}. Choose one of {', '.join(_COLUMNS[_FORM + 1 :])}, "
            "or a key of MISC, as `label=name` is for name=B-PER."
        )


def _tag_column_index(key: str) -> int | None:
    """Returns the index of the column, after the word's own, that has this name or number from 1."""
    for index in range(_FORM + 1, len(_COLUMNS)):
        if key in (_COLUMNS[index], str(index + 1)):
            return index
    return None


def _split(line: str) -> list[str]:
    if "\t" in line:
        return split_at_tabs(line)
    return re.split(" +", line.lstrip(" "))


def _word_rows(path: Path, lines: list[Line]) -> list[list[str]]:
    """Returns the ten cells of each of a sentence's words."""
    rows = []
    for number, text in lines:
        cells = _split(text)
        if RANGE_OR_EMPTY_NODE.fullmatch(cells[0]):
            continue
        if len(cells) != len(_COLUMNS):
            raise UserError(
                f"{path}, line {number}: {text[:60]!r} has {len(cells)} columns, not the 10 of CoNLL-U. "
                "Write _ in an empty one, and separate them by tabs."
            )
        rows.append(cells)
    return rows


def _attributes(cells: list[str]) -> dict[str, str]:
    """Returns the key=value pairs in FEATS and MISC, by their keys in lower case."""
    attributes = {}
    for pair in [*cells[_FEATS].split("|"), *cells[_MISC].split("|")]:
        key, _, value = pair.partition("=")
        attributes[key.lower()] = value
    return attributes
