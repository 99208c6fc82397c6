"""Works out what the columns of a CoNLL file hold, and splits its lines into those columns."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, groupby, pairwise
from pathlib import Path

from lmjax.common.errors import UserError, require
from lmjax.data.formats.tagging.tag_spelling import TagSet, starts_with_role
from lmjax.data.formats.tagging.tagged_file import MissingTags

REMEDY = "Give one word and its tag on each line, and an empty line after each sentence."
METADATA_LINE = re.compile(r"# (newdoc|newpar|id |[\w. -]+ =( |$))")
RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")
"""The number of a CoNLL-U line that is no word of its own, such as 1-2 or 5.1."""

_HEADER = re.compile(r"(word|token)s?\s(.*\s)?(ner[_ ]?)?(tag|label|ner|ne|entity|bio|iob)s?", re.IGNORECASE)
_SENTENCE_ENDS = {".", "!", "?", "。", "！", "？", "।"}

Line = tuple[int, str]
"""A line's number and its text."""


class ConllLayout:
    """What a CoNLL file's columns hold, judged from its first lines.

    With `uses_v1_rules`, the columns are judged as lmjax's first release judged them, for resuming its runs.
    """

    header: str | None
    """The first line, if it names the columns."""
    blocks: list[list[list[str]]]
    """The runs of rows between empty lines."""
    rows: list[list[str]]
    """The lines split into cells, without comments and the header."""
    width: int
    """The usual number of cells in a row."""
    full_rows: list[list[str]]
    """The rows that have `width` cells."""

    def __init__(self, head: Sequence[str], uses_v1_rules: bool = False) -> None:
        self._uses_v1_rules = uses_v1_rules
        self._has_document_starts = any(line.startswith("-DOCSTART-") for line in head)
        lines = _remove_comments(head)
        filled_lines = [line for line in lines if line]
        self.uses_tabs = 2 * sum("\t" in line for line in filled_lines) > len(filled_lines)

        self.header = None
        if filled_lines and _HEADER.fullmatch(filled_lines[0]):
            self.header = filled_lines[0]
            lines.remove(self.header)
        self.blocks = [list(map(self._split, block)) for is_filled, block in groupby(lines, bool) if is_filled]
        self.rows = list(chain.from_iterable(self.blocks))

        # An entity's type may hold a space, so the lines tagged O tell the number of columns best.
        outside_rows = [row for row in self.rows if len(row) > 1 and row[-1] in ("O", "o")]
        width_counts = Counter(map(len, outside_rows or self.rows))
        self.width = max(width_counts, key=lambda width: width_counts[width], default=1)
        self.full_rows = [row for row in self.rows if len(row) == self.width]

        self._last_column_tags = TagSet.of(row[-1] for row in self.rows if len(row) > 1)
        self.has_tags_last = _mostly(self._last_column_tags.is_entity_tag(row[-1]) for row in self.rows)
        self.has_tags_first = not uses_v1_rules and self._first_column_has_tags()
        self.has_word_numbers = self._first_column_counts_words()
        self.has_sentence_numbers = (
            not uses_v1_rules and not self.has_word_numbers and self._first_column_counts_sentences()
        )

    @property
    def has_even_columns(self) -> bool:
        """Whether nearly all lines have the same few columns, as lines of running text seldom do."""
        num_regular = len(self.full_rows) + sum(map(self._has_space_in_type, self.rows))
        return bool(self.rows) and not self.holds_texts and num_regular >= 0.75 * len(self.rows)

    @property
    def holds_texts(self) -> bool:
        """Whether the lines are running text: cells of many words, or many cells that do not come in sentences."""
        if self.uses_tabs:
            return _mostly(map(_starts_with_phrase, self.rows))
        has_sentences = len(self.blocks) not in (1, len(self.rows))
        if self.has_word_numbers or self.has_tags_last or has_sentences:
            return False
        return _mostly(len(row) > 4 for row in self.rows)

    def is_conll(self, known_tags: Collection[str] = ()) -> bool:
        """Returns whether the lines show what raw text does not: tags, numbered words, or full stops as words."""
        if not self.has_even_columns:
            return False
        has_sentences = len(self.blocks) > 1
        if self._has_document_starts or self.header or self._has_full_stops():
            return True
        if self.has_word_numbers and self.uses_tabs and has_sentences:
            return True
        # A tag such as "B-PER", with both a prefix and a type, settles it.
        if self.has_tags_last and any(len(tag) > 1 for tag in self._last_column_tags.with_role):
            return True
        # A raw line may end in a lone letter or in a tag's name too, as "Vitamin B" and "Washington DC" do.
        last_cells = [row[-1] for row in self.full_rows if self.width > 1]
        often_ends_in_o = 3 * last_cells.count("O") > len(self.rows)
        ends_in_known_tags = _mostly(cell in known_tags for cell in last_cells)
        has_tags = self.has_tags_first or self.has_tags_last or often_ends_in_o or ends_in_known_tags
        return has_tags and (has_sentences or self.uses_tabs)

    def choose_columns(self, path: Path, word_column: str | None, tag_column: str | None) -> tuple[int, int]:
        """Returns the column indices of the words and of the tags, which are equal in a file of words alone.

        `word_column` and `tag_column` are the user's choices, if any: a number from 1, or a name in the header.
        """
        word_index, tag_index = self._default_columns()
        index_by_name = {str(index + 1): index for index in range(self.width)}
        if self.header:
            index_by_name.update(zip(self._split(self.header.lower()), range(self.width), strict=False))

        if word_column and not self._uses_v1_rules:
            name = word_column.strip().lower()
            require(
                name in index_by_name,
                f"{path} has no column {word_column!r}. Set `text` to one of {', '.join(index_by_name)}.",
            )
            word_index = index_by_name[name]
            if tag_index == word_index:
                tag_index = 0
        if tag_column and self.width > 1:
            name = tag_column.strip().lower()
            if name not in index_by_name:
                choices = ", ".join(other for other, index in index_by_name.items() if index != word_index)
                raise MissingTags(f"{path} has no tags in a column {tag_column!r}. Choose one of {choices}.")
            tag_index = index_by_name[name]
            if tag_index == word_index == 0 and not word_column:
                word_index = 1
        return word_index, tag_index

    def cells(self, path: Path, line: Line, word_index: int) -> list[str]:
        """Splits a line into one cell for each column. A missing word gives an empty cell."""
        number, text = line
        if self.width == 1:
            return [text.strip(" \t")]
        cells = self._split(text)
        if len(cells) == self.width:
            return cells
        if self._has_space_in_type(cells):
            return [*cells[: self.width - 1], " ".join(cells[self.width - 1 :])]
        if len(cells) == self.width - 1 and self._lacks_word(text, cells):
            return [*cells[:word_index], "", *cells[word_index:]]
        raise UserError(
            f"{path}, line {number}: {text[:60]!r} has {len(cells)} columns, not {self.width}. "
            f"{REMEDY} If a word holds a space, separate the columns by tabs."
        )

    def is_comment(self, line: str) -> bool:
        """Returns whether a line before a sentence's first word is a comment, and not the word "#" or a hashtag."""
        if not line.startswith("#"):
            return False
        if self.has_word_numbers or METADATA_LINE.match(line):
            return True
        cells = self._split(line)
        if len(cells) == 1:
            return self.width > 1 and not any(map(str.isalnum, line))
        if self.uses_tabs:
            return "\t" not in line or len(cells) != self.width
        if len(cells) != self.width:
            return not self._has_space_in_type(cells)
        return self.has_tags_last and not self._is_entity_tag(cells[-1])

    def _default_columns(self) -> tuple[int, int]:
        """Returns the indices of the words and of the tags where the user names neither."""
        if self.has_tags_first:
            return 1, 0
        if self._ends_in_nested_entities():
            return 1, self.width - 2
        if self.has_word_numbers or self.has_sentence_numbers:
            return 1, self.width - 1
        return 0, self.width - 1

    def _split(self, line: str) -> list[str]:
        if self.uses_tabs and "\t" in line:
            return split_at_tabs(line)
        return re.split(r"[ \t]+", line.lstrip(" \t"))

    def _is_entity_tag(self, cell: str) -> bool:
        return cell == "O" or self._last_column_tags.is_entity_tag(cell) or starts_with_role(cell)

    def _has_space_in_type(self, cells: Sequence[str]) -> bool:
        """Returns whether the last column's tag was split at the spaces in its type, as "B-Full Name" is."""
        if self.uses_tabs or not 1 < self.width < len(cells):
            return False
        tag_start = cells[self.width - 1]
        return starts_with_role(tag_start) and cells[-1] != "O" and not cells[-1].startswith(("B-", "I-"))

    def _lacks_word(self, line: str, cells: Sequence[str]) -> bool:
        """Returns whether the cell that a line lacks is its word, and not its tag."""
        if self.uses_tabs and (line.startswith("\t") or "\t\t" in line):
            return True
        if self.has_tags_first:
            return any(cells[0] == row[0] for row in self.full_rows)
        return (self.width == 2 or line.startswith(" ")) and self._is_entity_tag(cells[-1])

    def _first_column_has_tags(self) -> bool:
        """Returns whether the first column holds the entities' tags and the last does not, as in MIT's data sets."""
        first_cells = [row[0] for row in self.full_rows]
        if self.width == 1 or self.has_tags_last or {"O", "o"}.isdisjoint(first_cells):
            return False
        num_tags_first = sum(map(TagSet.of(first_cells).is_entity_tag, first_cells))
        num_tags_last = sum(self._last_column_tags.is_entity_tag(row[-1]) for row in self.full_rows)
        return num_tags_first > max(len(first_cells) / 3, 2 * num_tags_last)

    def _first_column_counts_words(self) -> bool:
        if self.width == 1 or (self.width == 2 and len(self.rows) == len(self.blocks)):
            return False
        return _mostly(map(_numbers_its_rows, self.blocks))

    def _first_column_counts_sentences(self) -> bool:
        numbers = [row[0] for row in self.rows[1:]]
        if self.width < 3 or not all(map(str.isdecimal, numbers)):
            return False
        return any(number == following for number, following in pairwise(numbers))

    def _has_full_stops(self) -> bool:
        """Returns whether many blocks end in a line whose word ends a sentence."""
        word_index = 1 if self.has_word_numbers else 0
        last_rows = [block[-1] for block in self.blocks]
        num_full_stops = sum(len(row) > word_index and row[word_index] in _SENTENCE_ENDS for row in last_rows)
        return 3 * num_full_stops > len(last_rows)

    def _ends_in_nested_entities(self) -> bool:
        """Returns whether the columns are GermEval's: the index, the word, the entities, and those nested in them."""
        if not (self.has_word_numbers and self.has_tags_last and self.width == 4):
            return False
        for _, _, outer, inner in self.full_rows:
            is_chunk_tag = outer.endswith("-NP")
            is_inner_without_outer = outer == "O" and inner != "O"
            if is_chunk_tag or is_inner_without_outer or not self._is_entity_tag(outer):
                return False
        return True


