"""Tagged sentences in a table: a word on each row, or a sentence on each row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise

from lmjax.common.errors import require
from lmjax.data.formats.tagging.conll import Sentence
from lmjax.data.formats.tagging.tagged_file import TaggedFile, first_named
from lmjax.data.formats.tagging.word_lists import TAG_KEYS, WORD_KEYS
from lmjax.data.tables.cells import parse_list
from lmjax.data.tables.reader import Row

WORD_COLUMNS = ("word", "token", "words", "tokens", "text", "sentence")
TAG_COLUMNS = ("tag", "label", "tags", "labels", "ner", "ner_tag", "ner_tags", "ner_label", "word_labels", "entity")
_NUMBER = r"[\s_.-]*(#|id|idx|index|no|nr|num|number)[.:]?"
_SENTENCE_COLUMN = re.compile(rf"sentence|(sentence|sent|s){_NUMBER}", re.IGNORECASE)
_OTHER_NUMBERS = re.compile(rf"[a-z]*{_NUMBER}", re.IGNORECASE)
_DOCUMENT_COLUMN = re.compile(rf"(doc|document)({_NUMBER})?", re.IGNORECASE)
_FIRST_RELEASE_SENTENCE_COLUMNS = ("sentence", "sentence #", "sentence_id", "sentence id", "sent_id")
_HEAD_ROWS = 100


def is_sentence_column(name: str) -> bool:
    """Whether a column of this name gives each word's sentence."""
    return bool(_SENTENCE_COLUMN.fullmatch(name.strip()))


def has_words(file: TaggedFile) -> bool:
    """Whether an unlabelled table holds text that is already split into words, and not raw texts."""
    list_of_words, _ = _list_columns(file)
    if list_of_words:
        return True
    column = file.text_column(file.names, ("text", *WORD_COLUMNS))
    if column is None or column.strip().lower() not in ("word", "token", "words", "tokens"):
        return False
    return bool(_sentence_column(file, column)) or not file.needs_text


def read_tagged_rows(file: TaggedFile, labelled: bool = True) -> Iterator[Sentence]:
    """Streams the sentences. A tag that is an integer is given as its digits."""
    list_of_words, list_of_tags = _list_columns(file)
    name_to_report = file.text if file.needs_text else "word"  # The table reader refuses it as missing.
    words = list_of_words or file.text_column(file.names, WORD_COLUMNS) or name_to_report
    columns = [words]
    if labelled:
        columns.append(tag_column(file, list_of_tags))

    if list_of_words or _holds_sentences(file, columns):
        return (_sentence_in(row) for row in file.rows(columns, keep_empty=not labelled))
    return _sentences_of_word_rows(file, columns)


def word_rows(file: TaggedFile) -> Iterator[Row]:
    """Streams a table that has a word on each row, with all its columns. Any other table gives no rows.

    A row's one cell is its word. A blank line between sentences is given as an empty row.
    """
    column = file.text_column(file.names, WORD_COLUMNS)
    if column is None or _list_columns(file)[0] or _holds_sentences(file, [column]):
        return
    previous = None
    for row in file.rows([column], keep_empty=True, keep_all_columns=True):
        if previous and row.line > previous.line + 1 and not file.is_json_array:
            yield replace(row, cells=("",), all_columns=[(name, None) for name, _ in row.all_columns])
        yield row
        previous = row


def _holds_sentences(file: TaggedFile, columns: Sequence[str]) -> bool:
    """Whether most rows have several words or tags in each of the columns."""
    head = [row.cells for row in islice(file.rows(columns), _HEAD_ROWS)]
    rows_with_sentences = sum(all(len(_items(cell, ",")) > 1 for cell in cells) for cells in head)
    return 2 * rows_with_sentences >= len(head) and not file.reading.uses_v1_rules


def tag_column(file: TaggedFile, list_of_tags: str | None = None) -> str:
    """The name of the column of tags."""
    return file.label or list_of_tags or _list_columns(file)[1] or first_named(file.names, TAG_COLUMNS) or "tag"


def _list_columns(file: TaggedFile) -> tuple[str | None, str | None]:
    """The columns of words and of tags whose cells are lists, where there are such."""
    if file.reading.uses_v1_rules:
        return None, None
    usual = {file.text.lower(), *WORD_KEYS, *TAG_KEYS}
    names = [name for name in file.names if name.strip().lower() in usual]
    head = [row.cells for row in islice(file.rows(names), _HEAD_ROWS)] if names else []
    lists = []
    for name, cells in zip(names, zip(*head, strict=True), strict=False):
        if 2 * sum(map(_is_list, cells)) > sum(map(bool, cells)):
            lists.append(name)
    return file.text_column(lists, WORD_KEYS), first_named(lists, TAG_KEYS)


