"""TensorBoard's event files, as far as curves need them: TFRecords of three small protocol buffers.

The libraries that write them import PyTorch, and wait forever once their thread has met a full disk.
"""

import struct
import time
from collections.abc import Mapping
from pathlib import Path

from lmjax.io.tfrecord import record_checksum

_VARINT, _DOUBLE, _BYTES, _FLOAT = 0, 1, 2, 5


class EventFile:
    def __init__(self, folder: Path, step: int) -> None:
        """TensorBoard drops what earlier files say after `step`."""
        folder.mkdir(exist_ok=True)
        self.path = folder / f"events.out.tfevents.{time.time_ns()}"
        self._append(0, _nested(3, b"brain.Event:2"))
        self._append(step + 1, _nested(7, _field(1, _VARINT, _varint(1))))  # a session's start

    def add(self, step: int, values: Mapping[str, float]) -> None:
        scalars = (_nested(1, name.encode()) + _field(2, _FLOAT, struct.pack("<f", x)) for name, x in values.items())
        self._append(step, _nested(5, b"".join(_nested(1, scalar) for scalar in scalars)))

    def _append(self, step: int, content: bytes) -> None:
        event = _field(1, _DOUBLE, struct.pack("<d", time.time())) + _field(2, _VARINT, _varint(step)) + content
        with self.path.open("ab") as file:
            file.write(b"".join(x + record_checksum(x) for x in (struct.pack("<Q", len(event)), event)))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, kind: int, content: bytes) -> bytes:
    return _varint(number << 3 | kind) + content


def _nested(number: int, content: bytes) -> bytes:
    return _field(number, _BYTES, _varint(len(content)) + content)
