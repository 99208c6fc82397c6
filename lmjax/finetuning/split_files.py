"""Finds a task's train, dev and test files in the folder, file or glob that a setting names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from lmjax.common.errors import require
from lmjax.data.corpus import tfds
from lmjax.data.files import find_files, local_path
from lmjax.data.formats.classification.class_folders import are_class_folders
from lmjax.data.formats.tfds_tasks import glue_files, task_files
from lmjax.data.tables.parquet_format import find_null
from lmjax.finetuning import first_release
from lmjax.finetuning.split_names import (
    ALL_USUAL_NAMES,
    USUAL_NAMES,
    drop_snli_copies,
    find_split,
    match_names,
    mentions_split,
    name_without_part,
    names_of_split,
)
from lmjax.io.memory_tables import MemoryFile
from lmjax.tasks.base.task import Task
from lmjax.tasks.catalog import normalize_task_name

_KNOWN_SPLITS = (*USUAL_NAMES, "dev_mismatched", "test_mismatched")
_NOT_DATA = re.compile(r"(readme|licen[cs]e|icon\s)(\..*)?", re.IGNORECASE)
_MAX_SHOWN_FILES = 8


class DataFiles:
    """The files that a setting such as `data` names. In a folder of tasks, such as GLUE's, only this task's count."""

    def __init__(
        self,
        data: str | Path,
        task: Task,
        field: str = "data",
        uses_v1_rules: bool = False,
        data_format: str | None = None,
    ) -> None:
        """`field` names the setting in errors. With `uses_v1_rules`, splits are found as in the first release."""
        require(str(data), f"`{field}` is missing. Give the task's folder, or a file.")
        self._task = task
        self._setting = f"`{field}={data}`"
        self._uses_v1_rules = uses_v1_rules
        self._data_format = data_format
        if str(data).startswith(tfds.PREFIX):
            data = task_files(str(data), task.name, field)
        path = local_path(data, field)
        if isinstance(path, MemoryFile):
            _refuse_missing_texts(path, task)
        has_wildcard = re.search(r"[*?[]", str(data)) is not None
        self._is_glob = has_wildcard and not Path(data).expanduser().exists()

        self.folder: Path | None = None
        """The task's folder. It is None if the setting names a file or a glob."""
        if path.is_dir():
            self.folder = task_folder(path, task.name) or path
        self.files = without_notes(find_files(str(self.folder or data), field))
        root = self.folder or Path(os.path.commonpath(self.files))
        self._root_depth = len(root.parts)

    def split(self, name: str) -> list[Path]:
        """Returns the files that are named after the split, or else those in a subfolder that is. There may be none."""
        names = names_of_split(name, self._task.name)
        in_subfolder = self._files_in_subfolders(names)
        candidates = self._shallowest_named_files()
        if in_subfolder and self._subfolder(candidates[0]) is not None:
            return in_subfolder
        if self._uses_v1_rules:
            return drop_snli_copies(first_release.split_files(candidates, names)) or in_subfolder
        return find_split(candidates, name, self._task.name) or in_subfolder

    def split_or_all(self, name: str, remedy: str) -> list[Path]:
        """Returns the files of a split. One file, a glob, and a folder that has no splits are taken whole.

        A folder that has only other splits is refused, with `remedy` at the end of the message.
        """
        if not self._uses_v1_rules and (self._is_glob or self._has_class_folders()):
            return self.files
        if not self.folder and len(self.files) == 1:
            return self.files
        files = self.split(name)
        if files:
            return files
        if self.folder:
            listed = ", ".join(file.name for file in self.files[:_MAX_SHOWN_FILES])
            require(
                not self._has_splits(),
                f"{self._setting} has no file named as a {name} split (it has {listed}). {remedy}",
            )
        return self.files

    def unused_files(self, used: Sequence[Path]) -> list[Path]:
        """Returns the files that are not `used` and belong to none of the usual splits."""
        known = set(used)
        if len(known) < len(self.files) and not self._has_class_folders():
            for split in _KNOWN_SPLITS:
                names = names_of_split(split, self._task.name)
                split_files = match_names(self.files, names) or self._files_in_subfolders(names)
                if known.isdisjoint(split_files):  # The files that are left over of a split in use count as unused.
                    known.update(split_files)
        return [file for file in self.files if file not in known]

    def _shallowest_named_files(self) -> list[Path]:
        """Returns the files at the least depth at which any is named after a split. GLUE keeps copies further down."""
        named_files = [file for file in self.files if mentions_split(file)]
        depth = min(len(file.parts) for file in named_files or self.files)
        return [file for file in self.files if len(file.parts) == depth]

    def _files_in_subfolders(self, names: Sequence[str]) -> list[Path]:
        return [file for file in self.files if self._subfolder(file) in names]

    def _subfolder(self, file: Path) -> str | None:
        """Returns the name of the top subfolder that a file lies in, in lower case, or None if it lies in none."""
        if len(file.parts) <= self._root_depth + 1:
            return None
        return file.parts[self._root_depth].lower()

    def _has_splits(self) -> bool:
        """Returns whether the folder holds separate splits, and not the documents or the parts of one data set."""
        is_table_task = not self._task.uses_token_outputs
        if is_table_task and len(set(map(name_without_part, self.files))) > 1:
            return True
        return any(self.split(split) for split in USUAL_NAMES)

    def _has_class_folders(self) -> bool:
        """Returns whether the subfolders are classes, and not splits. A class may be called `dev`, beside others."""
        subfolders = set(filter(None, map(self._subfolder, self.files)))
        split_folders = subfolders.intersection(ALL_USUAL_NAMES)
        has_nested_folders = any(len(file.parts) > self._root_depth + 2 for file in self.files)
        if split_folders and has_nested_folders:
            return False
        if self._data_format:
            return self._data_format == "folders"
        if "train" in split_folders or split_folders == subfolders:
            return False
        return self._task.reads_class_folders and are_class_folders(self.files, None)


def _refuse_missing_texts(table: MemoryFile, task: Task) -> None:
    """A None or a NaN in a data frame is mostly the trace of a mistake, such as a failed join."""
    for column in task.input_columns:
        row = find_null(table, column)
        require(row is None, f"{table}, row {row}: the text in {column!r} is missing. Drop the row, or fill it in.")


def glue_folder(data: str) -> Path:
    """Returns the local folder that holds GLUE's tasks' folders. For `tfds:glue` it has the tasks that are prepared."""
    if data.startswith(tfds.PREFIX):
        return glue_files(data, "data")
    return local_path(data, "data")


def without_notes(files: list[Path]) -> list[Path]:
    """Drops a data set's README, its licence and the like, unless there is nothing else."""
    return [file for file in files if not _NOT_DATA.fullmatch(file.name)] or files


def task_folder(parent: Path, task_name: str) -> Path | None:
    """Returns the subfolder that is named after the task, as SST-2 is after sst2, or None."""
    for folder in sorted(parent.iterdir()):
        if folder.is_dir() and normalize_task_name(folder.name) == normalize_task_name(task_name):
            return folder
    return None
