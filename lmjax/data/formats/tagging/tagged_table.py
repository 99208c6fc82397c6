"""Reads tagged sentences from a table that has a word on each row, or a sentence on each row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.formats.tagging.tagged_file import Sentence, TaggedFile, first_named
from lmjax.data.formats.tagging.word_lists import TAG_KEYS, WORD_KEYS
from lmjax.data.tables.cells import parse_list
from lmjax.data.tables.reader import Row

WORD_COLUMNS = ("word", "token", "words", "tokens", "text", "sentence")
TAG_COLUMNS = ("tag", "label", "tags", "labels", "ner", "ner_tag", "ner_tags", "ner_label", "word_labels", "entity")
_ID_SUFFIX = r"[\s_.-]*(#|id|idx|index|no|nr|num|number)[.:]?"
_SENTENCE_COLUMN = re.compile(rf"sentence|(sentence|sent|s){_ID_SUFFIX}", re.IGNORECASE)
_ID_COLUMN = re.compile(rf"[a-z]*{_ID_SUFFIX}", re.IGNORECASE)
_DOCUMENT_COLUMN = re.compile(rf"(doc|document)({_ID_SUFFIX})?", re.IGNORECASE)
# lmjax's first release knew only these names. Its runs are resumed with its rules (`uses_v1_rules`).
_V1_SENTENCE_COLUMNS = ("sentence", "sentence #", "sentence_id", "sentence id", "sent_id")
_HEAD_ROWS = 100


class _ListColumns(NamedTuple):
    """The columns whose cells are lists of words and lists of tags. None stands for no such column."""

    words: str | None
    tags: str | None


def is_sentence_column(name: str) -> bool:
    """Returns whether a column of this name says which sentence each word is in."""
    return bool(_SENTENCE_COLUMN.fullmatch(name.strip()))


def has_words(file: TaggedFile) -> bool:
    """Returns whether an unlabelled table holds text that is already split into words, and not raw texts."""
    if _find_list_columns(file).words:
        return True
    column = file.text_column(file.names, ("text", *WORD_COLUMNS))
    if column is None or column.strip().lower() not in ("word", "token", "words", "tokens"):
        return False
    return bool(_find_sentence_column(file, column)) or not file.needs_text


def read_tagged_file(file: TaggedFile, labelled: bool) -> Iterator[Sentence]:
    """Streams the sentences. A tag that is an integer is returned as its digits."""
    list_columns = _find_list_columns(file)
    word_column = list_columns.words or file.text_column(file.names, WORD_COLUMNS)
    if not word_column:  # The table reader will report this name as missing.
        word_column = file.text if file.needs_text else "word"
    columns = [word_column]
    if labelled:
        columns.append(find_tag_column(file))

    if list_columns.words or _holds_sentences(file, columns):
        return map(_parse_sentence_row, file.rows(columns, keep_empty=not labelled))
    return _group_word_rows(file, columns)


def find_tag_column(file: TaggedFile) -> str:
    """Returns the name of the column of tags: the user's, or else a usual one. The table may lack it."""
    return file.label or _find_list_columns(file).tags or first_named(file.names, TAG_COLUMNS) or "tag"


def word_rows(file: TaggedFile) -> Iterator[Row]:
    """Streams a table that has a word on each row, with all its columns. Any other table yields no rows.

    A row's one cell is its word. A blank line between sentences is yielded as an empty row.
    """
    column = file.text_column(file.names, WORD_COLUMNS)
    if column is None or _find_list_columns(file).words or _holds_sentences(file, [column]):
        return
    previous = None
    for row in file.rows([column], keep_empty=True, keep_all_columns=True):
        if previous and _has_blank_line_between(previous, row, file):
            yield replace(row, cells=("",), all_columns=[(name, None) for name, _ in row.all_columns])
        yield row
        previous = row


def _read_head(file: TaggedFile, columns: Sequence[str]) -> list[tuple[str, ...]]:
    return [row.cells for row in islice(file.rows(columns), _HEAD_ROWS)]


def _holds_sentences(file: TaggedFile, columns: Sequence[str]) -> bool:
    """Returns whether most rows have several words or tags in each of the columns."""
    head = _read_head(file, columns)
    num_sentences = sum(map(_has_several_items, head))
    return 2 * num_sentences >= len(head) and not file.reading.uses_v1_rules


def _has_several_items(cells: Sequence[str]) -> bool:
    return all(len(_split_cell(cell, other_separator=",")) > 1 for cell in cells)


def _find_list_columns(file: TaggedFile) -> _ListColumns:
    if file.reading.uses_v1_rules:
        return _ListColumns(None, None)
    usual_names = {file.text.lower(), *WORD_KEYS, *TAG_KEYS}
    names = [name for name in file.names if name.strip().lower() in usual_names]
    if not names:
        return _ListColumns(None, None)
    head = _read_head(file, names)
    list_names = []
    for index, name in enumerate(names):
        filled_cells = [cells[index] for cells in head if cells[index]]
        num_lists = sum(parse_list(cell) is not None for cell in filled_cells)
        if 2 * num_lists > len(filled_cells):
            list_names.append(name)
    return _ListColumns(file.text_column(list_names, WORD_KEYS), first_named(list_names, TAG_KEYS))


