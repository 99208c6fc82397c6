"""The settings with which a user says how a table is to be read."""

from typing import Literal

from lmjax.config.settings import settings


@settings
class TableOptions:
    """How a table is read. Whatever is None is worked out from the file."""

    data_format: str | None = None
    """The file's format, such as csv, jsonl, lines, fasttext or conll; recognised by default."""
    separator: str | None = None
    """The character between cells, or 'tab'; detected by default."""
    encoding: str | None = None
    """The file's encoding, such as utf-8 or cp1252; detected by default."""
    quoted: bool | None = None
    """Whether double quotes wrap cells (True) or are ordinary characters (False); detected by default."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, which settles a number such as 1,234; detected by default."""
    sheet: str | None = None
    """The sheet of a workbook to read; by default the one that has the columns."""

    @property
    def decimal_mark(self) -> str | None:
        """The character that `decimal` names, or None if it is not set."""
        return {"point": ".", "comma": ",", None: None}[self.decimal]


DEFAULT_OPTIONS = TableOptions()
"""The options under which everything is worked out from the file."""
