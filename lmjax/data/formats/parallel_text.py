"""Reads parallel text: two files whose lines are each other's translations, or two columns of a table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.files import find_files
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.columns import MissingColumn
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import read_table
from lmjax.data.tables.registry import table_format
from lmjax.data.text_files import read_lines


class Pair(NamedTuple):
    """A text and its translation, without white space around them. Either may be empty."""

    source: str
    target: str
    where: str = ""
    """The source's file and line, for messages."""

    @property
    def is_complete(self) -> bool:
        """Whether the pair has both of its texts."""
        return bool(self.source and self.target)


class SettingNames(NamedTuple):
    """The names of the settings by which a command is given parallel text, for its messages."""

    source_files: str
    target_files: str
    source_column: str
    target_column: str


@dataclass(frozen=True)
class ParallelText:
    """The files of one parallel corpus. `find_parallel_text` makes one."""

    source_files: list[Path]
    target_files: list[Path]
    """The file that is aligned with each source file. The list is empty if those are tables."""
    columns: tuple[str, str]
    options: TableOptions
    names: SettingNames

    def read(self, reading: ReadingContext | None = None) -> Iterator[Pair]:
        """Streams the pairs, with the empty ones. Files of unequal length are refused once the shorter has ended."""
        if self.target_files:
            for source_file, target_file in zip(self.source_files, self.target_files, strict=True):
                yield from read_aligned_lines(source_file, target_file, self.options.encoding)
            return
        for file in self.source_files:
            try:
                for row in read_table(file, self.columns, self.options, reading=reading, keep_empty=True):
                    yield Pair(row.cells[0], row.cells[1], row.where)
            except MissingColumn as error:
                source, target = self.names.source_column, self.names.target_column
                raise UserError(
                    f"{error} Name the columns with `{source}` and `{target}`. If the table has no header, give"
                    f" numbers, such as `{source}=1` `{target}=2`."
                ) from None


def find_parallel_text(
    source_patterns: Sequence[str],
    target_patterns: Sequence[str],
    source_column: str,
    target_column: str | None,
    options: TableOptions,
    names: SettingNames,
) -> ParallelText:
    """Finds the files. Each pattern of sources goes with the pattern of targets at the same place in its list.

    Without patterns of targets the files are tables, whose `target_column` is by default named "target".
    """
    require(
        source_patterns, f"`{names.source_files}` is missing. Give a file with a sentence on each line, or a table."
    )
    source_groups = [_find_sorted_files(pattern, names.source_files) for pattern in source_patterns]
    source_files = [file for group in source_groups for file in group]
    columns = (source_column, target_column or "target")
    if not target_patterns:
        require(
            target_column or all(table_format(file, options) for file in source_files),
            f"`{names.target_files}` is missing. Give the file that has the translation of each line, or name a table's"
            f" columns with `{names.source_column}` and `{names.target_column}`.",
        )
        require(columns[0] != columns[1], f"`{names.source_column}` and `{names.target_column}` name the same column.")
        return ParallelText(source_files, [], columns, options, names)

    require(not target_column, f"`{names.target_column}` is for a table. Leave out that or `{names.target_files}`.")
    target_groups = [_find_sorted_files(pattern, names.target_files) for pattern in target_patterns]
    target_files = [file for group in target_groups for file in group]
    require(
        len(source_files) == len(target_files),
        f"`{names.source_files}` names {len(source_files):,} files, and `{names.target_files}` {len(target_files):,}."
        " Give a file of translations for each file of sources, in the same order.",
    )
    for source_file, target_file in zip(source_files, target_files, strict=True):
        require(
            source_file.resolve() != target_file.resolve(),
            f"`{names.source_files}` and `{names.target_files}` both name {source_file}. Give one for each language.",
        )
        require(
            not (table_format(source_file, options) or table_format(target_file, options)),
            f"`{names.target_files}` is for two files with a sentence on each line, and not for tables. Put both"
            f" languages in one table, and name its columns with `{names.source_column}` and `{names.target_column}`.",
        )
    return ParallelText(source_files, target_files, columns, options, names)


def read_aligned_lines(source_file: Path, target_file: Path, encoding: str | None) -> Iterator[Pair]:
    """Streams the lines of two files side by side.

    One may have more empty lines at its end than the other, if the text of both ends on the same line.
    """
    source_lines = read_lines(source_file, encoding, stray_cr_is_space=True)
    target_lines = read_lines(target_file, encoding, stray_cr_is_space=True)
    num_sources = 0
    num_targets = 0
    texts_end_together = True
    for source, target in zip_longest(source_lines, target_lines):
        num_sources += source is not None
        num_targets += target is not None
        pair = Pair((source or "").strip(), (target or "").strip(), f"{source_file}, line {num_sources}")
        if pair.source or pair.target:
            texts_end_together = pair.is_complete
        if source is not None and target is not None:
            yield pair
    require(
        num_sources == num_targets or texts_end_together,
        f"{source_file} has {num_sources:,} lines, and {target_file} has {num_targets:,}. Each line must be the"
        " translation of the same line in the other file. Find the first that is not.",
    )


def split_language_suffix(path: Path) -> tuple[str, str]:
    """Returns a file's name without its language, and that language: "test" and "en" for test.en.gz or test.en.txt."""
    name = re.sub(r"(\.txt)?(\.(gz|bz2|xz))?$", "", path.name, flags=re.IGNORECASE)
    stem, dot, suffix = name.rpartition(".")
    return (stem, suffix) if dot else (name, "")


def _find_sorted_files(pattern: str, field: str) -> list[Path]:
    """Sorts a glob's files by the name before the language suffix, so that both languages get the same order."""
    return sorted(find_files(pattern, field), key=lambda file: (str(file.parent), split_language_suffix(file)))
