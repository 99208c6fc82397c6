"""Finds the shards of a data set that tensorflow-datasets (TFDS) has prepared, on a disk or in a bucket.

TFDS keeps a data set in `$TFDS_DATA_DIR/NAME[/CONFIG]/VERSION`. This module reads that layout itself, because
`tfds.builder` may look a name up in Google's cloud, and `tfds_records.py` needs no other part of the library.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.io.buckets import Blob, is_remote, list_blobs
from lmjax.io.model_files import load_json, read_small_file

PREFIX = "tfds:"
PREPARE_AGAIN = "Copy or prepare the data set again."

_NAME = re.compile(rf"{PREFIX}(\w+)(?:/(\w[\w.+-]*))?(?::((?:\d+|\*)(?:\.(?:\d+|\*)){{2}}))?(?:@([\w.-]+))?")
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_SHARD = re.compile(r"\.(array_record|tfrecord)(-\d+(-of-\d+)?)?$")
_DEFAULT_SHARD_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_INFO_FILE = "dataset_info.json"


class DatasetName(NamedTuple):
    """The parts of `tfds:name[/config][:version][@split]`. A part that is left out is empty."""

    name: str
    config: str
    version: str
    split: str

    @classmethod
    def parse(cls, text: str, field: str) -> "DatasetName":
        """Parses the value of the config field that is named `field`."""
        match = _NAME.fullmatch(text)
        if not match:
            raise UserError(f"`{field}={text}` names no data set. Write {PREFIX}NAME[/CONFIG][:VERSION][@SPLIT].")
        return cls(*match.groups(""))

    def __str__(self) -> str:
        text = self.name
        if self.config:
            text += f"/{self.config}"
        if self.version:
            text += f":{self.version}"
        return text


@dataclass(frozen=True)
class PreparedDataset:
    """One prepared version of a data set. `info` is the content of its dataset_info.json."""

    folder: str
    info: dict[str, Any]

    def __post_init__(self) -> None:
        try:
            for split in self.splits:
                # A split's name becomes a file's name when a task's data is converted.
                require(re.fullmatch(r"[\w.-]{1,200}", split), f"{split!r:.80} cannot be a split's name")
                self.record_counts(split)
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise UserError(f"{self.folder}/{_INFO_FILE} lists no valid splits ({error}). {PREPARE_AGAIN}") from None

    @property
    def splits(self) -> list[str]:
        """The names of the splits."""
        return [split["name"] for split in self.info.get("splits", [])]

    def record_counts(self, split: str) -> dict[str, int]:
        """Returns the number of records in each of a split's shards, by the shard's file name."""
        split_info = self.info["splits"][self.splits.index(split)]
        shard_lengths = split_info.get("shardLengths", [])
        template = split_info.get("filepathTemplate", _DEFAULT_SHARD_TEMPLATE)
        num_shards = f"{len(shard_lengths):05}"
        variables = {
            "DATASET": self.info["name"],
            "SPLIT": split,
            "FILEFORMAT": self.info.get("fileFormat", "tfrecord"),
            "NUM_SHARDS": num_shards,
        }
        counts = {}
        for index, length in enumerate(shard_lengths):
            variables["SHARD_INDEX"] = str(index).zfill(len(num_shards))
            variables["SHARD_X_OF_Y"] = f"{variables['SHARD_INDEX']}-of-{num_shards}"
            # With `str.format`, a template could ask for any width or attribute.
            name = re.sub(r"\{([^{}]*)\}", lambda match: variables[match[1]], template)
            counts[name] = int(length)
        return counts

    def shards(self, split: str) -> list[Path | Blob]:
        """Returns a split's files, in order."""
        choices = ", ".join(f"@{name}" for name in self.splits)
        require(split in self.splits, f"{self.folder} has no split {split!r}. Choose one of {choices}.")
        files = {file.name: file for file in _glob(self.folder, "*")}
        names = list(self.record_counts(split))
        for name in names:
            require(name in files, f"{self.folder} lacks the shard {name}. {PREPARE_AGAIN}")
            require(
                is_record_file(files[name]),
                f"{files[name]} is neither ArrayRecord nor TFRecord. Prepare it with --file_format=array_record.",
            )
        return [files[name] for name in names]

    def labels(self, field: str) -> list[str]:
        """Returns the names of a field's classes in the order of their numbers, or none if they have no names."""
        files = _glob(self.folder, f"{field}.labels.txt")
        try:
            text = "\n".join(_read_bytes(file).decode() for file in files)
        except UnicodeDecodeError:
            raise UserError(f"{files[0]} is not UTF-8 text. {PREPARE_AGAIN}") from None
        return [line.strip() for line in text.split("\n") if line.strip()]


