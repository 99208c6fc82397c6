"""Parquet files, read and written with pyarrow."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from lmjax.data.files import stored_size
from lmjax.data.tables.cells import cell_text
from lmjax.data.tables.columns import column_indices, distinct_names, find_column
from lmjax.data.tables.table_format import RawRow, TableFormat, TableQuery, open_binary_table
from lmjax.io import limits
from lmjax.io.class_names import stored_class_names
from lmjax.io.memory_tables import MemoryFile

_MAX_BATCH_ROWS = 1024
_MAX_BATCH_BYTES = 1 << 28


class ParquetFormat(TableFormat):
    """A Parquet file. The "line" of a row is its number, from 1."""

    name = "parquet"
    suffixes = (".parquet",)
    signature = rb"PAR1\x15"
    is_binary = True
    stores_class_names = True

    def read_rows(self, path: Path, query: TableQuery) -> Iterator[RawRow]:
        with _open_parquet(path) as table:
            names = table.schema_arrow.names
            if isinstance(path, MemoryFile) and path.table.is_bare_texts and len(query.columns) == 1:
                keys = names
            else:
                keys = [names[index] for index in column_indices(path, names, query.columns)]
            columns_to_load = None if query.keep_all_columns else list(dict.fromkeys(keys))
            for number, row in enumerate(_read_within_limits(path, table, columns_to_load), 1):
                cells = [cell_text(row[key]) for key in keys]
                yield RawRow(number, cells, list(row.items()) if query.keep_all_columns else ())

    def read_column_names(self, path: Path, query: TableQuery) -> Sequence[str]:
        with _open_parquet(path) as table:
            return table.schema_arrow.names

    def read_class_names(self, path: Path, column: str) -> tuple[str, ...]:
        """Returns the class names that Hugging Face's `datasets` stores in the schema's metadata, if there are any."""
        with _open_parquet(path) as table:
            return stored_class_names(table.schema_arrow, column)

    def write(self, file: IO[bytes], names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        import pyarrow.parquet

        # A column's type follows from all of its values, so the whole table is held in memory.
        columns = list(zip(*rows, strict=True)) or [()] * len(names)
        arrays = [_to_array(column) for column in columns]
        pyarrow.parquet.write_table(pyarrow.table(arrays, names=distinct_names(names)), file)


def find_null(path: Path, column: str) -> int | None:
    """Returns the index of the first row that has no value in a column, or None, as also if there is no such column."""
    with _open_parquet(path) as table:
        names = table.schema_arrow.names
        index = find_column(path, names, column)
        if index is None:
            return None
        values = table.read(columns=[names[index]])[names[index]]
    if not values.null_count:
        return None
    return values.is_null().index(True).as_py()


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    with open_binary_table(path, "Parquet file", "Write it again.") as file:
        yield pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)


def _read_within_limits(path: Path, table: Any, columns: list[str] | None) -> Iterator[dict[str, Any]]:
    """Streams the rows, and refuses a file that claims to expand, or does expand, beyond the limit."""
    file_size = stored_size(path)
    chunks = []
    for index in range(table.num_row_groups):
        row_group = table.metadata.row_group(index)
        chunks += [row_group.column(column) for column in range(row_group.num_columns)]
    # Runs of equal values take almost no bytes in the file, so each value counts for 4 more.
    claimed_size = sum(chunk.total_uncompressed_size + 4 * chunk.num_values for chunk in chunks)
    limits.check_unpacked(claimed_size, file_size, path)

    size_so_far = 0
    for batch in table.iter_batches(_safe_batch_size(chunks), columns=columns):
        size_so_far += batch.nbytes
        limits.check_unpacked(size_so_far, file_size, path)
        yield from batch.to_pylist()


def _safe_batch_size(chunks: Sequence[Any]) -> int:
    """Returns a number of rows that fits in memory even if each repeats one text that fills a column's dictionary."""
    max_row_bytes = _MAX_BATCH_BYTES // _MAX_BATCH_ROWS
    for chunk in chunks:
        if chunk.has_dictionary_page:
            compressed_bytes = chunk.data_page_offset - chunk.dictionary_page_offset
            dictionary_bytes = compressed_bytes * chunk.total_uncompressed_size // max(chunk.total_compressed_size, 1)
            max_row_bytes = max(max_row_bytes, dictionary_bytes)
    return max(1, _MAX_BATCH_BYTES // max_row_bytes)


def _to_array(values: Sequence[Any]) -> Any:
    """Returns the values as an Arrow array of their own type, or as text if they share none."""
    import pyarrow

    try:
        return pyarrow.array(values)
    except (pyarrow.ArrowException, OverflowError, UnicodeError):
        texts = [cell_text(value).encode(errors="backslashreplace") for value in values]
        return pyarrow.array(texts, pyarrow.string())
