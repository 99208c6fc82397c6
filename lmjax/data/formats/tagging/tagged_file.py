"""A file of tagged text together with what the user said about it, as its readers need both."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from lmjax.common.errors import UserError
from lmjax.data.files import uncompressed_suffix
from lmjax.data.formats.json_records import is_json
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.columns import MissingColumn
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import Row, column_names, read_table
from lmjax.data.tables.registry import TABLE_FORMATS
from lmjax.data.text_files import peek_text

_USUAL_NAMES = ("word", "token", "words", "tokens", "text", "tag", "label", "tags", "labels")


class MissingTags(UserError):
    """A file lacks the column of tags that was asked for."""


@dataclass(frozen=True)
class TaggedFile:
    """A file of words with tags or of texts with spans, and the user's options for reading it."""

    path: Path
    options: TableOptions
    reading: ReadingContext
    text: str = "text"
    """The column of the words or the texts, as `text` or the model names it."""
    needs_text: bool = False
    """Whether `text` names it, so that no other column will do."""
    label: str | None = None
    """The column of the tags or the spans, if one is named."""

    @cached_property
    def is_json(self) -> bool:
        if self.options.data_format in TABLE_FORMATS:
            return self.options.data_format in ("json", "jsonl")
        if self.options.data_format == "spans":  # spaCy's pairs are arrays, and not objects
            return peek_text(self.path, self.options.encoding).lstrip().startswith(("[", "{"))
        if is_json(self.path, self.options.encoding):
            return True
        has_suffix = uncompressed_suffix(self.path) in (".json", ".jsonl", ".jsonlines", ".ndjson")
        return has_suffix and not self.reading.uses_v1_rules

    @cached_property
    def is_json_array(self) -> bool:
        """Whether the rows stand in one JSON array, where blank lines mean nothing."""
        return self.is_json and peek_text(self.path, self.options.encoding).lstrip().startswith("[")

    @cached_property
    def names(self) -> list[str]:
        """The names of a table's columns. Its sheet and its header are those that have most of the usual names."""
        return list(column_names(self.path, self.table_options, [*_USUAL_NAMES, self.text, self.label or "label"]))

    @property
    def table_options(self) -> TableOptions:
        """The options for the table reader, which knows no format of this task's own."""
        if self.options.data_format in TABLE_FORMATS:
            return self.options
        return replace(self.options, data_format=None)

    def rows(self, columns: Sequence[str], keep_empty: bool = False, keep_all_columns: bool = False) -> Iterator[Row]:
        """Streams a table's rows. If a column is missing, the error names the flag that sets it."""
        try:
            yield from read_table(
                self.path, columns, self.table_options, None, self.reading, keep_empty, keep_all_columns
            )
        except MissingColumn as error:
            if error.column in (self.text, "word"):
                remedy = "Name the column with `text`, or the file's format with `data_format`."
                raise UserError(f"{error} {remedy}") from None
            raise MissingTags(f"{error} Name the column with `label`.") from None

    def text_column(self, names: Iterable[str], usual: Sequence[str]) -> str | None:
        """Picks the column of words or texts among `names`: the one asked for, or else the first `usual` one."""
        if self.needs_text:
            return first_named(names, [self.text])
        if self.text == "text":
            return first_named(names, usual)
        return first_named(names, [self.text, *usual])


def first_named(names: Iterable[str], wanted: Iterable[str]) -> str | None:
    """Finds the first of `wanted` that is among `names`, ignoring case and outer spaces, and spells it as they do."""
    by_key = {name.strip().casefold(): name for name in names}
    keys = (name.strip().casefold() for name in wanted)
    return next((by_key[key] for key in keys if key in by_key), None)
