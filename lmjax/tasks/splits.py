"""Finding a task's train, dev and test files by their usual names."""

import re
from pathlib import Path

from lmjax.data.files import find_files
from lmjax.errors import require
from lmjax.tasks.catalog import plain_name

_USUAL_NAMES = {
    "train": ("train", "training"),
    "dev": ("dev", "dev_matched", "validation", "valid", "val", "development", "testa"),
    "test": ("test", "test_matched", "testb"),
}


def task_files(data: str, task: str, flag: str = "--data") -> list[Path]:
    """The files that `data` names. In a folder of several tasks' folders, as GLUE comes, those of this task."""
    require(data, f"{flag} is missing. Give the task's folder, or a file.")
    folder = Path(data)
    if folder.is_dir():
        folder = next(
            (inner for inner in folder.iterdir() if inner.is_dir() and plain_name(inner.name) == task), folder
        )
        files = find_files(str(folder), flag)
        depth = min(len(file.parts) for file in files)  # GLUE keeps `original/` copies further down
        return [file for file in files if len(file.parts) == depth]
    return find_files(data, flag)


def find_split(files: list[Path], split: str) -> Path | None:
    """The file named after the split, as `dev.tsv` is; failing that, with it as a word, as `reviews-dev.csv` has."""
    names = _USUAL_NAMES.get(split, (split.lower(),))
    for pattern in [rf"{re.escape(name)}(\..*)?" for name in names] + [
        rf"(.*[-_. ])?{re.escape(name)}([-. ].*)?" for name in names
    ]:
        if found := [file for file in files if re.fullmatch(pattern, file.name.lower())]:
            require(
                len(found) == 1,
                f"Both {found[0]} and {found[-1]} look like the {split} split. Give the files themselves.",
            )
            return found[0]
    return None