def find_dataset(name: DatasetName, field: str) -> PreparedDataset:
    """Returns the newest prepared version that fits the name. Errors name the config field `field`."""
    versions_by_config = prepared_configs(name.name)
    config = name.config or _default_config(name.name, list(versions_by_config))
    versions = [version for version in versions_by_config.get(config, []) if fnmatch(version, name.version or "*")]
    if not versions:
        raise UserError(
            f"`{field}={PREFIX}{name}` is not prepared in {_folder(name.name, config)}"
            f"{_describe_prepared(name.name, versions_by_config)}. "
            f"Set TFDS_DATA_DIR to the folder that has it, or make it: tfds build {name} --file_format=array_record"
        )
    newest = max(versions, key=lambda version: list(map(int, version.split("."))))
    folder = _folder(name.name, config, newest)
    return PreparedDataset(folder, _read_json(_glob(folder, _INFO_FILE)[0], required_key="name"))


def prepared_configs(name: str) -> dict[str, list[str]]:
    """Returns the prepared versions of each of a data set's configs. A data set without configs has the config ""."""
    versions_by_config: dict[str, list[str]] = {}
    for depth in (1, 2):
        for file in _glob(_folder(name), "*/" * depth + _INFO_FILE):
            *config, version = str(file).split("/")[-depth - 1 : -1]
            if _VERSION.fullmatch(version):
                versions_by_config.setdefault("".join(config), []).append(version)
    return versions_by_config


def split_files(name: str, field: str) -> list[Path | Blob]:
    """Returns the shards of `tfds:NAME[@SPLIT]` in order. The default split is train."""
    parsed = DatasetName.parse(name, field)
    shards = find_dataset(parsed, field).shards(parsed.split or "train")
    require(shards, f"`{field}={name}` holds no records.")
    return shards


def is_record_file(file: Path | Blob) -> bool:
    """Returns whether a file has the name of an ArrayRecord or TFRecord shard."""
    return bool(_SHARD.search(file.name))


def expected_record_count(shard: Path | Blob) -> int | None:
    """Returns the number of records that the dataset_info.json beside a shard gives for it, if there is one."""
    folder = str(shard.parent) if isinstance(shard, Path) else shard.url.rpartition("/")[0]
    counts: dict[str, int] = {}
    for info_file in _glob(folder, _INFO_FILE):
        dataset = PreparedDataset(folder, _read_json(info_file, required_key="name"))
        for split in dataset.splits:
            counts |= dataset.record_counts(split)
    return counts.get(shard.name)


@contextmanager
def local_copy(file: Path | Blob) -> Iterator[Path]:
    """Yields a local file as it is, and a bucket's object as a temporary copy."""
    if isinstance(file, Path):
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, file.name)
        file.download(path)
        yield path


def _describe_prepared(name: str, versions_by_config: dict[str, list[str]]) -> str:
    prepared = []
    for config, versions in versions_by_config.items():
        prepared += [str(DatasetName(name, config, version, split="")) for version in versions]
    if not prepared:
        return ""
    return f" (found: {', '.join(prepared)})"


def _default_config(name: str, prepared: list[str]) -> str:
    if files := _glob(_folder(name, ".config"), "metadata.json"):
        return _read_json(files[0], required_key="default_config_name")["default_config_name"]
    if len(prepared) == 1:  # A copy of the data set may have lost the hidden folder.
        return prepared[0]
    return ""


def _folder(*parts: str) -> str:
    root = os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    if is_remote(root):
        return "/".join([root.rstrip("/"), *filter(None, parts)])
    return str(Path(root, *parts).expanduser())


def _glob(folder: str, pattern: str) -> list[Path | Blob]:
    if is_remote(folder):
        return [*list_blobs(f"{folder}/{pattern}")]
    return [*sorted(Path(folder).glob(pattern))]


def _read_bytes(file: Path | Blob) -> bytes:
    with local_copy(file) as path:
        return read_small_file(path)


def _read_json(file: Path | Blob, required_key: str) -> dict[str, Any]:
    content = load_json(_read_bytes(file), file)
    is_valid = isinstance(content, dict) and isinstance(content.get(required_key), str)
    require(is_valid, f"{file} has no {required_key!r}. {PREPARE_AGAIN}")
    return content
