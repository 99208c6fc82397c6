"""A task's examples: its train, dev and test files by their usual names, and a tenth held out."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.data.files import find_files, local_path
from lmjax.data.formats.tfds_tasks import glue_files, task_files
from lmjax.data.reading import Reading
from lmjax.data.tfds import PREFIX
from lmjax.errors import require
from lmjax.tasks.catalog import plain_name
from lmjax.tasks.task import ReadOptions, Task

_USUAL_NAMES = {
    "train": ("train", "training"),
    "dev": ("dev", "dev_matched", "validation", "valid", "val", "development", "testa"),
    "test": ("test", "test_matched", "testb"),
}
_NAMED = re.compile(rf"(?<![a-z])({'|'.join(sum(_USUAL_NAMES.values(), ()))})(?![a-z])", re.IGNORECASE)
_SHARD = re.compile(r"[-_]\d+(-of-\d+)?(?=(\.[a-z]\w*)+$)")
_NOTES = re.compile(r"(readme|licen[cs]e|icon\s)(\..*)?", re.IGNORECASE)


class DataFiles:
    """The files that `--data` names. In a folder of several tasks' folders, as GLUE comes, those of the task."""

    def __init__(self, data: str | Path, task: Task, flag: str = "--data") -> None:
        require(str(data), f"{flag} is missing. Give the task's folder, or a file.")
        self.task, self.named = task, f"{flag}={data}"
        if str(data).startswith(PREFIX):
            data = task_files(str(data), task.name, flag)
        path = local_path(data, flag)
        self.folder = (task_folder(path, task.name) or path) if path.is_dir() else None
        files = find_files(str(self.folder or data), flag)
        self.files = [file for file in files if not _NOTES.fullmatch(file.name)] or files
        self._root = len(Path(os.path.commonpath([self.folder] if self.folder else self.files)).parts)

    def split(self, name: str) -> list[Path]:
        """The files named after the split; else a subfolder that is. GLUE keeps `original/` copies further down."""
        levels = [list(level) for _, level in groupby(sorted(self.files, key=_depth), _depth)]
        named = next((level for level in levels if any(map(_NAMED.search, (x.name for x in level)))), levels[0])
        names = _names(name, self.task.name)
        inside = [
            file for file in self.files if _depth(file) > self._root + 1 and file.parts[self._root].lower() in names
        ]
        if inside and _depth(named[0]) > self._root + 1:
            return inside
        return find_split(named, name, self.task.name) or inside

    def split_or_all(self, name: str, remedy: str) -> list[Path]:
        """One file or a glob is taken whole, and so is a folder of documents that has no splits, as LitBank comes."""
        if (self.folder or len(self.files) > 1) and (found := self.split(name)):
            return found
        if self.folder:
            several_tables = self.task.sees == "segments" and len(self.files) > 1
            names = ", ".join(file.name for file in self.files[:8])
            is_split = several_tables or any(map(self.split, _USUAL_NAMES))
            require(not is_split, f"{self.named} has no file named as a {name} split (it has {names}). {remedy}")
        return self.files


def _depth(file: Path) -> int:
    return len(file.parts)


def _names(split: str, task: str) -> tuple[str, ...]:
    names = _USUAL_NAMES.get(split, (split.lower(),))
    return (*names, "development") if (task, split) == ("gap", "train") else names  # GAP's training set is called so


def glue_folder(data: str, flag: str = "--data") -> Path:
    """The local folder of GLUE's tasks' folders. For `tfds:glue` it has the tasks that are prepared."""
    return glue_files(data, flag) if data.startswith(PREFIX) else local_path(data, flag)


def task_folder(parent: Path, task: str) -> Path | None:
    return next(
        (inner for inner in sorted(parent.iterdir()) if inner.is_dir() and plain_name(inner.name) == task), None
    )


def find_split(files: Sequence[Path], split: str, task: str = "") -> list[Path]:
    """The file named after the split, as `dev.tsv` is; failing that, with it as a word, as `reviews-dev.csv` has.

    Numbered shards are one split.
    """
    names = _names(split, task)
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
    return []


class Stream:
    """Examples that are read again for each pass."""

    def __init__(self, read: Callable[[], Iterator[Any]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Any]:
        return self._read()


def read_examples(task: Task, files: Sequence[Path], options: ReadOptions, reading: Reading) -> Iterable[Any]:
    """Labelled examples, which can be gone through more than once."""
    stream = Stream(lambda: (example for file in files for example in task.read(file, options, reading)))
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


def text_key(texts: Sequence[str]) -> int:
    """The same for duplicates, whose texts differ at most in letter case and white space."""
    return hash(tuple(" ".join(text.casefold().split()) for text in texts))
