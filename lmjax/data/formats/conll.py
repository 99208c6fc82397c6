"""Tagged sentences: CoNLL columns, CoNLL-U, and JSON Lines of words and tags."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from lmjax.data.files import plain_suffix, read_lines
from lmjax.data.formats.fields import Fields, is_json, read_objects, text_start
from lmjax.errors import UserError, require

_HEAD_LINES = 2000
_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes")
_CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_WORD_KEYS = ("tokens", "words")
_TAG_KEYS = ("ner_tags", "tags", "labels")
_ENTITY_TAG = re.compile(r"O|[BIESLU](-\S+)?")
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
_METADATA = re.compile(r"# (newdoc|newpar|id |[\w. -]+ =( |$))")
_HEADER = re.compile(r"(word|token)s?\s(.*\s)?(ner[_ ]?)?(tag|label|ner)s?", re.IGNORECASE)
_COLUMNS = "Give one word and its tag on each line, and an empty line after each sentence."
_JSON = 'Give rows such as {"tokens": ["Ann", "left"], "ner_tags": ["B-PER", "O"]}, with the tags by name.'


class Sentence(NamedTuple):
    """`document` counts from 0, and stays 0 in a file that marks no documents."""

    words: tuple[str, ...]
    tags: tuple[str, ...] | None
    document: int
    where: str


def read_sentences(
    path: Path, encoding: str | None = None, column: str | None = None, labelled: bool = True
) -> Iterator[Sentence]:
    """Streams the sentences. `column` picks the tags: a number from 1, a CoNLL-U column's name, or a JSON key."""
    require(not path.is_fifo(), f"{path} is a pipe, but it is read more than once. Save it to a file first.")
    if is_json(path, encoding):
        yield from (_from_json(record, column, labelled) for record in read_objects(path, encoding, _JSON))
        return
    head = list(islice(read_lines(path, encoding), _HEAD_LINES))
    require(
        not any(line.startswith("#begin document") for line in head),
        f"{path} is a CoNLL-2012 coreference file. {_COLUMNS}",
    )
    layout = _Layout(head)
    require(layout.rows, f"{path} has no words. {_COLUMNS}")
    require(not layout.holds_texts, f"{path}, line 1: the lines hold whole texts. {_COLUMNS}")
    yield from _from_columns(path, encoding, layout, layout.tag_index(path, column) if labelled else None)


def is_conll(path: Path, encoding: str | None = None) -> bool:
    """Whether a file holds sentences that are split into words, rather than a raw text on each line."""
    if plain_suffix(path) in _SUFFIXES:
        return True
    if is_json(path, encoding):
        first = next(read_objects(path, encoding, _JSON))
        return any(isinstance(first.values.get(key), list) for key in _WORD_KEYS)
    head = text_start(path, encoding).split("\n")[:_HEAD_LINES]
    layout = _Layout(head)
    if not layout.rows or layout.holds_texts or fmean(len(row) == layout.width for row in layout.rows) < 0.75:
        return False
    is_numbered = layout.conllu or (layout.indexed and len(layout.blocks) > 1)
    if is_numbered or layout.entities or any(line.startswith("-DOCSTART-") for line in head):
        return True
    ends_in_tags = fmean(not any(map(str.islower, row[-1])) for row in layout.rows) > 0.9
    if layout.width > layout.word_index + 1 and not ends_in_tags:
        return False
    has_sentences = any({".", "!", "?"} & set(block[-1][:2]) for block in layout.blocks)
    is_list_of_names = layout.width == 1 and not any(row[0].islower() for row in layout.rows)
    has_sentences |= not is_list_of_names and 1 < len(layout.blocks) <= len(layout.rows) / 2
    return has_sentences and fmean(len(row[0]) for row in layout.rows) < 10


def is_conllu(path: Path, encoding: str | None = None) -> bool:
    """Whether a file has the ten columns of CoNLL-U and CoNLL-X."""
    require(not path.is_fifo(), f"{path} is a pipe, but it is read more than once. Save it to a file first.")
    return _Layout(list(islice(read_lines(path, encoding), _HEAD_LINES))).conllu


def sentence_lines(words: Sequence[str], *tag_columns: Sequence[str]) -> str:
    """One sentence as tab-separated lines, and the empty line that ends it."""
    rows = zip(words, *tag_columns, strict=True)
    return "".join("\t".join(re.sub(r"[\t\r\n]", " ", cell) for cell in row) + "\n" for row in rows) + "\n"


