"""Writing a stream of embeddings to a NumPy or a Parquet file, with one chunk of them in memory at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np


def write_npy(path: Path, chunks: Iterable[np.ndarray]) -> None:
    """Writes the chunks, which are matrices of one type and width, as one matrix."""
    num_rows = 0
    with path.open("wb") as file:
        for chunk in chunks:
            if not num_rows:
                _write_npy_header(file, 0, chunk)
            file.write(np.ascontiguousarray(chunk).data)
            num_rows += len(chunk)
        if num_rows:
            file.seek(0)
            _write_npy_header(file, num_rows, chunk)


def write_parquet(path: Path, chunks: Iterable[np.ndarray], ids: Iterator[str]) -> None:
    """Writes the columns "id" and "vector", whose lists have a fixed size. There must be at least one chunk.

    The ids of a chunk's rows are taken from `ids` once that chunk has arrived.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    def to_table(chunk: np.ndarray) -> pa.Table:
        chunk_ids = pa.array(islice(ids, len(chunk)), pa.string())
        vectors = pa.FixedSizeListArray.from_arrays(chunk.reshape(-1), chunk.shape[1])
        return pa.table({"id": chunk_ids, "vector": vectors})

    tables = map(to_table, chunks)
    first_table = next(tables)
    # Neither ids nor a vector's elements repeat enough for a dictionary to pay.
    with path.open("wb") as file, pq.ParquetWriter(file, first_table.schema, use_dictionary=False) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table)


def _write_npy_header(file: BinaryIO, num_rows: int, like: np.ndarray) -> None:
    """NumPy pads the header to the same size for any number of rows, so it can be overwritten once that is known."""
    header = {"descr": like.dtype.str, "fortran_order": False, "shape": (num_rows, like.shape[1])}
    np.lib.format.write_array_header_1_0(file, header)
