"""Defines what every reader of tagged text takes, a `TaggedFile`, and what it returns, `Sentence`s."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError
from lmjax.data.formats.json_records import is_json
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.columns import MissingColumn
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import Row, column_names, read_table
from lmjax.data.tables.registry import TABLE_FORMATS, table_format
from lmjax.data.text_files import peek_text

_USUAL_COLUMNS = ("word", "token", "words", "tokens", "text", "tag", "label", "tags", "labels")
_JSON_FORMATS = ("json", "jsonl")


class Sentence(NamedTuple):
    """A sentence that its file has already split into words, with their tags as written. A word may be blank."""

    words: tuple[str, ...]
    tags: tuple[str, ...] | None
    """Each word's tag, or None if the file is read without labels."""
    document: int
    """The number of the sentence's document, from 0. It stays 0 in a file that has no document boundaries."""
    where: str
    """The sentence's place, such as "train.conll, line 7"."""


class MissingTags(UserError):
    """The error for a file that lacks the column of tags that was asked for."""


@dataclass(frozen=True)
class TaggedFile:
    """A file of words with tags or of texts with spans, and the user's options for reading it."""

    path: Path
    options: TableOptions
    reading: ReadingContext
    """The record of the rows that are skipped, and the version of the rules for reading."""
    text: str = "text"
    """The column of the words or the texts, as the user or the model names it."""
    needs_text: bool = False
    """Whether the user named that column, so that no other will do."""
    label: str | None = None
    """The column of the tags or the spans, if one is named."""

    @cached_property
    def is_json(self) -> bool:
        """Whether the file is read as JSON or JSON Lines."""
        data_format = self.options.data_format
        if data_format in TABLE_FORMATS:
            return data_format in _JSON_FORMATS
        if data_format == "spans":  # spaCy's pairs are arrays, and not objects.
            return peek_text(self.path, self.options.encoding).lstrip().startswith(("[", "{"))
        if is_json(self.path, self.options.encoding):
            return True
        return table_format(self.path) in _JSON_FORMATS and not self.reading.uses_v1_rules

    @cached_property
    def is_json_array(self) -> bool:
        """Whether the rows stand in one JSON array, where blank lines mean nothing."""
        return self.is_json and peek_text(self.path, self.options.encoding).lstrip().startswith("[")

    @cached_property
    def names(self) -> list[str]:
        """The names of a table's columns. Its sheet and its header are those that have most of the usual names."""
        likely = [*_USUAL_COLUMNS, self.text, self.label or "label"]
        return list(column_names(self.path, self.table_options, likely))

    @property
    def table_options(self) -> TableOptions:
        """The options for the table reader, without a `data_format` such as "spans" that is no table format."""
        if self.options.data_format in TABLE_FORMATS:
            return self.options
        return replace(self.options, data_format=None)

    def rows(self, columns: Sequence[str], keep_empty: bool = False, keep_all_columns: bool = False) -> Iterator[Row]:
        """Streams a table's rows. If a column is missing, the error names the field that sets it."""
        try:
            yield from read_table(
                self.path,
                columns,
                self.table_options,
                reading=self.reading,
                keep_empty=keep_empty,
                keep_all_columns=keep_all_columns,
            )
        except MissingColumn as error:
            if error.column in (self.text, "word"):
                remedy = "Name the column with `text`, or the file's format with `data_format`."
                raise UserError(f"{error} {remedy}") from None
            raise MissingTags(f"{error} Name the column with `label`.") from None

    def text_column(self, names: Iterable[str], usual: Sequence[str]) -> str | None:
        """Returns which of the `names` holds the words or texts: the one asked for, or else the first `usual` one."""
        if self.needs_text:
            return first_named(names, [self.text])
        if self.text == "text":
            return first_named(names, usual)
        return first_named(names, [self.text, *usual])

    def tag_column(self, names: Iterable[str], usual: Sequence[str]) -> str | None:
        """Returns which of the `names` holds the tags: the one asked for, or if none is, the first `usual` one."""
        if self.label:
            return first_named(names, [self.label])
        return first_named(names, usual)


def first_named(names: Iterable[str], wanted: Iterable[str]) -> str | None:
    """Returns the first of `wanted` that is among `names`, spelled as there. Case and outer spaces are ignored."""
    name_by_key = {name.strip().casefold(): name for name in names}
    for name in wanted:
        key = name.strip().casefold()
        if key in name_by_key:
            return name_by_key[key]
    return None
