"""Reads a task's labelled examples from the files of one split."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lmjax.common.errors import require
from lmjax.data.formats.classification.class_folders import are_class_folders, class_files
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Task

UNUSED_FILE = SkipReason("unused_files", "files that belong to no split")


class _ExampleStream:
    """Examples that are read again for each pass."""

    def __init__(self, read: Callable[[], Iterator[Any]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Any]:
        return self._read()


def collect_examples(task: Task, read: Callable[[], Iterator[Any]]) -> Iterable[Any]:
    """Returns examples that can be iterated more than once: a list, unless the task's are too large to keep."""
    if task.streams_examples:
        return _ExampleStream(read)
    return list(read())


def read_examples(
    task: Task,
    files: Sequence[Path],
    options: ReadOptions,
    reading: ReadingContext,
    encodings: Mapping[Path, str] | None = None,
) -> Iterable[Any]:
    """Reads the files one after another. `encodings` gives the encoding of any file for which it is known."""
    if _has_folder_per_class(task, files, options):
        text_files = class_files(files)
        for unused_file in sorted(set(files) - set(text_files)):
            reading.record_skip(UNUSED_FILE, str(unused_file))
        files = text_files
        options = replace(options, data_format="folders")

    def read_files() -> Iterator[Any]:
        for file in files:
            file_options = options
            if encodings and file in encodings:
                file_options = replace(options, encoding=encodings[file])
            yield from task.read(file, file_options, reading)

    examples = collect_examples(task, read_files)
    first_example = next(iter(examples), None)
    require(first_example is not None, f"{', '.join(map(str, files[:8]))} holds no examples.")
    return examples


def _has_folder_per_class(task: Task, files: Sequence[Path], options: ReadOptions) -> bool:
    """Returns whether each file is one text, whose label is the name of its folder."""
    if options.data_format:
        return options.data_format == "folders"
    names_columns = options.text or options.label
    return task.reads_class_folders and not names_columns and are_class_folders(files, options.encoding)
