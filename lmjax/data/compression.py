"""Reads and writes gzip, bzip2 and xz. Reading stops at the limit on how far a file may expand."""

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

from lmjax.io import limits

_LOOKAHEAD_STEP_BYTES = 1 << 20


class _Codec(NamedTuple):
    suffix: str
    signature: bytes
    """A pattern that matches the first bytes of a file in this format."""
    open: Callable[..., Any]


_CODECS = (
    _Codec(".gz", rb"\x1f\x8b", gzip.open),
    _Codec(".bz2", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2.open),
    _Codec(".xz", rb"\xfd7zXZ\x00", lzma.open),
)


def decompress(file: io.BufferedReader, where: object) -> IO[bytes]:
    """Returns a stream of the file's decompressed bytes, or the file itself if its content is not compressed.

    `where` names the file in error messages.
    """
    head = file.peek()
    for codec in _CODECS:
        if re.match(codec.signature, head):
            return io.BufferedReader(_LimitedDecompressor(file, codec, where, may_look_ahead=file.seekable()))
    return file


def open_compressing(path: Path, suffix: str) -> IO[bytes]:
    """Opens a file for writing, with the compression that `suffix` stands for, if it stands for any."""
    for codec in _CODECS:
        if codec.suffix == suffix.lower():
            return codec.open(path, "wb")
    return path.open("wb")


class _LimitedDecompressor(io.RawIOBase):
    """A stream of decompressed bytes that raises a `UserError` once the file has expanded beyond the limit."""

    def __init__(self, file: IO[bytes], codec: _Codec, where: object, may_look_ahead: bool) -> None:
        self._file = file
        self._codec = codec
        self._where = where
        self._may_look_ahead = may_look_ahead
        self._input = _CountingReader(file)
        self._output = codec.open(self._input)
        self._output_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._output.readinto(buffer)
        self._output_bytes += count
        limits.check_unpacked(self._output_bytes, self._input.bytes_read, self._where)
        if self._may_look_ahead and self._has_suspect_ratio():
            self._may_look_ahead = False
            self._look_ahead()
        return count

    def _has_suspect_ratio(self) -> bool:
        return self._output_bytes > limits.EXPANSION * self._input.bytes_read

    def _look_ahead(self) -> None:
        """Decompresses and discards the data while it expands suspiciously, to refuse a decompression bomb early.

        A caller that parses short lines would take minutes and gigabytes to reach the limit by itself.
        """
        position = self._file.tell()
        self._file.seek(0)
        trial = _LimitedDecompressor(self._file, self._codec, self._where, may_look_ahead=False)
        while trial.read(_LOOKAHEAD_STEP_BYTES):
            if trial._output_bytes >= self._output_bytes and not trial._has_suspect_ratio():
                break
        self._file.seek(position)


class _CountingReader:
    """Counts the bytes that are read from a file. `tell` cannot do that for a pipe."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.bytes_read = 0

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        self.bytes_read += len(data)
        return data
