"""What the tasks on a table's rows share: one text or a pair, and one answer for each row."""

import logging
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lmjax.arrays import Values
from lmjax.data.files import plain_suffix
from lmjax.data.reading import Reading
from lmjax.data.table_columns import warn
from lmjax.data.tables import MissingColumn, Row, TableOptions, read_table
from lmjax.errors import UserError, require
from lmjax.tasks.inputs import is_table, read_fields, require_one_each, strings
from lmjax.tasks.reports import csv_lines
from lmjax.tasks.task import Answer, ReadOptions, Task, Window
from lmjax.text.tokenizer import Encoding, Framed, Tokenizer
from lmjax.text.windows import slide

logger = logging.getLogger(__name__)


class Example(NamedTuple):
    texts: tuple[str, ...]
    label: Any = None
    where: str = ""


@dataclass(frozen=True)
class TableTask(Task):
    text: str = "text"
    text_pair: str | None = None
    label: str = "label"
    header: tuple[str, ...] = ()
    """The column names of a file that has no header."""
    quoted: bool | None = None
    no_label: str | None = None
    """The mark of a row that has no label, and is skipped."""
    skip_unlabelled: bool = False
    any_texts: bool = False
    """An imported head does not say whether it takes one text or a pair."""
    windows: bool = False
    overlap: int | None = None

    suffix = ".csv"
    answer_keys: ClassVar[tuple[str, ...]]
    """The prediction first."""

    @property
    def text_columns(self) -> list[str]:
        return [self.text] if self.text_pair is None else [self.text, self.text_pair]

    @property
    def input_columns(self) -> Sequence[str]:
        return self.text_columns

    @property
    def target_columns(self) -> Sequence[str]:
        return [self.label]

    def read(self, path: Path, options: ReadOptions, reading: Reading, labelled: bool = True) -> Iterator[Example]:
        count, skipped, empty = len(self.text_columns), 0, []
        if not labelled:
            if is_table(path, options):
                yield from (Example(row.cells, None, row.where) for row in self._rows(path, self.text_columns, options))
            else:
                lines = read_fields(path, options, self.text_columns)
                yield from (Example(tuple(texts), None, f"{path}, line {number}") for number, texts in lines)
            return
        for row in self._rows(path, [*self.text_columns, *self.target_columns], options):
            if row.cells[-1] == self.no_label:
                skipped += 1
            elif self.skip_unlabelled and not any(row.cells[count:]):
                empty.append(row.line)
            else:
                yield Example(row.cells[:count], self.label_of(row), row.where)
        warn(path, empty, "without a label, passed over")
        if skipped:
            logger.warning(f"{path}: skipped {skipped:,} rows labelled {self.no_label!r}, which have no agreed label.")

    def label_of(self, row: Row) -> Any:
        return row.cells[-1]

    def require_label(self, cell: str, where: str) -> None:
        require(cell, f"{where}: the column {self.label!r} is empty. Fill it in, or give --skip_unlabelled.")

    def example(self, given: Any) -> Example:
        pair = self.any_texts and isinstance(given, tuple | list) and len(given) == 2
        return Example(strings(given, ("text", "text_pair") if pair else self.text_columns))

    def census(self, example: Example) -> tuple[Sequence[str], Sequence[str]]:
        return example.texts, [example.label]

    def takes_texts_of(self, trained: "TableTask") -> bool:
        return trained.any_texts or len(self.text_columns) == len(trained.text_columns)

    @abstractmethod
    def target(self, example: Example) -> tuple[Any, float]:
        """What the head should give, and the example's weight."""

    def featurize(
        self, examples: Sequence[Example], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        encodings, windows = iter(tokenizer.encode([text for example in examples for text in example.texts])), []
        for example in examples:
            texts = self._frames([next(encodings) for _ in example.texts], tokenizer, max_length)
            marks = Values()
            if example.label is not None:
                target, weight = self.target(example)
                marks = Values({}, {"target": target, "weight": np.float32(weight / len(texts))})
            windows.append([Window(text, marks) for text in texts])
        return windows

    def write(self, answered: Iterable[tuple[Example, Answer]]) -> Iterator[str]:
        rows = ([*example.texts, *self.cells(answer), example.where] for example, answer in answered)
        return csv_lines(chain([[*self.text_columns, "prediction", *self.answer_keys[1:], "source"]], rows))

    def cells(self, answer: Answer) -> list[Any]:
        return [answer[key] for key in self.answer_keys]

    def read_answers(self, path: Path, examples: Sequence[Example], options: ReadOptions) -> list[Answer]:
        """Rows are matched by their order, which is checked where the file has the texts too."""
        for column, texts in product(("prediction", self.answer_keys[0]), (self.text_columns, [])):
            with suppress(MissingColumn):
                rows = list(read_table(path, [*texts, column], TableOptions(decimal=options.decimal)))
                require_one_each(path, rows, examples, "rows")
                for row, example in zip(rows, examples, strict=True):
                    same = all(
                        a.lstrip("'") == b.lstrip("'") for a, b in zip(row.cells[:-1], example.texts, strict=False)
                    )
                    require(same, f"{row.where} has another text than {example.where}. Keep the rows in order.")
                return [{self.answer_keys[0]: self.answer_of(row)} for row in rows]
        raise UserError(f"{path} has no column 'prediction' or {self.answer_keys[0]!r}. Give what `predict` writes.")

    def answer_of(self, row: Row) -> Any:
        require(row.cells[-1], f"{row.where}: the prediction is empty. Fill it in.")
        return self.label_of(replace(row, cells=(*row.cells[:-1], row.cells[-1].removeprefix("'"))))

    def _frames(self, parts: list[Encoding], tokenizer: Tokenizer, max_length: int) -> list[Framed]:
        """With windows the longer text slides, beside as much of the other as fills half of each."""
        first, second = parts[0], parts[1] if len(parts) > 1 else None
        whole = tokenizer.frame(first, second, max_length)
        if not (self.windows and whole.cut):
            return [whole]
        if second is None:
            stretches = slide(len(first.ids), tokenizer.room(max_length), self.overlap)
            return [tokenizer.frame(first[tokens], None, max_length) for tokens, _ in stretches]
        short, long = sorted(parts, key=lambda part: len(part.ids))
        room = tokenizer.room(max_length, pair=True)
        kept = short[: room // 2]
        stretches = slide(len(long.ids), room - len(kept.ids), self.overlap)
        pairs = [(kept, long[tokens]) if long is second else (long[tokens], kept) for tokens, _ in stretches]
        return [replace(tokenizer.frame(*pair, max_length), cut=len(kept.ids) < len(short.ids)) for pair in pairs]

    def _rows(self, path: Path, columns: list[str], options: ReadOptions) -> Iterator[Row]:
        if options.quoted is None and plain_suffix(path) in (".tsv", ".txt"):
            options = replace(options, quoted=self.quoted)
        try:
            yield from read_table(path, columns, options, self.header or None)
        except MissingColumn as error:
            flags = {self.label: "--label", self.text_pair: "--text_pair", self.text: "--text"}
            flag = flags.get(error.column, "--label_columns")
            unlabelled = " Rows without labels are for `lmjax predict`." if flag == "--label" else ""
            raise UserError(f"{error} Name the column with {flag}.{unlabelled}") from None


def mean_logits(outputs: Sequence[Values]) -> np.ndarray:
    return np.array([output.segment["logits"] for output in outputs], np.float64).sum(0) / len(outputs)
