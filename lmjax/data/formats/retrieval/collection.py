"""Reads the documents that a search looks through: a table, a file of lines, a folder of texts, or BEIR's corpus."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.files import find_files, local_path
from lmjax.data.formats.retrieval.beir_layout import BeirLayout
from lmjax.data.reading import EMPTY_TEXT, ReadingContext, SkipReason
from lmjax.data.tables.columns import MissingColumn, count_matching_columns, normalize_name
from lmjax.data.tables.csv_format import CsvFormat
from lmjax.data.tables.json_format import JsonFormat
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import column_names, has_column, read_table
from lmjax.data.tables.registry import TABLE_FORMATS, detect_table_format, table_format
from lmjax.data.text_files import peek_text, read_lines, read_whole_text

logger = logging.getLogger(__name__)

_ID_COLUMNS = ("_id", "id", "doc_id", "docid", "document_id")
"""The names that a column of ids may have, in the order in which they are tried."""
_ID_WORD = re.compile(r"(?i:(?<![a-z])id(?![a-z]))|[a-z]I[dD]$")
_TITLE_COLUMN = "title"
_DATA_FORMATS = (*TABLE_FORMATS, "lines", "text")
_HEADER = re.compile(r'(?:[\w"][\w" -]*[\t;,|])*"?text"?(?:[\t;,|][\w"][\w" -]*)*', re.IGNORECASE)
"""A line of names between separators, one of which is "text". Prose would have a space after its commas."""
_LINES_SEARCHED_FOR_HEADER = 4

_NOT_TEXT = SkipReason("not_text", "files that are empty or cannot be read as text")
_OTHER_TABLES = SkipReason("other_tables", "tables that have no column of texts")


class Document(NamedTuple):
    """A text that a search can find, and the name under which it is reported."""

    id: str
    text: str


_Entry = tuple[Document, str]
"""A document, and its file and line for messages."""


def read_collection(
    data: str, options: TableOptions, reading: ReadingContext, id_column: str | None = None, is_judged: bool = False
) -> Iterator[Document]:
    """Streams the documents in a file, a folder or a glob. Repeated ids and an empty collection are errors.

    A table has a document in each row, in the column `options.text` if the options have one. A text file that is
    named by itself has a document on each line, and one in a folder or a glob is one document. A text keeps its outer
    white space, so that offsets into it are also offsets into the user's own text.

    `is_judged` says that judgements name the documents, so that row numbers must not stand in for ids of their own.
    """
    require(
        options.data_format in (None, *_DATA_FORMATS), f"`data_format` takes one of {', '.join(_DATA_FORMATS)} here."
    )
    layout = BeirLayout(data)
    corpus = data
    if layout.has_parts():  # Its queries and judgements are no documents.
        corpus = str(layout.corpus())
        logger.warning(f"{data} seems to hold queries or judgements too, so only {corpus} is read as documents.")
    files = find_files(corpus, "data")
    root = local_path(corpus, "data")
    reader = _FileReader(options, getattr(options, "text", None), id_column, reading, is_judged)
    if root.is_dir() or not root.exists():
        entries = reader.read_folder(root, files)
    else:
        entries = reader.read_file(root)
    return _checked_documents(entries, data, reading)


def _checked_documents(entries: Iterator[_Entry], data: str, reading: ReadingContext) -> Iterator[Document]:
    """Leaves out the documents without text, and refuses an empty or a repeated id."""
    ids: set[str] = set()
    for document, where in entries:
        if not document.text or document.text.isspace():
            reading.record_skip(EMPTY_TEXT, where)
            continue
        require(document.id, f"{where}: the document has no id. Fill it in.")
        if document.id in ids:
            raise UserError(f"{where}: the id {document.id[:60]!r} is repeated. Give each document an id of its own.")
        ids.add(document.id)
        yield document
    require(ids, f"`data={data}` holds no documents: the collection is empty. Give a table of texts, or text files.")


class _FileReader(NamedTuple):
    """Reads the documents of single files, with the columns that the user has named."""

    options: TableOptions
    text_column: str | None
    id_column: str | None
    reading: ReadingContext
    is_judged: bool

    def read_file(self, path: Path) -> Iterator[_Entry]:
        """Streams the documents in a file that is the whole collection."""
        if self.options.data_format == "text":
            return self._read_text(path, path.name)
        if self._is_table(path):
            return self._read_rows(path, id_prefix="")
        return self._read_lines(path, id_prefix="")

    def read_folder(self, root: Path, files: Sequence[Path]) -> Iterator[_Entry]:
        """Streams the documents in many files. Those that hold none, such as pictures, are recorded as skipped."""
        are_all_tables = all(table_format(path, self.options) for path in files)
        for path in files:
            name = path.as_posix()
            if path.is_relative_to(root):
                name = path.relative_to(root).as_posix()
            if table_format(path, self.options):
                if are_all_tables or self._has_text_column(path):
                    yield from self._read_rows(path, id_prefix=f"{name}:")
                else:
                    self.reading.record_skip(_OTHER_TABLES, str(path))
            elif not peek_text(path, self.options.encoding):
                self.reading.record_skip(_NOT_TEXT, str(path))
            elif self.options.data_format == "lines":
                yield from self._read_lines(path, id_prefix=f"{name}:")
            else:
                yield from self._read_text(path, name)

    def _read_text(self, path: Path, name: str) -> Iterator[_Entry]:
        yield Document(name, read_whole_text(path, self.options.encoding)), str(path)

    def _read_lines(self, path: Path, id_prefix: str) -> Iterator[_Entry]:
        for number, line in enumerate(read_lines(path, self.options.encoding), 1):
            if not line.isspace():
                yield Document(f"{id_prefix}{number}", line.removesuffix("\n")), f"{path}, line {number}"

    def _read_rows(self, path: Path, id_prefix: str) -> Iterator[_Entry]:
        """Streams a table's rows. Without a column of ids, they are numbered from 1."""
        column_by_role = self._columns(path)
        rows = read_table(
            path,
            list(column_by_role.values()),
            self.options,
            reading=self.reading,
            keep_spaces=True,
            optional_columns=[column for role, column in column_by_role.items() if role == "title"],
        )
        try:
            for number, row in enumerate(rows, 1):
                cells = dict(zip(column_by_role, row.cells, strict=True))
                text = cells["text"]
                if cells.get("title", "").strip():
                    text = f"{cells['title']} {text}"
                document_id = cells.get("id", f"{id_prefix}{number}").strip()
                yield Document(document_id, text), row.where
        except MissingColumn as error:
            if error.column != column_by_role["text"]:
                raise
            remedy = "Name the column with `text`, or give `data_format=lines` for a document on each line."
            raise UserError(f"{error} {remedy}") from None

    def _columns(self, path: Path) -> dict[str, str]:
        """Returns the column that holds the "text", and those for the "id" and the "title" if the table has them."""
        text_column = self.text_column or "text"
        column_by_role = {"text": text_column}
        if self.id_column:
            column_by_role["id"] = self.id_column
        names = column_names(path, self.options, likely=list(column_by_role.values()))
        if not count_matching_columns(names, [text_column]):  # The columns may be numbered, in a file without a header.
            return column_by_role
        other_names = {normalize_name(name) for name in names} - {normalize_name(text_column)}
        for name in _ID_COLUMNS:
            if name in other_names:
                column_by_role.setdefault("id", name)
        if self.is_judged and "id" not in column_by_role:
            for name in names:
                require(
                    not _ID_WORD.search(name),
                    f"{path} has a column {name!r:.60}, and the judgements may mean its ids or the rows' numbers."
                    " Name the column of ids with `id`, or rename this one.",
                )
        # In JSON, a later record may have a title although the first has none.
        may_have_titles = _TITLE_COLUMN in other_names or isinstance(
            detect_table_format(path, self.options), JsonFormat
        )
        if may_have_titles and normalize_name(text_column) != _TITLE_COLUMN:
            column_by_role["title"] = _TITLE_COLUMN
        return column_by_role

    def _has_text_column(self, path: Path) -> bool:
        try:
            return has_column(path, self.options, known=[], name=self.text_column or "text")
        except UserError:  # A folder of notes may hold any JSON file.
            return False

    def _is_table(self, path: Path) -> bool:
        """Returns whether a file is a table: by the options, its suffix, its first bytes, or a header near its top."""
        if self.options.data_format:
            return self.options.data_format in TABLE_FORMATS
        if self.text_column or self.id_column or self.options.separator or table_format(path):
            return True
        if path.is_fifo():
            return False
        if detect_table_format(path, self.options).name != CsvFormat.name:
            return True
        *first_lines, _ = peek_text(path, self.options.encoding).split("\n", _LINES_SEARCHED_FOR_HEADER)
        return any(_HEADER.fullmatch(line[:1000]) and re.search(r"[\t;,|]", line) for line in first_lines)
