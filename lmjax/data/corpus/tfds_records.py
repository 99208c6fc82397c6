"""Reads the `tf.Example` records in a shard of a TFDS data set, in ArrayRecord or TFRecord format."""

# tensorflow-datasets is not used for this. It reads TFRecord, its default format, only through TensorFlow, and its
# ArrayRecord data source took 4 times the CPU time on 8,000 records of 2 kB (0.40 s against 0.11 s, version 4.9.10).

import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.data.corpus.tfds import PREPARE_AGAIN, expected_record_count, local_copy
from lmjax.io import limits
from lmjax.io.buckets import Blob
from lmjax.io.tfrecord import record_checksum

# The schema of `tf.Example`. On the wire a map is a list of entries, and a feature has only one of its three lists.
_SCHEMA = """
name: "example.proto"
message_type { name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Ints" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Feature" field { name: "texts" number: 1 type_name: "Bytes" }
  field { name: "floats" number: 2 type_name: "Floats" } field { name: "ints" number: 3 type_name: "Ints" } }
message_type { name: "Entry" field { name: "key" number: 1 type: TYPE_BYTES }
  field { name: "value" number: 2 type_name: "Feature" } }
message_type { name: "Features" field { name: "entries" number: 1 label: LABEL_REPEATED type_name: "Entry" } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""


@dataclass(frozen=True)
class Record:
    """One `tf.Example`. Each field is a list, and a nested field has a name such as "answers/text"."""

    fields: dict[str, Any]
    where: str
    """The file and the record's number, for error messages."""

    def texts(self, field: str) -> list[str]:
        """Returns a field's strings."""
        try:
            return [value.decode() for value in self.fields[field].texts.value]
        except UnicodeDecodeError:
            raise UserError(f"{self.where}: the field {field!r} is not UTF-8 text.") from None

    def text(self, field: str) -> str:
        """Returns a field's strings as the lines of one text."""
        return "\n".join(self.texts(field))

    def numbers(self, field: str) -> list[Any]:
        """Returns a field's integers or floats."""
        return [*self.fields[field].ints.value, *self.fields[field].floats.value]


class _DamagedShardError(Exception):
    """A shard's bytes break its format."""


def read_texts(file: Path | Blob, field: str) -> Iterator[str]:
    """Streams one text field of a shard's records."""
    for record in read_records(file):
        if field not in record.fields:
            raise _text_field_error(record, f"there is no field {field!r}")
        if not record.fields[field].HasField("texts"):
            raise _text_field_error(record, f"the field {field!r} is not a string")
        yield record.text(field)


def _text_field_error(record: Record, problem: str) -> UserError:
    fields = ", ".join(map(repr, sorted(record.fields))) or "none"
    return UserError(
        f"{record.where}: {problem}. Its fields: {fields}. Name the one with the text in `data.text_field`."
    )


def read_records(file: Path | Blob) -> Iterator[Record]:
    """Streams a shard's records. A shard in a bucket is copied to the disk while it is read."""
    example_class = _example_class()
    decode_error = _import_extra("google.protobuf.message").DecodeError
    count = 0
    with local_copy(file) as path:
        try:
            for serialized in _read_serialized(path):
                entries = example_class.FromString(serialized).features.entries
                fields = {entry.key.decode(): entry.value for entry in entries}
                count += 1
                yield Record(fields, f"{file}, record {count}")
        except (decode_error, UnicodeDecodeError):
            raise UserError(f"{file}, record {count + 1} is not a tf.Example.") from None
        except OSError as error:
            raise UserError(f"{file} cannot be read: {error.strerror}.") from None
        except _DamagedShardError as error:
            raise UserError(
                f"{file} is damaged or cut short at record {count + 1} ({error}). {PREPARE_AGAIN}"
            ) from None
    # Only the data set's own count reveals a TFRecord file that is cut between two records.
    expected = expected_record_count(file)
    require(
        expected in (None, count),
        f"{file} is damaged or cut short: it has {count} of {expected} records. {PREPARE_AGAIN}",
    )


def _read_serialized(path: Path) -> Iterator[bytes]:
    if path.suffix.startswith(".array_record"):
        return _read_array_record(path)
    return _read_tfrecord(path)


def _read_tfrecord(path: Path) -> Iterator[bytes]:
    """Each record is stored as its length and then its data, each followed by a masked CRC-32C."""
    import google_crc32c

    def read_checked(size: int) -> bytes:
        data = file.read(size)
        checksum = file.read(4)
        if len(checksum) < 4:
            raise _DamagedShardError("the file ends inside it")
        if checksum != record_checksum(data, google_crc32c.value):
            raise _DamagedShardError("its checksum is wrong")
        return data

    with path.open("rb") as file:
        while file.peek(1):
            size = int.from_bytes(read_checked(8), "little")
            limits.check("line", size, path, "a record's length")
            yield read_checked(size)


def _read_array_record(path: Path) -> Iterator[bytes]:
    array_record = _import_extra("array_record.python.array_record_module")
    try:
        reader = array_record.ArrayRecordReader(str(path), "readahead_buffer_size:0,max_parallelism:0")
        if reader.ok():
            for _ in range(reader.num_records()):
                yield reader.read()
        reader.close()  # A failure to open the file is raised only here.
    except (RuntimeError, IndexError) as error:
        raise _DamagedShardError(str(error)[:200]) from None


@cache
def _example_class() -> Any:
    schema = _import_extra("google.protobuf.descriptor_pb2").FileDescriptorProto()
    _import_extra("google.protobuf.text_format").Parse(_SCHEMA, schema)
    pool = _import_extra("google.protobuf.descriptor_pool").DescriptorPool()
    pool.Add(schema)
    return _import_extra("google.protobuf.message_factory").GetMessageClass(pool.FindMessageTypeByName("Example"))


def _import_extra(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise UserError("TFDS's records need the tfds extra: pip install 'lmjax[tfds]'") from None