class _Layout:
    """How a file's lines are laid out, judged from the first of them."""

    def __init__(self, head: Sequence[str]) -> None:
        lines = [line.rstrip(" \t\n") for line in head if not line.startswith("-DOCSTART-")]
        # A line that starts with "#" may be a word or a comment, so it is no evidence unless there is no other.
        plain = [line for line in lines if not line.startswith("#")]
        lines = plain if any(plain) else [line for line in lines if not _METADATA.match(line)]
        self.tabbed = 2 * sum("\t" in line for line in lines) > sum(map(bool, lines))
        self.blocks = [[self.split(line) for line in block] for filled, block in groupby(lines, bool) if filled]
        self.rows = [row for block in self.blocks for row in block]
        self.width = max(Counter(map(len, self.rows)).most_common(1), default=(1, 0))[0]
        self.indexed = self.width > 1 and _mostly(map(_counts_up, self.blocks))
        self.indexed &= self.width > 2 or len(self.rows) > len(self.blocks)
        self.conllu = self.indexed and self.width == len(_CONLLU_COLUMNS)
        self.word_index = int(self.indexed)
        self.entities = self.width > 1 and _mostly(_ENTITY_TAG.fullmatch(row[-1]) for row in self.rows)
        self.holds_texts = _mostly(map(self._is_text, self.rows))

    def split(self, line: str) -> list[str]:
        if self.tabbed and "\t" in line:
            word, *others = re.split(r"\t+", line.lstrip("\t"))
            return [word.strip(" ") or word, *(cell.strip(" ") or cell for cell in others)]
        return re.split(r"[ \t]+", line.lstrip(" \t"))

    def is_comment(self, line: str) -> bool:
        """Whether a line that stands before a sentence's first word is a comment, and not the word "#" or a hashtag."""
        if not line.startswith("#"):
            return False
        if self.indexed or _METADATA.match(line):
            return True
        cells = self.split(line)
        if len(cells) == 1:
            return self.width > 1 and not any(map(str.isalnum, line))
        if "\t" in line and self.tabbed and len(cells) == self.width:
            return False
        return self.tabbed or len(cells) != self.width or (self.entities and not _ENTITY_TAG.fullmatch(cells[-1]))

    def tag_index(self, path: Path, column: str | None) -> int:
        first = self.word_index + 1
        require(self.width > first, f"{path} has no column of tags. {_COLUMNS} Separate them by a tab or a space.")
        if column is None:
            return _CONLLU_COLUMNS.index("upos") if self.conllu else self.width - 1 - self._ends_in_nested_entities()
        choices = {str(index + 1): index for index in range(first, self.width)}
        if self.conllu:
            choices |= {name: index for index, name in enumerate(_CONLLU_COLUMNS) if index >= first}
        key = column.strip().lower()
        require(key in choices, f"{path} has no tags in a column {column!r}. Choose one of {', '.join(choices)}.")
        return choices[key]

    def _is_text(self, row: Sequence[str]) -> bool:
        """Whether a line is running text: a cell of many words, or many cells that do not come in sentences."""
        if self.tabbed:
            return any(cell.count(" ") > 2 for cell in row[:2])
        return len(row) > 4 and not (self.indexed or self.entities) and len(self.blocks) in (1, len(self.rows))

    def _ends_in_nested_entities(self) -> bool:
        """GermEval's columns are the index, the word, the entities, and the few entities inside those."""
        if not (self.indexed and self.entities and self.width == 4):
            return False
        pairs = [row[2:] for row in self.rows if len(row) == 4]
        nested = all(_ENTITY_TAG.fullmatch(outer) and (outer != "O" or inner == "O") for outer, inner in pairs)
        return nested and not any(outer.endswith("-NP") for outer, _ in pairs)


def _mostly(answers: Iterable[object]) -> bool:
    counts = Counter(map(bool, answers))
    return counts[True] > 2 * counts[False]


def _counts_up(block: Sequence[Sequence[str]]) -> bool:
    firsts = [row[0] for row in block if not _NOT_A_WORD.fullmatch(row[0])]
    return any(firsts == [str(start + index) for index in range(len(firsts))] for start in (0, 1)) and bool(firsts)


def _blocks(path: Path, encoding: str | None, layout: _Layout) -> Iterator[list[tuple[int, str]] | None]:
    """The numbered lines of each sentence, and None where a document starts."""
    block: list[tuple[int, str]] = []
    may_be_header = True
    for number, line in enumerate(read_lines(path, encoding), 1):
        line = line.rstrip(" \t\n")
        starts_document = line.startswith(("-DOCSTART-", "# newdoc"))
        if starts_document or not (line.strip() if layout.width > 1 else line):
            if block:
                yield block
            if starts_document:
                yield None
            block = []
        elif not (_METADATA.match(line) if block else layout.is_comment(line)):
            if not (may_be_header and _HEADER.fullmatch(line)):
                block.append((number, line))
            may_be_header = False
    if block:
        yield block


def _from_columns(path: Path, encoding: str | None, layout: _Layout, tag_index: int | None) -> Iterator[Sentence]:
    document, next_document, found = 0, 0, False
    for block in _blocks(path, encoding, layout):
        if block is None:
            document = next_document
            continue
        rows = []
        for number, line in block:
            cells = layout.split(line) if layout.width > 1 else [line.strip(" \t")]
            if layout.conllu and _NOT_A_WORD.fullmatch(cells[0]):
                continue
            if len(cells) != layout.width:
                raise UserError(
                    f"{path}, line {number}: {line[:60]!r} has {len(cells)} columns, not {layout.width}. "
                    f"{_COLUMNS} If a word holds a space, separate the columns by tabs."
                )
            rows.append(cells)
        where = f"{path}, line {block[0][0]}"
        require(rows, f"{where}: the sentence has no words. Complete or remove it.")
        tags = None if tag_index is None else tuple(row[tag_index].strip() for row in rows)
        yield Sentence(tuple(row[layout.word_index] for row in rows), tags, document, where)
        next_document, found = document + 1, True
    require(found, f"{path} has no words. {_COLUMNS}")


def _from_json(record: Fields, column: str | None, labelled: bool) -> Sentence:
    def strings(keys: Sequence[str]) -> tuple[str, ...]:
        return tuple(record.items(next((key for key in keys if key in record), keys[0]), str))

    words = strings(_WORD_KEYS)
    require(words, f"{record.where}: the sentence has no words. Complete or remove it.")
    if not labelled:
        return Sentence(words, None, 0, record.where)
    tags = strings([column] if column else _TAG_KEYS)
    require(len(tags) == len(words), f"{record.where}: {len(words)} words have {len(tags)} tags. Give one tag a word.")
    return Sentence(words, tags, 0, record.where)
