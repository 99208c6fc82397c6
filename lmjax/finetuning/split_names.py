"""Tells from a file's name which split it holds: train, dev or test."""

import re
from collections.abc import Sequence
from pathlib import Path

from lmjax.common.errors import require
from lmjax.data.files import uncompressed_suffix

USUAL_NAMES = {
    "train": ("train", "training"),
    "dev": ("dev", "dev_matched", "validation", "valid", "val", "development", "testa"),
    "test": ("test", "test_matched", "testb"),
}
"""The names that files and folders have for each split, the likeliest first."""
ALL_USUAL_NAMES = (*USUAL_NAMES["train"], *USUAL_NAMES["dev"], *USUAL_NAMES["test"])

_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(ALL_USUAL_NAMES)})(?![a-z])", re.IGNORECASE)
# The number of a part at a name's end, as in train_2, train2, train_part1 and train-00001-of-00004.
_PART_NUMBER = re.compile(
    r"([-_ ]|(?<!\d)\.|(?<=train)|(?<=dev)|(?<=test))((part|shard)[-_ ]?)?\d+(-of-\d+(-[0-9a-f]+)?)?$"
)
_SUFFIXES = re.compile(r"(\.[a-z]\w*)?(\.(gz|bz2|xz))?$")


def names_of_split(split: str, task_name: str) -> tuple[str, ...]:
    """Returns the names that a split's file or folder may have, in lower case."""
    names = USUAL_NAMES.get(split, (split.lower(),))
    if task_name == "gap" and split == "train":
        return (*names, "development")  # GAP's makers call its training set so.
    return names


def mentions_split(file: Path) -> bool:
    """Returns whether one word of the file's name is a usual name of any split."""
    return _SPLIT_WORD.search(file.name) is not None


def find_split(files: Sequence[Path], split: str, task_name: str = "") -> list[Path]:
    """Returns the file of a split, or its numbered parts, such as `train_2`. Any other second match is refused."""
    matches = drop_snli_copies(match_names(files, names_of_split(split, task_name)))
    for file in matches[1:]:
        first = matches[0]
        is_further_part = name_without_part(file) == name_without_part(first) and _base_name(file) != _base_name(first)
        require(is_further_part, f"Both {first} and {file} look like the {split} split. Give the files themselves.")
    return matches


def match_names(files: Sequence[Path], names: Sequence[str]) -> list[Path]:
    """Returns the files that have one of the names: exactly, or else at their start, or else as one of their words."""
    for name in names:
        matches = [file for file in files if name in (_base_name(file), name_without_part(file))]
        if matches:
            return matches
    for pattern in name_patterns(names):
        matches = [file for file in files if re.fullmatch(pattern, name_without_part(file) + uncompressed_suffix(file))]
        if matches:
            return matches
    return []


def name_patterns(names: Sequence[str]) -> list[str]:
    """Returns regular expressions for file names, the strictest first: `dev.v1.json`, and then `reviews-dev.csv`."""
    at_start = [rf"{re.escape(name)}(\..*)?" for name in names]
    as_word = [rf"(.*[-_. \d])?{re.escape(name)}([-. ].*|_\d.*)?" for name in names]
    return at_start + as_word


def drop_snli_copies(files: list[Path]) -> list[Path]:
    """Keeps only the first of SNLI's files for a split, since SNLI comes with each split in two formats."""
    if all(file.name.startswith("snli_") for file in files):
        return files[:1]
    return files


def name_without_part(file: Path) -> str:
    """Returns the file's name in lower case, without its suffixes and without the number of a part."""
    return _PART_NUMBER.sub("", _base_name(file))


def _base_name(file: Path) -> str:
    """Returns the file's name in lower case, without the suffixes of its format and its compression."""
    return _SUFFIXES.sub("", file.name.lower(), count=1)