def _is_list(cell: str) -> bool:
    return cell.startswith("[") and cell.endswith("]") and parse_list(cell) is not None


def _items(cell: str, other_separator: str = " ") -> tuple[str, ...]:
    """The words or tags in a cell: a list, or a text with spaces between them."""
    if _is_list(cell):
        return tuple(map(str, parse_list(cell) or ()))
    if " " not in cell:
        return tuple(cell.replace(other_separator, " ").split())
    return tuple(cell.split())


def _sentence_in(row: Row) -> Sentence:
    """Reads a row that holds a whole sentence: its words, and its tags if there is a second cell."""
    words = _items(row.cells[0])
    if len(row.cells) == 1:
        return Sentence(words, None, 0, row.where)
    tags = _items(row.cells[1])
    if len(tags) < len(words):
        tags = _items(row.cells[1], ",")
    require(len(words) == len(tags), f"{row.where}: {len(words)} words have {len(tags)} tags. Give one a word.")
    return Sentence(words, tags, 0, row.where)


def _sentence_column(file: TaggedFile, word_column: str) -> str | None:
    """The column whose value changes where a sentence starts."""
    names = [name for name in file.names if name != word_column]
    if file.reading.uses_v1_rules:
        return first_named(names, _FIRST_RELEASE_SENTENCE_COLUMNS)
    if named := list(filter(is_sentence_column, names)):
        # A column called just "sentence" may hold the sentence's text, so one such as "sentence_id" is preferred.
        return min(named, key=lambda name: name.strip().lower() == "sentence")
    # Under a name such as `id` or `doc_id`, numbers are those of texts if they repeat, and else those of words.
    # Under any other name they must also count up.
    for name in sorted(names, key=lambda name: not _OTHER_NUMBERS.fullmatch(name)):
        numbers = [row.cells[0] for row in islice(file.rows([name, word_column]), _HEAD_ROWS)]
        repeats = sum(following in (number, "") for number, following in pairwise(numbers))
        may_number = _OTHER_NUMBERS.fullmatch(name) or (name.lower() not in TAG_COLUMNS and _count_up(numbers))
        if 2 * repeats >= len(numbers) and may_number:
            return name
    return None


def _count_up(cells: Sequence[str]) -> bool:
    numbers = [int(cell[:18]) for cell in cells if cell.isdecimal()]
    return len(numbers) == sum(map(bool, cells)) and len(set(numbers)) > 1 and numbers == sorted(numbers)


def _sentences_of_word_rows(file: TaggedFile, columns: Sequence[str]) -> Iterator[Sentence]:
    """Streams the sentences of a table with a word on each row.

    A new value in the column of sentences starts a sentence. Without such a column, an empty row does.
    """
    number_column = _sentence_column(file, columns[0])
    ignores_gaps = number_column is not None and is_sentence_column(number_column)
    is_labelled = len(columns) > 1
    rows: list[Row] = []
    number = ""
    document = ""
    follows_empty_row = False
    numbering = [name for name in file.names if _DOCUMENT_COLUMN.fullmatch(name) and name != number_column][:1]
    has_documents = bool(numbering) and not file.reading.uses_v1_rules
    if number_column:
        numbering.append(number_column)
    for row in file.rows([*columns, *numbering]):
        if not any(row.cells[: len(columns)]) and (is_labelled or not number_column):
            follows_empty_row = True
            continue
        require(not is_labelled or row.cells[1], f"{row.where}: the word has no tag. Complete or remove the row.")
        # The first release took any row with several tags for a sentence.
        is_sentence = file.reading.uses_v1_rules and is_labelled and len(row.cells[1].split()) > 1
        has_new_number = number_column is not None and row.cells[-1] not in ("", number)
        if has_documents and row.cells[len(columns)] not in ("", document):  # Each may number its sentences from 1.
            document = row.cells[len(columns)]
            has_new_number = True
        follows_blank_line = bool(rows) and row.line > rows[-1].line + 1 and not file.is_json_array
        follows_gap = (follows_empty_row or follows_blank_line) and not ignores_gaps
        follows_empty_row = False
        if rows and (is_sentence or has_new_number or follows_gap):
            yield _joined(rows, is_labelled)
            rows = []
        if not rows:
            number = row.cells[-1]
        if is_sentence:
            yield _sentence_in(row)
        else:
            rows.append(row)
    if rows:
        yield _joined(rows, is_labelled)


def _joined(rows: Sequence[Row], is_labelled: bool) -> Sentence:
    tags = tuple(row.cells[1] for row in rows) if is_labelled else None
    return Sentence(tuple(row.cells[0] for row in rows), tags, 0, rows[0].where)
