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
from lmjax.tasks.classify import Classify

UNUSED_FILE = SkipReason("unused_files", "files that belong to no split")


class Stream:
    """Examples that are read again for each pass."""

    def __init__(self, read: Callable[[], Iterator[Any]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Any]:
        return self._read()


def collect(task: Task, read: Callable[[], Iterator[Any]]) -> Iterable[Any]:
    """Gives examples that can be gone through more than once: a list, unless the task's are too large to keep."""
    return Stream(read) if task.streams_examples else list(read())


def read_examples(
    task: Task,
    files: Sequence[Path],
    options: ReadOptions,
    reading: ReadingContext,
    encodings: Mapping[Path, str] | None = None,
) -> Iterable[Any]:
    """Reads the files one after another. `encodings` gives the encoding of any file for which it is known."""
    if _are_texts_by_class(task, files, options):
        texts = class_files(files)
        for stray in sorted(set(files) - set(texts)):
            reading.record_skip(UNUSED_FILE, str(stray))
        files = texts
        options = replace(options, data_format="folders")

    def read() -> Iterator[Any]:
        for file in files:
            file_options = options
            if encodings and (encoding := encodings.get(file)):
                file_options = replace(options, encoding=encoding)
            yield from task.read(file, file_options, reading)

    examples = collect(task, read)
    require(next(iter(examples), None) is not None, f"{', '.join(map(str, files[:8]))} holds no examples.")
    return examples


def _are_texts_by_class(task: Task, files: Sequence[Path], options: ReadOptions) -> bool:
    if options.data_format:
        return options.data_format == "folders"
    names_columns = options.text or options.label
    return isinstance(task, Classify) and not names_columns and are_class_folders(files, options.encoding)
