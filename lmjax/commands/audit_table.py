"""The output of `lmjax audit`: the user's rows with the findings beside them, the most doubtful first."""

import json
import math
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import require
from lmjax.data.files import uncompressed_suffix
from lmjax.data.tables.columns import distinct_names, unused_name
from lmjax.data.tables.json_format import json_parts
from lmjax.data.tables.reader import read_table
from lmjax.data.tables.registry import FORMAT_BY_SUFFIX
from lmjax.data.tables.writers import write_table
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.table_task import Example, TableTask


class Finding(NamedTuple):
    """What the audit makes of one example."""

    example: Example
    suggestion: str | None = None
    doubt: float | None = None
    """It is None if the label was not judged."""

    @property
    def is_doubtful(self) -> bool:
        """Whether the suggestion seems likelier than the label."""
        return self.doubt is not None and self.doubt > 0.5

    def rank(self) -> float:
        """Returns the key that sorts the most doubtful first, and those that were not judged last."""
        return math.inf if self.doubt is None else -self.doubt


class _Entry(NamedTuple):
    finding: Finding
    cells: dict[str, Any]
    """The user's own values, by their columns' names."""


class RankedTable:
    """Every row of the audited files. It includes those that gave no example, so that it can replace the files."""

    def __init__(
        self, task: TableTask, files: Sequence[Path], options: ReadOptions, findings: Sequence[Finding]
    ) -> None:
        self._entries = sorted(_join_rows(task, files, options, findings), key=lambda entry: entry.finding.rank())
        self._user_columns = list(dict.fromkeys(chain.from_iterable(entry.cells for entry in self._entries)))
        self._header = list(self._user_columns)
        for name in ("suggestion", "doubt", "source"):
            self._header.append(unused_name(name, self._header))

    def write(self, path: Path) -> None:
        """Writes the table in the format that the file's name gives."""
        write_table(path, output_format(path), self._header, self._rows())

    def records(self) -> Iterator[dict[str, Any]]:
        """Streams the rows as a .jsonl file would hold them, in which a date is text."""
        objects = (dict(zip(self._header, row, strict=True)) for row in self._rows())
        return map(json.loads, json_parts(objects))

    def _rows(self) -> Iterator[list[Any]]:
        for finding, cells in self._entries:
            user_cells = [cells.get(name) for name in self._user_columns]
            yield [*user_cells, finding.suggestion, finding.doubt, finding.example.where]


def output_format(path: Path) -> str:
    """Returns the table format that a file's name stands for. Any other name raises a `UserError`."""
    suffix = uncompressed_suffix(path)
    require(suffix in FORMAT_BY_SUFFIX, f"`output={path}` is a table. End its name in {', '.join(FORMAT_BY_SUFFIX)}.")
    return FORMAT_BY_SUFFIX[suffix]


def _join_rows(
    task: TableTask, files: Sequence[Path], options: ReadOptions, findings: Sequence[Finding]
) -> Iterator[_Entry]:
    """Reads the tables again for their other columns. An example from another kind of file has its texts and label."""
    columns = [*task.input_columns, task.label]
    finding_by_example = {finding.example: finding for finding in findings}
    in_tables = set()
    for path in files:
        is_table = next(task.input_rows(path, options), None) is not None
        if not is_table:
            continue
        for row in read_table(path, columns, options, keep_all_columns=True):
            example = Example(row.cells[:-1], row.cells[-1], row.where)
            in_tables.add(example)
            names, values = zip(*row.all_columns, strict=True)
            cells = dict(zip(distinct_names(names), values, strict=True))
            yield _Entry(finding_by_example.get(example, Finding(example)), cells)

    for finding in findings:
        if finding.example not in in_tables:
            values = (*finding.example.texts, finding.example.label)
            yield _Entry(finding, dict(zip(columns, values, strict=True)))
