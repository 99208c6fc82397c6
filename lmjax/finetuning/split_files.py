"""Finds a task's train, dev and test files by their usual names."""

import os
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from lmjax.common.errors import require
from lmjax.data.corpus.tfds import PREFIX
from lmjax.data.files import find_files, local_path, uncompressed_suffix
from lmjax.data.formats.classification.class_folders import are_class_folders
from lmjax.data.formats.tfds_tasks import glue_files, task_files
from lmjax.finetuning import first_release
from lmjax.tasks.base.task import Task
from lmjax.tasks.catalog import normalize_task_name
from lmjax.tasks.classify import Classify

_USUAL_NAMES = {
    "train": ("train", "training"),
    "dev": ("dev", "dev_matched", "validation", "valid", "val", "development", "testa"),
    "test": ("test", "test_matched", "testb"),
}
_KNOWN_SPLITS = (*_USUAL_NAMES, "dev_mismatched", "test_mismatched")
_ANY_NAME = "|".join(name for names in _USUAL_NAMES.values() for name in names)
_NAMED = re.compile(rf"(?<![a-z])({_ANY_NAME})(?![a-z])", re.IGNORECASE)
# The number of a part at a name's end, as in train_2, train2, train_part1 and train-00001-of-00004.
_PART = re.compile(r"([-_ ]|(?<!\d)\.|(?<=train)|(?<=dev)|(?<=test))((part|shard)[-_ ]?)?\d+(-of-\d+(-[0-9a-f]+)?)?$")
_NOTES = re.compile(r"(readme|licen[cs]e|icon\s)(\..*)?", re.IGNORECASE)


class DataFiles:
    """The files that `data` names. In a folder of several tasks' folders, as GLUE comes, those of the task."""

    def __init__(
        self,
        data: str | Path,
        task: Task,
        field: str = "data",
        first_rules: bool = False,
        data_format: str | None = None,
    ) -> None:
        """With `first_rules`, splits are found as in lmjax's first release."""
        require(str(data), f"`{field}` is missing. Give the task's folder, or a file.")
        self.task = task
        self.named = f"`{field}={data}`"
        self._first_rules = first_rules
        self._data_format = data_format
        if str(data).startswith(PREFIX):
            data = task_files(str(data), task.name, field)
        path = local_path(data, field)
        self._is_glob = bool(re.search(r"[*?[]", str(data))) and not Path(data).expanduser().exists()
        self.folder = (task_folder(path, task.name) or path) if path.is_dir() else None
        files = find_files(str(self.folder or data), field)
        self.files = [file for file in files if not _NOTES.fullmatch(file.name)] or files
        self._root = len(Path(os.path.commonpath([self.folder] if self.folder else self.files)).parts)

    def split(self, name: str) -> list[Path]:
        """The files named after the split; else a subfolder that is. GLUE keeps `original/` copies further down."""
        levels = [list(level) for _, level in groupby(sorted(self.files, key=_depth), _depth)]
        named = next((level for level in levels if any(_NAMED.search(file.name) for file in level)), levels[0])
        names = _names(name, self.task.name)
        inside = [file for file in self.files if self._subfolder(file) in names]
        if inside and _depth(named[0]) > self._root + 1:
            return inside
        if self._first_rules:
            return _one_format(first_release.split_files(named, names)) or inside
        return find_split(named, name, self.task.name) or inside

    def split_or_all(self, name: str, remedy: str) -> list[Path]:
        """Gives the files of a split. One file, a glob, and a folder that has no splits are taken whole."""
        if not self._first_rules and (self._is_glob or self._holds_classes()):
            return self.files
        if (self.folder or len(self.files) > 1) and (found := self.split(name)):
            return found
        if self.folder:
            several_tables = self.task.sees == "segments" and len({_stem(file) for file in self.files}) > 1
            names = ", ".join(file.name for file in self.files[:8])
            is_split = several_tables or any(map(self.split, _USUAL_NAMES))
            require(not is_split, f"{self.named} has no file named as a {name} split (it has {names}). {remedy}")
        return self.files

    def strays(self, used: Sequence[Path]) -> list[Path]:
        """Gives the files that are not `used` and belong to none of the usual splits."""
        accounted = set(used)
        if len(accounted) < len(self.files) and not self._holds_classes():
            for split in _KNOWN_SPLITS:
                names = _names(split, self.task.name)
                others = _matching(self.files, names) or [x for x in self.files if self._subfolder(x) in names]
                if accounted.isdisjoint(others):
                    accounted.update(others)
        return [file for file in self.files if file not in accounted]

    def _subfolder(self, file: Path) -> str | None:
        """Gives the name of the top subfolder that a file lies in, in lower case, or None if it lies in none."""
        return file.parts[self._root].lower() if _depth(file) > self._root + 1 else None

    def _holds_classes(self) -> bool:
        """Whether the subfolders are classes, and not splits. A class may be called `dev`, beside others."""
        subfolders = set(filter(None, map(self._subfolder, self.files)))
        splits = {name for name in subfolders if re.fullmatch(_ANY_NAME, name)}
        if splits and max(map(_depth, self.files)) > self._root + 2:
            return False
        if self._data_format:
            return self._data_format == "folders"
        are_splits = "train" in splits or splits == subfolders
        return isinstance(self.task, Classify) and not are_splits and are_class_folders(self.files, None)


