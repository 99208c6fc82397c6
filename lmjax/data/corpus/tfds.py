"""Finds the data sets that tensorflow-datasets has prepared, and reads their records without it or TensorFlow."""

import importlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.io import limits
from lmjax.io.buckets import Blob, is_remote, list_blobs
from lmjax.io.model_files import load_json, read_small_file
from lmjax.io.tfrecord import record_checksum

PREFIX = "tfds:"

_NAME = re.compile(rf"{PREFIX}(\w+)(?:/(\w[\w.+-]*))?(?::((?:\d+|\*)(?:\.(?:\d+|\*)){{2}}))?(?:@([\w.-]+))?")
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_SHARD = re.compile(r"\.(array_record|tfrecord)(-\d+(-of-\d+)?)?$")
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_INFO = "dataset_info.json"
_AGAIN = "Copy or prepare the data set again."
# tf.Example. On the wire a map is a list of entries, and only one of a feature's three lists is present.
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


class DatasetName(NamedTuple):
    """The parts of `tfds:name[/config][:version][@split]`; one that is left out is empty."""

    name: str
    config: str
    version: str
    split: str

    @classmethod
    def parse(cls, text: str, flag: str) -> "DatasetName":
        if not (match := _NAME.fullmatch(text)):
            raise UserError(f"{flag}={text} names no data set. Write {PREFIX}NAME[/CONFIG][:VERSION][@SPLIT].")
        return cls(*match.groups(""))

    def __str__(self) -> str:
        return self.name + (self.config and f"/{self.config}") + (self.version and f":{self.version}")


@dataclass(frozen=True)
class PreparedDataset:
    """One prepared version. `info` is the content of its dataset_info.json."""

    folder: str
    info: dict[str, Any]

    def __post_init__(self) -> None:
        """A split's name becomes that of a file."""
        try:
            for split in self.splits:
                require(re.fullmatch(r"[\w.-]{1,200}", split), f"{split!r:.80} cannot be a split's name")
                self.lengths(split)
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise UserError(f"{self.folder}/{_INFO} lists no valid splits ({error}). {_AGAIN}") from None

    @property
    def splits(self) -> list[str]:
        return [split["name"] for split in self.info.get("splits", [])]

    def lengths(self, split: str) -> dict[str, int]:
        """The number of records in each of a split's shards, by the file's name."""
        about = self.info["splits"][self.splits.index(split)]
        lengths, template = about.get("shardLengths", []), about.get("filepathTemplate", _TEMPLATE)
        total = f"{len(lengths):05}"
        parts = {"DATASET": self.info["name"], "SPLIT": split, "FILEFORMAT": self.info.get("fileFormat", "tfrecord")}
        numbers = (str(index).zfill(len(total)) for index in range(len(lengths)))

        def name(number: str) -> str:  # not by `format`, with which a template could ask for any width or attribute
            known = parts | {"SHARD_INDEX": number, "NUM_SHARDS": total, "SHARD_X_OF_Y": f"{number}-of-{total}"}
            return re.sub(r"\{([^{}]*)\}", lambda match: known[match[1]], template)

        return dict(zip(map(name, numbers), map(int, lengths), strict=True))

    def shards(self, split: str) -> list[Path | Blob]:
        require(
            split in self.splits,
            f"{self.folder} has no split {split!r}. Choose one of {', '.join(f'@{x}' for x in self.splits)}.",
        )
        present, names = {file.name: file for file in _glob(self.folder, "*")}, self.lengths(split)
        for name in names:
            require(name in present, f"{self.folder} lacks the shard {name}. {_AGAIN}")
            require(
                is_record_file(present[name]),
                f"{present[name]} is neither ArrayRecord nor TFRecord. Prepare it with --file_format=array_record.",
            )
        return [present[name] for name in names]

    def labels(self, field: str) -> list[str]:
        """The names of a field's classes, in the order of their numbers; none if it has no names."""
        files = _glob(self.folder, f"{field}.labels.txt")
        try:
            return [line.strip() for file in files for line in _read(file).decode().split("\n") if line.strip()]
        except UnicodeDecodeError:
            raise UserError(f"{files[0]} is not UTF-8 text. {_AGAIN}") from None


@dataclass(frozen=True)
class Record:
    """A tf.Example. Each field is a list, and a nested one is named as `answers/text` is."""

    fields: dict[str, Any]
    where: str

    def texts(self, field: str) -> list[str]:
        try:
            return [value.decode() for value in self.fields[field].texts.value]
        except UnicodeDecodeError:
            raise UserError(f"{self.where}: the field {field!r} is not UTF-8 text.") from None

    def text(self, field: str) -> str:
        return "\n".join(self.texts(field))

    def numbers(self, field: str) -> list[Any]:
        return [*self.fields[field].ints.value, *self.fields[field].floats.value]


def find_dataset(name: DatasetName, flag: str) -> PreparedDataset:
    """The newest prepared version that fits the name."""
    configs = prepared_configs(name.name)
    config = name.config or _default_config(name.name, list(configs))
    versions = [version for version in configs.get(config, []) if fnmatch(version, name.version or "*")]
    if not versions:
        found = ", ".join(str(DatasetName(name.name, x, version, "")) for x in configs for version in configs[x])
        raise UserError(
            f"{flag}={PREFIX}{name} is not prepared in {_folder(name.name, config)}{found and f' (found: {found})'}. "
            f"Set TFDS_DATA_DIR to the folder that has it, or make it: tfds build {name} --file_format=array_record"
        )
    folder = _folder(name.name, config, max(versions, key=lambda version: [*map(int, version.split("."))]))
    return PreparedDataset(folder, _json(_glob(folder, _INFO)[0], "name"))


