"""Writes scalars to a TensorBoard event file, which is a TFRecord file of small protocol buffers.

The libraries that write such files import PyTorch, and wait forever once their thread has met a full disk.
"""

import struct
import time
from collections.abc import Mapping
from pathlib import Path

from lmjax.io.tfrecord import record_checksum

# The wire types of protocol buffers.
_VARINT = 0
_DOUBLE = 1
_BYTES = 2
_FLOAT = 5

# The numbers of the fields of TensorBoard's messages.
_EVENT_WALL_TIME = 1
_EVENT_STEP = 2
_EVENT_FILE_VERSION = 3
_EVENT_SUMMARY = 5
_EVENT_SESSION_LOG = 7
_SESSION_LOG_STATUS = 1
_SUMMARY_VALUE = 1
_VALUE_TAG = 1
_VALUE_SCALAR = 2

_STATUS_START = 1


class EventFile:
    """A new event file for a run that starts or resumes at `step`. TensorBoard drops earlier files' later steps."""

    def __init__(self, folder: Path, step: int) -> None:
        folder.mkdir(exist_ok=True)
        self.path = folder / f"events.out.tfevents.{time.time_ns()}"
        self._append_event(0, _bytes_field(_EVENT_FILE_VERSION, b"brain.Event:2"))
        session_log = _field(_SESSION_LOG_STATUS, _VARINT, _varint(_STATUS_START))
        self._append_event(step + 1, _bytes_field(_EVENT_SESSION_LOG, session_log))

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        """Appends a step's named scalars."""
        summary = b""
        for name, scalar in scalars.items():
            value = _bytes_field(_VALUE_TAG, name.encode()) + _field(_VALUE_SCALAR, _FLOAT, struct.pack("<f", scalar))
            summary += _bytes_field(_SUMMARY_VALUE, value)
        self._append_event(step, _bytes_field(_EVENT_SUMMARY, summary))

    def _append_event(self, step: int, content: bytes) -> None:
        wall_time = _field(_EVENT_WALL_TIME, _DOUBLE, struct.pack("<d", time.time()))
        event = wall_time + _field(_EVENT_STEP, _VARINT, _varint(step)) + content
        length = struct.pack("<Q", len(event))
        with self.path.open("ab") as file:
            file.write(length + record_checksum(length) + event + record_checksum(event))


def _varint(number: int) -> bytes:
    if number < 128:
        return bytes([number])
    return bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, wire_type: int, content: bytes) -> bytes:
    return _varint(number << 3 | wire_type) + content


def _bytes_field(number: int, content: bytes) -> bytes:
    return _field(number, _BYTES, _varint(len(content)) + content)
