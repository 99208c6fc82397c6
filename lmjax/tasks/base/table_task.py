"""What the tasks on a table's rows share: one text or a pair, and one answer for each row."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lmjax.common.arrays import NamedArrays
from lmjax.common.errors import UserError, require
from lmjax.data.files import uncompressed_suffix
from lmjax.data.reading import EMPTY_TEXT, ReadingContext, SkipReason
from lmjax.data.tables.columns import MissingColumn, count_matching_columns
from lmjax.data.tables.csv_format import csv_lines
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import Row, column_names, read_table
from lmjax.tasks.base.inputs import (
    PLAIN_TEXT_FORMATS,
    is_table,
    plain_text_rows,
    read_input_lines,
    require_one_each,
    strings,
)
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Answer, EmptyInput, Task, Window
from lmjax.tokenizers.tokenizer import Encoding, Tokenizer, TokenSequence
from lmjax.tokenizers.truncation import leading_text
from lmjax.tokenizers.windows import sliding_windows

_NO_LABEL = SkipReason("unlabelled", "rows without a label")
_NO_AGREED_LABEL = SkipReason("no_agreed_label", "rows that are marked as having no agreed label")
_PREDICTION_COLUMN = re.compile(r"prediction(_\d+)?", re.IGNORECASE)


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

    predictions_suffix = ".csv"
    data_formats = PLAIN_TEXT_FORMATS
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

    @property
    def empty_answer(self) -> Answer:
        return dict.fromkeys(self.answer_keys)

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[Example | EmptyInput]:
        if labelled:
            return self._read_labelled(path, options, reading)
        return self._read_inputs(path, options, reading)

    def input_cells(self, example: Example) -> Sequence[str]:
        return example.texts

    def input_rows(self, path: Path, options: ReadOptions) -> Iterator[Row]:
        if not self._plain_rows(path, options) and is_table(path, options, self.text_columns):
            yield from self._rows(path, self.text_columns, options, keep_empty=True, keep_all_columns=True)

    @property
    def steps_not_exported(self) -> list[str]:
        return ["windows"] if self.windows else []

    def truncation_warning(self, num_cut: int, num_examples: int, max_length: int, remedy: str = "") -> str:
        return super().truncation_warning(num_cut, num_examples, max_length, f"{remedy} `windows` reads them whole.")

    def for_output(self, suffix: str) -> None:
        return None

    @property
    def truncates_texts(self) -> bool:
        return not self.windows

    def label_of(self, row: Row) -> Any:
        return row.cells[-1]

    def require_label(self, cell: str, where: str) -> None:
        require(cell, f"{where}: the column {self.label!r} is empty. Fill it in, or give `skip_unlabelled`.")

    def parse_input(self, given: Any) -> Example | EmptyInput:
        pair = self.any_texts and isinstance(given, tuple | list) and len(given) == 2
        texts = strings(given, ("text", "text_pair") if pair else self.text_columns)
        return Example(texts) if _has_text(texts) else EmptyInput()

    def texts_and_labels(self, example: Example) -> tuple[Sequence[str], Sequence[str]]:
        return example.texts, [example.label]

    def takes_texts_of(self, trained: "TableTask") -> bool:
        return trained.any_texts or len(self.text_columns) == len(trained.text_columns)

    @abstractmethod
    def target(self, example: Example) -> tuple[Any, float]:
        """What the head should give, and the example's weight."""

    def featurize(
        self, examples: Sequence[Example], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        read = [example.texts for example in examples]
        if not self.windows:
            read = [tuple(leading_text(text, tokenizer, max_length) for text in texts) for texts in read]
        encodings = iter(tokenizer.encode(chain.from_iterable(read)))
        windows = []
        for example, read_texts in zip(examples, read, strict=True):
            texts = self._frames([next(encodings) for _ in example.texts], tokenizer, max_length)
            if read_texts != example.texts:
                texts = [replace(text, truncated=True) for text in texts]
            features = NamedArrays()
            if example.label is not None:
                target, weight = self.target(example)
                features = NamedArrays({}, {"target": target, "weight": np.float32(weight / len(texts))})
            windows.append([Window(text, features) for text in texts])
        return windows

    def format_predictions(self, answered: Iterable[tuple[Example, Answer]]) -> Iterator[str]:
        rows = ([*example.texts, *self.cells(answer), example.where] for example, answer in answered)
        return csv_lines(chain([[*self.text_columns, "prediction", *self.answer_keys[1:], "source"]], rows))

    def cells(self, answer: Answer) -> list[Any]:
        return [answer[key] for key in self.answer_keys]

    def answer_columns(self, example: Example | EmptyInput, answer: Answer) -> Answer:
        names = ["prediction", *self.answer_keys[1:]]
        return dict(zip(names, self.cells(answer), strict=True)) | {"source": example.where}

    def read_predictions(self, path: Path, examples: Sequence[Example], options: ReadOptions) -> list[Answer]:
        """Rows are matched by their order, which is checked where the file has the texts too."""
        names = column_names(path)
        predictions = [name for name in names if _PREDICTION_COLUMN.fullmatch(name)]
        key = self.answer_keys[0]
        require(
            predictions or count_matching_columns(names, [key]),
            f"{path} has no column 'prediction' or {key!r}. Give what `predict` writes.",
        )
        column = predictions[-1] if predictions else key  # `predict` adds its columns after any earlier ones.
        texts = self.text_columns if count_matching_columns(names, self.text_columns) == len(self.text_columns) else []
        rows = list(read_table(path, [*texts, column], TableOptions(decimal=options.decimal or "point")))
        if len(rows) != len(examples):
            # An input without text is no example. If the file lacks the texts, its empty prediction gives it away.
            telling_cells = len(texts) or 1
            rows = [row for row in rows if _has_text(row.cells[:telling_cells])]
        require_one_each(path, rows, examples, "rows")
        for row, example in zip(rows, examples, strict=True):
            same = all(a.lstrip("'") == b.lstrip("'") for a, b in zip(row.cells[:-1], example.texts, strict=False))
            require(same, f"{row.where} has another text than {example.where}. Keep the rows in order.")
        return [{key: self.answer_of(row)} for row in rows]

    def answer_of(self, row: Row) -> Any:
        require(row.cells[-1], f"{row.where}: the prediction is empty. Fill it in.")
        return self.label_of(row)

    def _plain_rows(self, path: Path, options: ReadOptions) -> Iterator[Row] | None:
        """Streams a file in fastText's format or in a class's folder. Any other gives None."""
        if self.text_pair is None:
            return plain_text_rows(path, options)
        require(
            options.data_format not in self.data_formats, f"`data_format={options.data_format}` has no second text."
        )
        return None

    def _read_labelled(self, path: Path, options: ReadOptions, reading: ReadingContext) -> Iterator[Example]:
        require(options.data_format != "lines", "`data_format=lines` has no labels, so it is only for `predict`.")
        rows = self._plain_rows(path, options)
        rows = rows or self._rows(path, [*self.text_columns, *self.target_columns], options, reading)
        count = len(self.text_columns)
        for row in rows:
            texts = row.cells[:count]
            if not any(row.cells) and not reading.uses_v1_rules:
                continue
            if row.cells[-1] == self.no_label:
                reading.record_skip(_NO_AGREED_LABEL, row.where)
            elif self.skip_unlabelled and not any(row.cells[count:]):
                reading.record_skip(_NO_LABEL, row.where)
            elif not _has_text(texts) and not reading.uses_v1_rules:
                reading.record_skip(EMPTY_TEXT, row.where)
            else:
                yield Example(texts, self.label_of(row), row.where)

    def _read_inputs(self, path: Path, options: ReadOptions, reading: ReadingContext) -> Iterator[Example | EmptyInput]:
        rows = self._plain_rows(path, options)
        if not rows and is_table(path, options, self.text_columns):
            rows = self._rows(path, self.text_columns, options, reading, keep_empty=True)
        rows = rows or read_input_lines(path, self.text_columns, options)
        for row in rows:
            texts = row.cells[: len(self.text_columns)]
            yield Example(texts, None, row.where) if _has_text(texts) else EmptyInput(row.where)

    def _frames(self, parts: list[Encoding], tokenizer: Tokenizer, max_length: int) -> list[TokenSequence]:
        """With windows the longer text slides, beside as much of the other as fills half of each."""
        first, second = parts[0], parts[1] if len(parts) > 1 else None
        whole = tokenizer.prepare_for_model(first, second, max_length)
        if not (self.windows and whole.truncated):
            return [whole]
        if second is None:
            stretches = sliding_windows(len(first.ids), tokenizer.max_text_tokens(max_length), self.overlap)
            return [tokenizer.prepare_for_model(first[tokens], None, max_length) for tokens, _ in stretches]
        short, long = sorted(parts, key=lambda part: len(part.ids))
        room = tokenizer.max_text_tokens(max_length, pair=True)
        kept = short[: room // 2]
        stretches = sliding_windows(len(long.ids), room - len(kept.ids), self.overlap)
        pairs = [(kept, long[tokens]) if long is second else (long[tokens], kept) for tokens, _ in stretches]
        return [
            replace(tokenizer.prepare_for_model(*pair, max_length), truncated=len(kept.ids) < len(short.ids))
            for pair in pairs
        ]

    def _rows(
        self, path: Path, columns: list[str], options: ReadOptions, reading: ReadingContext | None = None, **keep: bool
    ) -> Iterator[Row]:
        if self.quoted is not None and uncompressed_suffix(path) in (".tsv", ".txt"):  # These are GLUE's own files.
            quoted = self.quoted if options.quoted is None else options.quoted
            options = replace(options, quoted=quoted, decimal=options.decimal or "point")
        if self.text.isdecimal() and not options.text and count_matching_columns(column_names(path, options), ["text"]):
            # The model learned from a table without a header, and this one has the usual names.
            usual = {self.text: "text", self.text_pair: "text_pair", self.label: options.label or "label"}
            columns = [usual.get(column, column) for column in columns]
        try:
            yield from read_table(path, columns, options, self.header or None, reading, **keep)
        except MissingColumn as error:
            flags = {self.label: "`label`", self.text_pair: "`text_pair`", self.text: "`text`"}
            flag = flags.get(error.column, "`label_columns`")
            by_number = "`text=2` `label=1`" if len(columns) > len(self.text_columns) else "`text=2`"
            remedy = f"Name the column with {flag}. If the table has no header, give numbers, such as {by_number}."
            if flag == "`label`":
                remedy += " Rows without labels are for `lmjax predict`."
            raise UserError(f"{error} {remedy}") from None


def _has_text(texts: Sequence[str]) -> bool:
    return any(text and not text.isspace() for text in texts)


def mean_logits(outputs: Sequence[NamedArrays]) -> np.ndarray:
    return np.array([output.segment["logits"] for output in outputs], np.float64).sum(0) / len(outputs)
