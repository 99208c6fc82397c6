"""Reads a folder for each class, with a file for each text, as IMDb's reviews and the 20 Newsgroups come."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from lmjax.data.formats.classification.fasttext import is_fasttext
from lmjax.data.tables.reader import Row
from lmjax.data.tables.registry import table_format
from lmjax.data.text_files import read_whole_text

_UNLABELLED_FOLDER = "unsup"  # IMDb keeps its reviews without a rating in a folder of this name.


def class_files(files: Sequence[Path]) -> list[Path]:
    """Returns the text files in the classes' folders. Files higher in the tree, such as a README, are left out."""
    depth = max(len(file.parts) for file in files)
    deepest = (file for file in files if len(file.parts) == depth)
    return [file for file in deepest if file.parent.name != _UNLABELLED_FOLDER and not table_format(file)]


def are_class_folders(files: Sequence[Path], encoding: str | None) -> bool:
    """Returns whether the files are plain texts in two or more folders that lie side by side."""
    texts = class_files(files)
    folders = {file.parent for file in texts}
    if len(folders) < 2 or len({folder.parent for folder in folders}) > 1:
        return False
    num_tables = sum(1 for file in files if table_format(file))
    return num_tables < len(texts) and not is_fasttext(texts[0], encoding)


def read_class_file(path: Path, encoding: str | None) -> Iterator[Row]:
    """Yields the file as one row: its text, and its folder's name."""
    yield Row(path, 1, (read_whole_text(path, encoding).strip(), path.absolute().parent.name))