def _split_cell(cell: str, other_separator: str = " ") -> tuple[str, ...]:
    """Returns the words or tags in a cell: a list, or a text with spaces or else `other_separator` between them."""
    items = parse_list(cell)
    if items is not None:
        return tuple(items)
    if " " not in cell:
        cell = cell.replace(other_separator, " ")
    return tuple(cell.split())


def _parse_sentence_row(row: Row) -> Sentence:
    """Reads a row that holds a whole sentence: its words, and its tags if there is a second cell."""
    words = _split_cell(row.cells[0])
    if len(row.cells) == 1:
        return Sentence(words, None, 0, row.where)
    tags = _split_cell(row.cells[1])
    if len(tags) < len(words):
        tags = _split_cell(row.cells[1], other_separator=",")
    require(len(words) == len(tags), f"{row.where}: {len(words)} words have {len(tags)} tags. Give each word one tag.")
    return Sentence(words, tags, 0, row.where)


def _find_sentence_column(file: TaggedFile, word_column: str) -> str | None:
    """Returns the column whose value changes where a sentence starts, if there is one."""
    names = [name for name in file.names if name != word_column]
    if file.reading.uses_v1_rules:
        return first_named(names, _V1_SENTENCE_COLUMNS)
    sentence_names = [name for name in names if is_sentence_column(name)]
    if sentence_names:
        # A column called just "sentence" may hold the sentence's text, so one such as "sentence_id" is preferred.
        return min(sentence_names, key=lambda name: name.strip().lower() == "sentence")

    # A column such as "id" or "doc_id" numbers the sentences if its values repeat, and else it numbers the words.
    # A column of any other name counts only if its values also count up.
    id_names = [name for name in names if _ID_COLUMN.fullmatch(name)]
    other_names = [name for name in names if name not in id_names]
    for name in [*id_names, *other_names]:
        numbers = [number for number, _ in _read_head(file, [name, word_column])]
        num_repeats = sum(following in (number, "") for number, following in pairwise(numbers))
        may_be_ids = name in id_names or (name.lower() not in TAG_COLUMNS and _counts_up(numbers))
        if may_be_ids and 2 * num_repeats >= len(numbers):
            return name
    return None


def _find_document_column(file: TaggedFile, sentence_column: str | None) -> str | None:
    return next((name for name in file.names if _DOCUMENT_COLUMN.fullmatch(name) and name != sentence_column), None)


def _counts_up(cells: Sequence[str]) -> bool:
    """Returns whether the filled cells are whole numbers that never decrease and are not all equal."""
    filled_cells = [cell for cell in cells if cell]
    if not all(cell.isdecimal() for cell in filled_cells):
        return False
    numbers = [int(cell[:18]) for cell in filled_cells]
    return len(set(numbers)) > 1 and numbers == sorted(numbers)


def _group_word_rows(file: TaggedFile, columns: Sequence[str]) -> Iterator[Sentence]:
    """Streams the sentences of a table with a word on each row. `columns` are the word's and, if wanted, the tag's.

    A new value in the column of sentences or of documents starts a sentence. So does an empty row or a blank line,
    unless a column is named for the sentences.
    """
    labelled = len(columns) > 1
    uses_v1_rules = file.reading.uses_v1_rules
    sentence_column = _find_sentence_column(file, columns[0])
    document_column = _find_document_column(file, sentence_column)
    id_columns = [name for name in (document_column, sentence_column) if name]
    splits_at_documents = document_column is not None and not uses_v1_rules
    splits_at_gaps = not (sentence_column and is_sentence_column(sentence_column))

    rows: list[Row] = []
    sentence_id = ""
    document_id = ""
    follows_empty_row = False
    # A row's cells are the word, the tag, the document's id and the sentence's id. All but the word may be absent.
    for row in file.rows([*columns, *id_columns]):
        if not any(row.cells[: len(columns)]) and (labelled or not sentence_column):
            follows_empty_row = True
            continue
        if labelled and not row.cells[1]:
            raise UserError(f"{row.where}: the word has no tag. Complete or remove the row.")
        # lmjax's first release took any row with several tags for a whole sentence.
        is_whole_sentence = uses_v1_rules and labelled and len(row.cells[1].split()) > 1

        starts_sentence = is_whole_sentence
        if sentence_column and row.cells[-1] not in ("", sentence_id):
            starts_sentence = True
        if splits_at_documents and row.cells[len(columns)] not in ("", document_id):
            document_id = row.cells[len(columns)]
            starts_sentence = True  # Each document may number its sentences from 1.
        if splits_at_gaps and rows and (follows_empty_row or _has_blank_line_between(rows[-1], row, file)):
            starts_sentence = True
        follows_empty_row = False

        if rows and starts_sentence:
            yield _rows_to_sentence(rows, labelled)
            rows = []
        if not rows:
            sentence_id = row.cells[-1]
        if is_whole_sentence:
            yield _parse_sentence_row(row)
        else:
            rows.append(row)
    if rows:
        yield _rows_to_sentence(rows, labelled)


def _has_blank_line_between(previous: Row, row: Row, file: TaggedFile) -> bool:
    return row.line > previous.line + 1 and not file.is_json_array


def _rows_to_sentence(rows: Sequence[Row], labelled: bool) -> Sentence:
    words = tuple(row.cells[0] for row in rows)
    if not labelled:
        return Sentence(words, None, 0, rows[0].where)
    return Sentence(words, tuple(row.cells[1] for row in rows), 0, rows[0].where)