def split_at_tabs(line: str) -> list[str]:
    """Splits a line at runs of tabs. A cell loses its outer spaces, unless it holds nothing else."""
    return [cell.strip(" ") or cell for cell in re.split(r"\t+", line.lstrip("\t"))]


def _remove_comments(head: Sequence[str]) -> list[str]:
    """Drops the lines that start with "#". Such a line may be a word, so they stay if there is no other."""
    lines = [line.rstrip(" \t\n") for line in head if not line.startswith("-DOCSTART-")]
    other_lines = [line for line in lines if not line.startswith("#")]
    if any(other_lines):
        return other_lines
    return [line for line in lines if not METADATA_LINE.match(line)]


def _starts_with_phrase(row: Sequence[str]) -> bool:
    """Returns whether one of the row's first two cells has more than three words."""
    return any(cell.count(" ") > 2 for cell in row[:2])


def _numbers_its_rows(block: Sequence[Sequence[str]]) -> bool:
    """Returns whether the block's first column counts up from 0 or from 1."""
    numbers = [row[0] for row in block if not RANGE_OR_EMPTY_NODE.fullmatch(row[0])]
    if not numbers or numbers[0] not in ("0", "1"):
        return False
    start = int(numbers[0])
    return numbers == [str(start + index) for index in range(len(numbers))]


def _mostly(conditions: Iterable[object]) -> bool:
    """Returns whether more than two thirds of the conditions are true."""
    counts = Counter(map(bool, conditions))
    return counts[True] > 2 * counts[False]
