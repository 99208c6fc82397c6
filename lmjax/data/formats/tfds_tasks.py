"""Converts a data set that TensorFlow Datasets (TFDS) has prepared into its task's usual files, in the cache."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.data.corpus.tfds import PREFIX, DatasetName, PreparedDataset, find_dataset, prepared_configs
from lmjax.data.corpus.tfds_records import Record, read_records
from lmjax.data.formats.tfds_converters import CONVERTERS, GLUE_CONVERTERS, ClassNames, Converter
from lmjax.io.buckets import Blob
from lmjax.io.cache import cache_folder, load_or_build
from lmjax.io.model_files import read_json
from lmjax.io.storage import write_json, write_text

logger = logging.getLogger(__name__)

_SIZES_FILE = ".sizes.json"


def task_files(data: str, task: str, field: str) -> Path:
    """Returns the folder of a task's files for "tfds:NAME", or the one file for "tfds:NAME@SPLIT".

    `field` is the config field that holds `data`. Error messages name it.
    """
    name = DatasetName.parse(data, field)
    require(
        task in CONVERTERS,
        f"`{field}={data}`: the task {task} reads no TFDS data set. These do: {', '.join(CONVERTERS)}.",
    )
    if name.name == "glue" and not name.config and task in GLUE_CONVERTERS:
        name = name._replace(config=task)
    return _convert(name, task, field)


def glue_files(data: str, field: str) -> Path:
    """Returns a folder with a subfolder for each prepared task of "tfds:glue", and AX for its diagnostic set."""
    name = DatasetName.parse(data, field)
    require(
        name == DatasetName("glue", "", name.version, ""),
        f"`{field}={data}` is not all of GLUE. Give {PREFIX}glue, or name one task in `task`.",
    )
    prepared = prepared_configs("glue")
    tasks = [task for task in GLUE_CONVERTERS if task in prepared]
    if not tasks:  # Converting a task that is not prepared raises the error that says how to prepare it.
        tasks = ["cola"]
    task_folders = {task: _convert(name._replace(config=task), task, field).resolve() for task in tasks}
    if "ax" in prepared:
        task_folders["AX"] = _convert(name._replace(config="ax"), "mnli", field).resolve()

    def link_tasks(folder: Path) -> None:
        folder.mkdir()
        for task, target in task_folders.items():
            (folder / task).symlink_to(target)

    def check_tasks(folder: Path) -> Path:
        for task in task_folders:
            _check_sizes(folder / task)
        return folder

    key = [str(folder) for folder in task_folders.values()]
    return load_or_build(cache_folder() / "tfds", key, link_tasks, check_tasks)


def _convert(name: DatasetName, task: str, field: str) -> Path:
    """Converts a data set unless the cache has it, and returns its folder, or the file of the split that is named."""
    dataset = find_dataset(name, field)
    converter = CONVERTERS[task]
    splits = [name.split] if name.split else dataset.splits
    shards = {split: dataset.shards(split) for split in splits}
    file_names = {split: split.replace("validation", "dev") + converter.suffix for split in splits}
    error_start = f"`{field}={PREFIX}{name}` does not suit the task {task} ({PREFIX}{converter.source} would)"

    def write_split(split: str, path: Path) -> None:
        # The first record is checked beforehand, since a missing field is a clearer error than missing class names.
        next(_read_checked(shards[split], converter, error_start), None)
        class_names = _read_class_names(dataset, converter, error_start)
        try:
            write_text(path, converter.convert(_read_checked(shards[split], converter, error_start), class_names))
        except UserError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(f"{error_start}: a record of @{split} has fields that do not fit ({error!r}).") from None

    def build(folder: Path) -> None:
        logger.info(f"Converting {dataset.folder} into {folder.parent}.")
        for split, file_name in file_names.items():
            write_split(split, folder / file_name)
        sizes = {file_name: (folder / file_name).stat().st_size for file_name in file_names.values()}
        write_json(folder / _SIZES_FILE, sizes)

    shard_keys = [_shard_key(shard) for shard in chain.from_iterable(shards.values())]
    key = [converter.source, file_names, dataset.info, shard_keys]
    folder = load_or_build(cache_folder() / "tfds", key, build, _check_sizes)
    if name.split:
        return folder / file_names[name.split]
    return folder


def _read_checked(shards: Sequence[Path | Blob], converter: Converter, error_start: str) -> Iterator[Record]:
    """Streams the shards' records, and refuses one that lacks a field which the converter needs."""
    for record in chain.from_iterable(map(read_records, shards)):
        for field in converter.fields:
            if field not in record.fields:
                present = ", ".join(sorted(record.fields))
                raise UserError(f"{error_start}: it has no field {field!r} (it has {present}).")
        yield record


def _read_class_names(dataset: PreparedDataset, converter: Converter, error_start: str) -> ClassNames:
    class_names = {field: dataset.labels(field) for field in converter.class_fields}
    for field, names in class_names.items():
        require(names, f"{error_start}: {dataset.folder} has no {field}.labels.txt to name its classes.")
        if converter.required_classes:
            are_expected = tuple(names) == converter.required_classes
            require(are_expected, f"{error_start}: its classes are {', '.join(names[:8])}.")
    if converter.has_scores:
        require(not dataset.labels("label"), f"{error_start}: its labels are classes, not scores.")
    return class_names


def _shard_key(shard: Path | Blob) -> list[Any]:
    """Returns what identifies a shard in the cache. Hashing Natural Questions would take longer than most commands."""
    if isinstance(shard, Blob):
        return [shard.url, shard.size, shard.checksum]
    return [str(shard.resolve()), shard.stat().st_size, shard.stat().st_mtime_ns]


def _check_sizes(folder: Path) -> Path:
    """Returns a converted folder, after checking that each of its files still has the size that was written."""
    for name, size in read_json(folder / _SIZES_FILE).items():
        require((folder / name).stat().st_size == size, f"{folder / name} has changed since it was written.")
    return folder
