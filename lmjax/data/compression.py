"""Decompresses gzip, bzip2 and xz, up to the limit on what a file may unpack to."""

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable
from typing import IO, Any

from lmjax.io import limits

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_STEP_BYTES = 1 << 20


def unpacked(file: io.BufferedReader, where: object) -> IO[bytes]:
    """The file itself, unless its content is compressed."""
    head = file.peek()
    decompress = next((opener for magic, opener in _DECOMPRESSORS.items() if re.match(magic, head)), None)
    return io.BufferedReader(_Unpacking(file, decompress, where, file.seekable())) if decompress else file


class _Unpacking(io.RawIOBase):
    def __init__(self, file: IO[bytes], decompress: Callable[[Any], Any], where: object, looks_ahead: bool) -> None:
        self._file, self._decompress, self._where, self._looks_ahead = file, decompress, where, looks_ahead
        self._source, self._given = _Counted(file), 0
        self._stream = decompress(self._source)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        self._given += count
        limits.check_unpacked(self._given, self._source.count, self._where)
        if self._looks_ahead and self._swells():
            self._looks_ahead = False
            self._look_ahead()
        return count

    def _swells(self) -> bool:
        return self._given > limits.EXPANSION * self._source.count

    def _look_ahead(self) -> None:
        """Runs on to the limit, which a reader of short lines would take minutes and gigabytes to reach."""
        place = self._file.tell()
        self._file.seek(0)
        scout = _Unpacking(self._file, self._decompress, self._where, looks_ahead=False)
        while scout.read(_STEP_BYTES) and (scout._given < self._given or scout._swells()):
            pass
        self._file.seek(place)


class _Counted:
    """A pipe cannot tell how much has been read from it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.count = file, 0

    def read(self, size: int) -> bytes:
        self.count += len(data := self._file.read(size))
        return data
