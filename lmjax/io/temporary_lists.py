"""Lists of texts, ids and vectors that are too long for memory.

Each is kept in a temporary file without a name, which the system removes when its process ends, even by a kill.
"""

import mmap
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterator
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Float
from numpy.typing import DTypeLike

T = TypeVar("T")

_BLOCK_BYTES = 1 << 24


class _TemporaryFile:
    """A file that any thread may read or write at any offset. It is closed when it is no longer referred to."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def write(self, offset: int, data: bytes) -> None:
        with self._lock:
            if offset != self._file.tell():  # Seeking would flush the buffer.
                self._file.seek(offset)
            self._file.write(data)

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


class _GrowingList(ABC, Generic[T]):
    """A list that grows at its end. Each item takes 8 bytes of memory."""

    def __init__(self) -> None:
        self._file = _TemporaryFile()
        self._offsets = array("q", [0])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> T:
        start, end = self._offsets[index : index + 2]
        return self._decode(self._file.read(start, end - start))

    def __iter__(self) -> Iterator[T]:
        return (self[index] for index in range(len(self)))

    def append(self, item: T) -> None:
        data = self._encode(item)
        self._file.write(self._offsets[-1], data)
        self._offsets.append(self._offsets[-1] + len(data))

    @abstractmethod
    def _encode(self, item: T) -> bytes:
        """Returns the bytes that stand for an item."""

    @abstractmethod
    def _decode(self, data: bytes) -> T:
        """Returns the item that `_encode` was given."""


class TextList(_GrowingList[str]):
    """A list of strings. They may hold lone surrogates, as JSON's can."""

    def _encode(self, item: str) -> bytes:
        return item.encode(errors="surrogatepass")

    def _decode(self, data: bytes) -> str:
        return data.decode(errors="surrogatepass")


class IdLists(_GrowingList[np.ndarray]):
    """A list of int32 arrays of any lengths."""

    def _encode(self, item: np.ndarray) -> bytes:
        return item.astype(np.int32, copy=False).tobytes()

    def _decode(self, data: bytes) -> np.ndarray:
        return np.frombuffer(data, np.int32)


class VectorList:
    """A fixed number of float32 vectors, which are written in any order and then read in blocks."""

    def __init__(self, length: int, width: int) -> None:
        self._file = _TemporaryFile()
        self._length = length
        self._width = width
        self._row_bytes = width * np.dtype(np.float32).itemsize

    def __len__(self) -> int:
        return self._length

    def __setitem__(self, index: int, vector: Float[np.ndarray, " width"]) -> None:
        self._file.write(index * self._row_bytes, vector.astype(np.float32, copy=False).tobytes())

    def blocks(self) -> Iterator[Float[np.ndarray, "vector width"]]:
        """Yields all the vectors in order, some megabytes at a time."""
        rows = max(_BLOCK_BYTES // self._row_bytes, 1)
        for start in range(0, self._length, rows):
            data = self._file.read(start * self._row_bytes, rows * self._row_bytes)
            yield np.frombuffer(data, np.float32).reshape(-1, self._width)


def temporary_array(length: int, dtype: DTypeLike) -> np.ndarray:
    """Returns an array of zeros that is mapped from a temporary file, so that the system can page it out."""
    size = max(length * np.dtype(dtype).itemsize, 1)  # An empty file cannot be mapped.
    with tempfile.TemporaryFile() as file:
        # A full disk is an error here, but would end the process at a write to a hole in a mapped file.
        for start in range(0, size, _BLOCK_BYTES):
            file.write(bytes(min(_BLOCK_BYTES, size - start)))
        file.flush()
        return np.frombuffer(mmap.mmap(file.fileno(), size), dtype, count=length)
