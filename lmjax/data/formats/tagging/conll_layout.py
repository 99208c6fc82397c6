"""Works out what the columns of a CoNLL file hold, and splits its lines into those columns."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby, pairwise
from pathlib import Path

from lmjax.common.errors import UserError, require
from lmjax.data.formats.tagging.tag_spelling import TagSet, starts_with_role
from lmjax.data.formats.tagging.tagged_file import MissingTags

REMEDY = "Give one word and its tag on each line, and an empty line after each sentence."
METADATA_LINE = re.compile(r"# (newdoc|newpar|id |[\w. -]+ =( |$))")
_HEADER = re.compile(r"(word|token)s?\s(.*\s)?(ner[_ ]?)?(tag|label|ner|ne|entity|bio|iob)s?", re.IGNORECASE)
_SENTENCE_ENDS = {".", "!", "?", "。", "！", "？", "।"}

Line = tuple[int, str]
"""A line's number and its text."""


class Layout:
    """What a file's columns hold, judged from its first lines.

    `rows` are those lines split into cells, and `blocks` are the runs of rows between empty lines. `width` is the usual
    number of cells, and `full_rows` are the rows that have it. With `first_rules`, the columns are judged as lmjax's
    first release judged them, for resuming its runs.
    """

    def __init__(self, head: Sequence[str], first_rules: bool = False) -> None:
        self._first_rules = first_rules
        self._marks_documents = any(line.startswith("-DOCSTART-") for line in head)
        lines = _without_comments(head)
        self.tabbed = 2 * sum("\t" in line for line in lines) > sum(map(bool, lines))

        first = next(filter(None, lines), "")
        self.header = first if _HEADER.fullmatch(first) else None
        if self.header:
            lines.remove(self.header)
        self.blocks = [list(map(self._split, block)) for filled, block in groupby(lines, bool) if filled]
        self.rows = [row for block in self.blocks for row in block]

        # A type may hold a space, so the lines that are outside entities tell the number of columns best.
        outside = [row for row in self.rows if len(row) > 1 and row[-1] in ("O", "o")]
        widths = Counter(map(len, outside or self.rows))
        self.width = max(widths, key=widths.__getitem__, default=1)
        self.full_rows = [row for row in self.rows if len(row) == self.width]
        self._last_column = TagSet.of(row[-1] for row in self.rows if len(row) > 1)
        self.ends_in_entities = _mostly(self._last_column.marks_entities(row[-1]) for row in self.rows)
        self.starts_with_entities = not first_rules and self._has_tags_first()
        self.has_word_numbers = self._first_column_counts_words()
        self.has_sentence_numbers = (
            not first_rules and not self.has_word_numbers and self._first_column_counts_sentences()
        )

    @property
    def has_even_columns(self) -> bool:
        """Whether nearly all lines have the same few columns, as lines of running text seldom do."""
        even = len(self.full_rows) + sum(map(self._has_spaced_type, self.rows))
        return bool(self.rows) and not self.holds_texts and even >= 0.75 * len(self.rows)

    def is_conll(self, known_tags: Collection[str] = ()) -> bool:
        """Whether the lines show something that raw text does not: tags, numbered words, or full stops as words."""
        if not self.has_even_columns:
            return False
        has_sentences = len(self.blocks) > 1
        if self._marks_documents or self.header or self._has_full_stops():
            return True
        if self.has_word_numbers and self.tabbed and has_sentences:
            return True
        last_cells = [row[-1] for row in self.full_rows if self.width > 1]
        if self.ends_in_entities and any(len(tag) > 1 for tag in self._last_column.with_role):
            return True
        # A raw line may end in a lone letter or in a tag's name too, as "Vitamin B" and "Washington DC" do.
        often_ends_in_o = 3 * last_cells.count("O") > len(self.rows)
        ends_in_known_tags = _mostly(cell in known_tags for cell in last_cells)
        has_tags = self.starts_with_entities or self.ends_in_entities or often_ends_in_o or ends_in_known_tags
        return has_tags and (has_sentences or self.tabbed)

    @property
    def holds_texts(self) -> bool:
        """Whether the lines are running text: cells of many words, or many cells that do not come in sentences."""
        if self.tabbed:
            return _mostly(any(cell.count(" ") > 2 for cell in row[:2]) for row in self.rows)
        if self.has_word_numbers or self.ends_in_entities or len(self.blocks) not in (1, len(self.rows)):
            return False
        return _mostly(len(row) > 4 for row in self.rows)

    def choose_columns(self, path: Path, words: str | None, tags: str | None) -> tuple[int, int]:
        """Gives the column indices of the words and of the tags, which are equal in a file of words alone.

        `words` and `tags` are the user's choices, if any: a number from 1, or a name in the header.
        """
        word_index = 0
        if self.has_word_numbers or self.has_sentence_numbers or self.starts_with_entities:
            word_index = 1
        tag_index = self.width - 1
        if self.starts_with_entities:
            tag_index = 0
        elif self._ends_in_nested_entities():
            tag_index -= 1

        columns = {str(index + 1): index for index in range(self.width)}
        if self.header:
            columns |= zip(self._split(self.header.lower()), range(self.width), strict=False)
        if words and not self._first_rules:
            known = words.strip().lower() in columns
            require(known, f"{path} has no column {words!r}. Set `text` to one of {', '.join(columns)}.")
            word_index = columns[words.strip().lower()]
            if tag_index == word_index:
                tag_index = 0
        if tags and self.width > 1:
            if tags.strip().lower() not in columns:
                choices = ", ".join(name for name, index in columns.items() if index != word_index)
                raise MissingTags(f"{path} has no tags in a column {tags!r}. Choose one of {choices}.")
            tag_index = columns[tags.strip().lower()]
            if tag_index == word_index == 0 and not words:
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
        if self._has_spaced_type(cells):
            return [*cells[: self.width - 1], " ".join(cells[self.width - 1 :])]
        if len(cells) == self.width - 1 and self._lacks_word(text, cells):
            return [*cells[:word_index], "", *cells[word_index:]]
        raise UserError(
            f"{path}, line {number}: {text[:60]!r} has {len(cells)} columns, not {self.width}. "
            f"{REMEDY} If a word holds a space, separate the columns by tabs."
        )

    def is_comment(self, line: str) -> bool:
        """Whether a line that stands before a sentence's first word is a comment, and not the word "#" or a hashtag."""
        if not line.startswith("#"):
            return False
        if self.has_word_numbers or METADATA_LINE.match(line):
            return True
        cells = self._split(line)
        if len(cells) == 1:
            return self.width > 1 and not any(map(str.isalnum, line))
        if self.tabbed:
            return "\t" not in line or len(cells) != self.width
        if len(cells) != self.width:
            return not self._has_spaced_type(cells)
        return self.ends_in_entities and not self._is_entity_tag(cells[-1])

    def _split(self, line: str) -> list[str]:
        if self.tabbed and "\t" in line:
            return split_at_tabs(line)
        return re.split(r"[ \t]+", line.lstrip(" \t"))

    def _is_entity_tag(self, cell: str) -> bool:
        return cell == "O" or self._last_column.marks_entities(cell) or starts_with_role(cell)

    def _has_spaced_type(self, cells: Sequence[str]) -> bool:
        """Whether the last column's tag was split at the spaces in its type, as `B-Full Name` is."""
        if self.tabbed or not 1 < self.width < len(cells):
            return False
        tag, *rest = cells[self.width - 1 :]
        return starts_with_role(tag) and rest[-1] != "O" and not rest[-1].startswith(("B-", "I-"))

    def _lacks_word(self, line: str, cells: Sequence[str]) -> bool:
        """Whether the cell that a line lacks is its word, and not its tag."""
        if self.tabbed and (line.startswith("\t") or "\t\t" in line):
            return True
        if self.starts_with_entities:
            return any(cells[0] == row[0] for row in self.full_rows)
        return (self.width == 2 or line.startswith(" ")) and self._is_entity_tag(cells[-1])

    def _has_tags_first(self) -> bool:
        """Whether the first column holds the entities' tags and the last does not, as in MIT's sets."""
        firsts = [row[0] for row in self.full_rows]
        if self.width == 1 or self.ends_in_entities or {"O", "o"}.isdisjoint(firsts):
            return False
        in_first = sum(map(TagSet.of(firsts).marks_entities, firsts))
        in_last = sum(self._last_column.marks_entities(row[-1]) for row in self.full_rows)
        return in_first > max(len(firsts) / 3, 2 * in_last)

    def _first_column_counts_words(self) -> bool:
        """Whether the first column counts each sentence's words."""

        def counts_up(block: Sequence[Sequence[str]]) -> bool:
            numbers = [row[0] for row in block if not re.fullmatch(r"\d+[-.]\d+", row[0])]
            start = int(numbers[:1] == ["1"])
            return bool(numbers) and numbers == [str(start + index) for index in range(len(numbers))]

        if self.width == 1 or (self.width == 2 and len(self.rows) == len(self.blocks)):
            return False
        return _mostly(map(counts_up, self.blocks))

    def _first_column_counts_sentences(self) -> bool:
        """Whether the first column gives each word the number of its sentence."""
        numbers = [row[0] for row in self.rows[1:]]
        if self.width < 3 or not all(map(str.isdecimal, numbers)):
            return False
        return any(number == following for number, following in pairwise(numbers))

    def _has_full_stops(self) -> bool:
        """Whether many runs of lines end in a line whose word ends a sentence."""
        word_index = int(self.has_word_numbers)
        last_rows = [block[-1] for block in self.blocks]
        full_stops = sum(len(row) > word_index and row[word_index] in _SENTENCE_ENDS for row in last_rows)
        return 3 * full_stops > len(last_rows)

    def _ends_in_nested_entities(self) -> bool:
        """Whether the columns are GermEval's: the index, the word, the entities, and those nested in them."""
        if not (self.has_word_numbers and self.ends_in_entities and self.width == 4):
            return False
        pairs = [row[2:] for row in self.full_rows]
        nested = all(self._is_entity_tag(outer) and (outer != "O" or inner == "O") for outer, inner in pairs)
        return nested and not any(outer.endswith("-NP") for outer, _ in pairs)


def split_at_tabs(line: str) -> list[str]:
    """Splits a line at runs of tabs. A cell loses its outer spaces, unless it holds nothing else."""
    return [cell.strip(" ") or cell for cell in re.split(r"\t+", line.lstrip("\t"))]


def _without_comments(head: Sequence[str]) -> list[str]:
    """Drops the lines that start with "#". Such a line may be a word, so they stay if there is no other."""
    lines = [line.rstrip(" \t\n") for line in head if not line.startswith("-DOCSTART-")]
    plain = [line for line in lines if not line.startswith("#")]
    if any(plain):
        return plain
    return [line for line in lines if not METADATA_LINE.match(line)]


def _mostly(answers: Iterable[object]) -> bool:
    """Whether more than two thirds are true."""
    counts = Counter(map(bool, answers))
    return counts[True] > 2 * counts[False]