def _depth(file: Path) -> int:
    return len(file.parts)


def _names(split: str, task: str) -> tuple[str, ...]:
    names = _USUAL_NAMES.get(split, (split.lower(),))
    return (*names, "development") if (task, split) == ("gap", "train") else names  # GAP's training set is called so


def glue_folder(data: str, field: str = "data") -> Path:
    """The local folder of GLUE's tasks' folders. For `tfds:glue` it has the tasks that are prepared."""
    return glue_files(data, field) if data.startswith(PREFIX) else local_path(data, flag)


def task_folder(parent: Path, task: str) -> Path | None:
    folders = (inner for inner in sorted(parent.iterdir()) if inner.is_dir())
    return next((folder for folder in folders if normalize_task_name(folder.name) == task), None)


def find_split(files: Sequence[Path], split: str, task: str = "") -> list[Path]:
    """The file named after the split, as `dev.tsv` is; failing that, with it as a word, as `reviews-dev.csv` has.

    Numbered parts, such as `train_2`, `train_part1` and `train-00001`, are one split.
    """
    found = _one_format(_matching(files, _names(split, task)))
    for file in found[1:]:
        is_further_part = _stem(file) == _stem(found[0]) and _base(file) != _base(found[0])
        require(is_further_part, f"Both {found[0]} and {file} look like the {split} split. Give the files themselves.")
    return found


def _matching(files: Sequence[Path], names: Sequence[str]) -> list[Path]:
    """Gives the files named after a split: exactly, or else at the name's start, or else as a word in it."""
    for name in names:
        if found := [file for file in files if name in (_base(file), _stem(file))]:
            return found
    patterns = [rf"{re.escape(name)}(\..*)?" for name in names]
    patterns += [rf"(.*[-_. \d])?{re.escape(name)}([-. ].*|_\d.*)?" for name in names]
    for pattern in patterns:
        if found := [file for file in files if re.fullmatch(pattern, _stem(file) + uncompressed_suffix(file))]:
            return found
    return []


def _one_format(found: list[Path]) -> list[Path]:
    """Keeps only the first of SNLI's files, since it has each split in two formats."""
    return found[:1] if all(file.name.startswith("snli_") for file in found) else found


def _base(file: Path) -> str:
    """The file's name in lower case, without the suffixes of its format and its compression."""
    return re.sub(r"(\.[a-z]\w*)?(\.(gz|bz2|xz))?$", "", file.name.lower(), count=1)


def _stem(file: Path) -> str:
    """Gives the file's name in lower case, without its suffixes and without the number of a part."""
    return _PART.sub("", _base(file))
