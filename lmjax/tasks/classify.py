"""A label or a number for a text, or for a pair of texts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from lmjax.arrays import AnyArray, Array
from lmjax.data.files import plain_suffix, read_lines
from lmjax.data.tables import MissingColumn, Row, read_table
from lmjax.errors import UserError, require
from lmjax.metrics import classification as metrics
from lmjax.models.layers import Dense
from lmjax.models.losses import cross_entropy
from lmjax.tasks.task import Prediction, ReadOptions, Task
from lmjax.text.tokenizer import Framed, Tokenizer

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".json", ".jsonl", ".jsonlines", ".ndjson", ".xlsx", ".xls", ".parquet")


class Example(NamedTuple):
    texts: tuple[str, ...]
    label: Any = None
    where: str = ""


@dataclass(frozen=True)
class _TableTask:
    name: str
    text: str = "text"
    text_pair: str | None = None
    label: str = "label"
    header: tuple[str, ...] = ()
    """The column names of a file that has no header."""
    quoted: bool | None = None

    @property
    def _text_columns(self) -> list[str]:
        return [self.text] if self.text_pair is None else [self.text, self.text_pair]

    def with_options(self, options: ReadOptions) -> Self:
        text, pair, label = options.text or self.text, options.text_pair or self.text_pair, options.label or self.label
        return replace(self, text=text, text_pair=pair, label=label)

    def read(self, path: Path, options: ReadOptions) -> Iterator[Example]:
        for row in self._rows(path, [*self._text_columns, self.label], options):
            require(row.cells[-1], f"{row.where}: the column {self.label!r} is empty. Fill it in or remove the row.")
            yield Example(row.cells[:-1], self._label_of(row), row.where)

    def read_inputs(self, path: Path, options: ReadOptions) -> Iterator[Sequence[str]]:
        if options.text or plain_suffix(path) in _TABLE_SUFFIXES:
            yield from (row.cells for row in self._rows(path, self._text_columns, options))
            return
        for number, line in enumerate(read_lines(path, options.encoding), 1):
            texts = line.rstrip("\n").split("\t") if self.text_pair else [line.rstrip("\n")]
            problem = f"{path}, line {number}: the model takes pairs, so a line needs two texts with a tab between."
            require(len(texts) == len(self._text_columns), problem)
            yield texts

    def example(self, given: Any) -> Example:
        texts = (given,) if isinstance(given, str) or not isinstance(given, Sequence) else tuple(given)
        wanted = "a pair of strings" if self.text_pair else "one string"
        fits = len(texts) == len(self._text_columns) and all(isinstance(text, str) for text in texts)
        require(fits, f"This model takes {wanted} for each example, not {given!r:.80}.")
        return Example(texts)

    def featurize(self, examples: Sequence[Example], tokenizer: Tokenizer, max_length: int) -> list[Framed]:
        firsts = tokenizer.encode([example.texts[0] for example in examples])
        if self.text_pair is None:
            return [tokenizer.frame(first, None, max_length) for first in firsts]
        seconds = tokenizer.encode([example.texts[1] for example in examples])
        return [tokenizer.frame(first, second, max_length) for first, second in zip(firsts, seconds, strict=True)]

    def _label_of(self, row: Row) -> Any:
        return row.cells[-1]

    def _takes_same_texts(self, other: "_TableTask") -> bool:
        return len(self._text_columns) == len(other._text_columns)

    def _rows(self, path: Path, columns: list[str], options: ReadOptions) -> Iterator[Row]:
        if options.quoted is None and plain_suffix(path) == ".tsv":
            options = replace(options, quoted=self.quoted)
        try:
            yield from read_table(path, columns, options, self.header or None)
        except MissingColumn as error:
            flag = {self.label: "--label", self.text_pair: "--text_pair", self.text: "--text"}[error.column]
            unlabelled = " Rows without labels are for `lmjax predict`." if flag == "--label" else ""
            raise UserError(f"{error} Name the column with {flag}.{unlabelled}") from None


@dataclass(frozen=True)
class Classify(_TableTask):
    labels: tuple[str, ...] = ()
    """In the order of the head's outputs."""
    positive: str | None = None
    """The label whose F1 is reported; without one, F1 is the mean over the labels."""

    def fitted(self, examples: Sequence[Example]) -> Self:
        labels = self.labels or tuple(sorted({example.label for example in examples}))
        require(len(labels) > 1, f"The column {self.label!r} holds only the label {labels[0]!r}. Check --label.")
        require(
            len(labels) <= max(len(examples) * 0.8, 20),
            f"The column {self.label!r} holds {len(labels):,} different labels in {len(examples):,} rows."
            " Check --label, or use --task=regress for numbers.",
        )
        return replace(self, labels=labels)

    def through(self, trained: Task) -> Self | None:
        if not isinstance(trained, Classify) or not self._takes_same_texts(trained):
            return None
        return replace(self, labels=trained.labels) if set(self.labels) in (set(), set(trained.labels)) else None

    def head(self) -> nn.Module:
        return Dense(len(self.labels))

    def targets(self, examples: Sequence[Example]) -> np.ndarray:
        index = {label: number for number, label in enumerate(self.labels)}
        if stray := next((example for example in examples if example.label not in index), None):
            known = ", ".join(map(repr, self.labels[:20])) + (", ..." if len(index) > 20 else "")
            raise UserError(
                f"{stray.where}: the label {stray.label!r} is not one of {known}. Correct it or remove the row."
            )
        return np.array([index[example.label] for example in examples], np.int32)

    def loss(self, outputs: AnyArray, targets: AnyArray, smoothing: float = 0.0) -> Array:
        return cross_entropy(jnp.asarray(outputs), targets, smoothing)

    def decode(self, outputs: np.ndarray) -> list[Prediction]:
        scores = 1 / np.exp(outputs - outputs.max(-1, keepdims=True)).sum(-1)
        best = zip(outputs.argmax(-1), scores, strict=True)
        return [{"label": self.labels[index], "score": float(score)} for index, score in best]

    def score(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        predicted = outputs.argmax(-1)
        if self.positive is None:
            f1 = metrics.macro_f1(targets, predicted)
        else:
            f1 = metrics.f1(targets, predicted, self.labels.index(self.positive))
        return {
            "accuracy": metrics.accuracy(targets, predicted),
            "f1": f1,
            "matthews": metrics.matthews(targets, predicted),
        }


@dataclass(frozen=True)
class Regress(_TableTask):
    """The head predicts standardised values, so one learning rate suits prices and ratings alike."""

    mean: float = 0.0
    std: float = 1.0

    def fitted(self, examples: Sequence[Example]) -> Self:
        values = np.array([example.label for example in examples])
        require(np.ptp(values) > 0, f"The column {self.label!r} holds only the value {values[0]}. Check --label.")
        return replace(self, mean=float(values.mean()), std=float(values.std()))

    def through(self, trained: Task) -> Self | None:
        if not isinstance(trained, Regress) or not self._takes_same_texts(trained):
            return None
        same_scale = (self.mean, self.std) in ((0, 1), (trained.mean, trained.std))
        return replace(self, mean=trained.mean, std=trained.std) if same_scale else None

    def head(self) -> nn.Module:
        return Dense(1)

    def targets(self, examples: Sequence[Example]) -> np.ndarray:
        return ((np.array([example.label for example in examples]) - self.mean) / self.std).astype(np.float32)

    def loss(self, outputs: AnyArray, targets: AnyArray, smoothing: float = 0.0) -> Array:
        return jnp.square(outputs[..., 0] - targets)

    def decode(self, outputs: np.ndarray) -> list[Prediction]:
        return [{"value": float(output) * self.std + self.mean} for output in outputs[:, 0]]

    def score(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        predicted = outputs[:, 0]
        return {
            "pearson": metrics.pearson(targets, predicted),
            "spearman": metrics.spearman(targets, predicted),
            "rmse": float(np.sqrt(np.mean(np.square(predicted - targets)))) * self.std,
        }

    def _label_of(self, row: Row) -> float:
        return row.number(len(row.cells) - 1)
