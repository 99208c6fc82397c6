"""A task's examples: its train, dev and test files by their usual names, and a tenth held out."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.data.files import find_files
from lmjax.errors import require
from lmjax.tasks.catalog import plain_name
from lmjax.tasks.task import ReadOptions, Task

_USUAL_NAMES = {
    "train": ("train", "training"),
    "dev": ("dev", "dev_matched", "validation", "valid", "val", "development", "testa"),
    "test": ("test", "test_matched", "testb"),
}
_SHARD = re.compile(r"[-_]\d+(-of-\d+)?(?=(\.[a-z]\w*)+$)")
_NOTES = re.compile(r"(readme|licen[cs]e|icon\s)(\..*)?", re.IGNORECASE)


def task_files(data: str, task: str, flag: str = "--data") -> list[Path]:
    """The files that `data` names. In a folder of several tasks' folders, as GLUE comes, those of this task."""
    require(data, f"{flag} is missing. Give the task's folder, or a file.")
    if not Path(data).is_dir():
        return find_files(data, flag)
    files = find_files(str(task_folder(Path(data), task) or data), flag)
    files = [file for file in files if not _NOTES.fullmatch(file.name)] or files
    depth = min(len(file.parts) for file in files)  # GLUE keeps `original/` copies further down
    return [file for file in files if len(file.parts) == depth]


def task_folder(parent: Path, task: str) -> Path | None:
    return next(
        (inner for inner in sorted(parent.iterdir()) if inner.is_dir() and plain_name(inner.name) == task), None
    )


def find_split(files: Sequence[Path], split: str, task: str = "") -> list[Path]:
    """The file named after the split, as `dev.tsv` is; failing that, with it as a word, as `reviews-dev.csv` has.

    Numbered shards are one split, and so is a subfolder of that name.
    """
    names = _USUAL_NAMES.get(split, (split.lower(),))
    if (task, split) == ("gap", "train"):  # GAP's training set is called development
        names = (*names, "development")
    patterns = [rf"{re.escape(name)}(\..*)?" for name in names]
    patterns += [rf"(.*[-_. \d])?{re.escape(name)}([-. ].*|_\d.*)?" for name in names]
    for pattern in patterns:
        if found := [file for file in files if re.fullmatch(pattern, file.name.lower())]:
            if all(file.name.startswith("snli_") for file in found):  # SNLI has each split in two formats
                found = found[:1]
            require(
                len({_SHARD.sub("", file.name) for file in found}) == 1,
                f"Both {found[0]} and {found[-1]} look like the {split} split. Give the files themselves.",
            )
            return found
    several = len({file.parent for file in files}) > 1
    return [file for file in files if several and file.parent.name.lower() in names]


class Stream:
    """Examples that are read again for each pass."""

    def __init__(self, read: Callable[[], Iterator[Any]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Any]:
        return self._read()


def read_examples(task: Task, files: Sequence[Path], options: ReadOptions) -> Iterable[Any]:
    """Labelled examples, which can be gone through more than once."""
    stream = Stream(lambda: (example for file in files for example in task.read(file, options)))
    examples = stream if task.streamed else list(stream)
    require(next(iter(examples), None) is not None, f"{', '.join(map(str, files))} holds no examples.")
    return examples


def hold_out(task: Task, examples: Iterable[Any]) -> tuple[Iterable[Any], Iterable[Any]]:
    """Nine tenths and one. It is the same tenth in every run, so that runs with different seeds can be compared."""
    numbers: dict[Any, int] = {}
    groups = [numbers.setdefault(task.group(x) or index, len(numbers)) for index, x in enumerate(examples)]
    require(len(numbers) > 1, "--data holds too few different examples to hold any out. Give more, or --eval_data.")
    held = np.isin(groups, np.random.default_rng(0).permutation(len(numbers))[: max(round(len(numbers) / 10), 1)])

    def part(wanted: bool) -> Iterable[Any]:
        stream = Stream(lambda: (x for x, is_held in zip(examples, held, strict=True) if is_held == wanted))
        return stream if task.streamed else list(stream)

    return part(False), part(True)
