"""The progress bar of the commands that apply a model to each input of some files."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from lmjax.data.reading import ReadingContext
from lmjax.display.progress_bar import texts_progress_bar
from lmjax.tasks.base.task import EmptyInput


def progress_over(files: Sequence[Path], read: Callable[[ReadingContext], Iterable[Any]]) -> AbstractContextManager:
    """Shows a bar in a terminal if the work takes a while. For its total, `read` streams the files' inputs again."""

    def count_inputs() -> int | None:
        if not all(file.is_file() or file.is_dir() for file in files):  # A pipe can be read only once.
            return None
        return sum(not isinstance(item, EmptyInput) for item in read(ReadingContext()))

    return texts_progress_bar(count_inputs)