def prepared_configs(name: str) -> dict[str, list[str]]:
    """The prepared versions of each config. A data set without configs has the one config ""."""
    configs: dict[str, list[str]] = {}
    for depth in (1, 2):
        for file in _glob(_folder(name), "*/" * depth + _INFO):
            *config, version = str(file).split("/")[-depth - 1 : -1]
            if _VERSION.fullmatch(version):
                configs.setdefault("".join(config), []).append(version)
    return configs


def split_files(name: str, flag: str) -> list[Path | Blob]:
    """The shards of `tfds:NAME[@SPLIT]` in order; without a split, those of train."""
    parts = DatasetName.parse(name, flag)
    shards = find_dataset(parts, flag).shards(parts.split or "train")
    require(shards, f"{flag}={name} holds no records.")
    return shards


def is_record_file(file: Path | Blob) -> bool:
    return bool(_SHARD.search(file.name))


def read_texts(file: Path | Blob, field: str) -> Iterator[str]:
    for record in read_records(file):
        if field not in record.fields or not record.fields[field].HasField("texts"):
            problem = (
                f"the field {field!r} is not a string" if field in record.fields else f"there is no field {field!r}"
            )
            fields = ", ".join(map(repr, sorted(record.fields))) or "none"
            raise UserError(
                f"{record.where}: {problem}. Its fields: {fields}. Name the one with the text in `data.text_field`."
            )
        yield record.text(field)


def read_records(file: Path | Blob) -> Iterator[Record]:
    """Streams a shard. One in a bucket is on the disk only while it is read."""
    example, error = _example_class(), _package("google.protobuf.message").DecodeError
    read = _array_records if file.name.rpartition(".")[2].startswith("array_record") else _tf_records
    count = 0
    with _on_disk(file) as path:
        try:
            for data in read(path):
                fields = {entry.key.decode(): entry.value for entry in example.FromString(data).features.entries}
                count += 1
                yield Record(fields, f"{file}, record {count}")
        except (error, UnicodeDecodeError):
            raise UserError(f"{file}, record {count + 1} is not a tf.Example.") from None
        except OSError as fault:
            raise UserError(f"{file} cannot be read: {fault.strerror}.") from None
        except _Damaged as fault:
            raise UserError(f"{file} is damaged or cut short at record {count + 1} ({fault}). {_AGAIN}") from None
    stated = _stated_length(file)
    require(stated in (None, count), f"{file} is damaged or cut short: it has {count} of {stated} records. {_AGAIN}")


class _Damaged(Exception):
    """A shard's bytes break its format."""


def _tf_records(path: Path) -> Iterator[bytes]:
    """A frame is a length and then the data, each followed by its masked CRC-32C."""
    import google_crc32c

    def checked(size: int) -> bytes:
        data, stored = file.read(size), file.read(4)
        if len(stored) < 4:
            raise _Damaged("the file ends inside it")
        if stored != record_checksum(data, google_crc32c.value):
            raise _Damaged("its checksum is wrong")
        return data

    with path.open("rb") as file:
        while file.peek(1):
            size = int.from_bytes(checked(8), "little")
            limits.check("line", size, path, "a record's length")
            yield checked(size)


def _array_records(path: Path) -> Iterator[bytes]:
    module = _package("array_record.python.array_record_module")
    try:
        reader = module.ArrayRecordReader(str(path), "readahead_buffer_size:0,max_parallelism:0")
        for _ in range(reader.num_records() if reader.ok() else 0):
            yield reader.read()
        reader.close()  # It is here that a failure to open is raised.
    except (RuntimeError, IndexError) as error:
        raise _Damaged(str(error)[:200]) from None


def _stated_length(file: Path | Blob) -> int | None:
    """Only the data set's own count shows a TFRecord file that is cut between two records."""
    folder = str(file.parent) if isinstance(file, Path) else file.url.rpartition("/")[0]
    datasets = (PreparedDataset(folder, _json(info, "name")) for info in _glob(folder, _INFO))
    return {name: n for x in datasets for split in x.splits for name, n in x.lengths(split).items()}.get(file.name)


@contextmanager
def _on_disk(file: Path | Blob) -> Iterator[Path]:
    if isinstance(file, Path):
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        file.download(path := Path(folder, file.name))
        yield path


@cache
def _example_class() -> Any:
    descriptors, pools, factory, text = (
        _package(f"google.protobuf.{name}")
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory", "text_format")
    )
    pool = pools.DescriptorPool()
    pool.Add(text.Parse(_SCHEMA, descriptors.FileDescriptorProto()))
    return factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def _package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise UserError("TFDS's records need the tfds extra: pip install 'lmjax[tfds]'") from None


def _default_config(name: str, prepared: list[str]) -> str:
    """A copy may have lost the hidden file that records it."""
    if files := _glob(_folder(name, ".config"), "metadata.json"):
        return _json(files[0], "default_config_name")["default_config_name"]
    return prepared[0] if len(prepared) == 1 else ""


def _folder(*parts: str) -> str:
    root = os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    if is_remote(root):
        return "/".join([root.rstrip("/"), *filter(None, parts)])
    return str(Path(root, *parts).expanduser())


def _glob(folder: str, pattern: str) -> list[Path | Blob]:
    return [*list_blobs(f"{folder}/{pattern}")] if is_remote(folder) else [*sorted(Path(folder).glob(pattern))]


def _read(file: Path | Blob) -> bytes:
    with _on_disk(file) as path:
        return read_small_file(path)


def _json(file: Path | Blob, key: str) -> dict[str, Any]:
    content = load_json(_read(file), file)
    require(isinstance(content, dict) and isinstance(content.get(key), str), f"{file} has no {key!r}. {_AGAIN}")
    return content
