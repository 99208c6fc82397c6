"""One label for a text, or for a pair of texts."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import flax.linen as nn
import numpy as np
import scipy

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import require
from lmjax.data.tables.reader import Row
from lmjax.metrics import classification as metrics
from lmjax.models.task_heads import LinearHead
from lmjax.nn.losses import cross_entropy, weighted_sum
from lmjax.tasks.base.confusion import draw_confusions
from lmjax.tasks.base.error_reports import write_errors
from lmjax.tasks.base.inputs import refuse_label
from lmjax.tasks.base.label_spellings import distinct_labels, folded, same_labels
from lmjax.tasks.base.model_support import TransformersHead
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.table_task import Example, TableTask, mean_logits
from lmjax.tasks.base.task import Answer, Loss, Task, Window
from lmjax.tasks.multilabel import MultiLabel, are_lists

logger = logging.getLogger(__name__)

_NO_SEPARATOR = "none"


def _plain(label: str) -> str:
    """`Not-Duplicate` as `not_duplicate`; the unnamed output `LABEL_1`, and `1.0`, as `1`."""
    if whole := re.fullmatch(r"(-?\d+)\.0+", label):
        return whole[1]
    return re.sub(r"[\s-]+", "_", label.casefold()).removeprefix("label_") if label[:1].isalpha() else label


@dataclass(frozen=True)
class Classify(TableTask):
    labels: tuple[str, ...] = ()
    """In the order of the head's outputs."""
    meanings: tuple[str, ...] = ()
    """Another name for each label, by which a published head may know it."""
    positive: str | None = None
    """The label whose F1 is reported; without one, F1 is the mean over the labels."""
    ranked_by: tuple[str, ...] = ("accuracy",)
    class_weights: bool = False
    weights: tuple[float, ...] = ()

    stored_name = "classify"
    reads_class_folders = True
    reads_sentence_embedding = True
    can_be_text = True
    answer_keys = ("label", "score")

    @property
    def main_scores(self) -> tuple[str, ...]:
        return ("f1",) if self.class_weights and self.name == "classify" else self.ranked_by

    def with_options(self, options: ReadOptions) -> Task:
        if options.label_separator == _NO_SEPARATOR:
            options = replace(options, label_separator=None)
        several = (options.label_separator or options.label_columns) and not self.labels
        return self._several().with_options(options) if several else super().with_options(options)

    def fit(self, examples: Iterable[Example]) -> Task:
        examples = list(examples)
        cells = [example.label for example in examples]
        if self.name == "classify" and are_lists(cells):
            return self._several().fit(examples)
        for example in examples:
            self.require_label(example.label, example.where)
        task = replace(self, labels=self.labels or distinct_labels(cells))
        labels, rows = task.labels, len(examples)
        require(len(labels) > 1, f"The column {self.label!r} holds only the label {labels[0]!r}. Check `label`.")
        if not self.labels:
            _warn_of_lookalikes(labels)
            require(
                len(labels) <= max(rows * 0.8, 20),
                f"The column {self.label!r} holds {len(labels):,} different labels in {rows:,} rows."
                " Check `label`, or use `task=regress` for numbers.",
            )
        if self.class_weights:
            totals = np.bincount([task.number(example) for example in examples], minlength=len(labels))
            task = replace(task, weights=tuple((rows / len(labels) / np.maximum(totals, 1)).tolist()))
        return task

    def fit_for_scoring(self, examples: Sequence[Example]) -> Task:
        if are_lists(example.label for example in examples):
            return self._several().fit(examples)
        return replace(self, labels=self.labels or distinct_labels(example.label for example in examples))

    def with_head_of(self, trained: Task) -> Task | None:
        if isinstance(trained, MultiLabel) and not self.labels:
            return self._several().with_head_of(trained)
        if not isinstance(trained, Classify) or not self.takes_texts_of(trained):
            return None
        if not self.labels:
            return replace(self, labels=trained.labels, meanings=trained.meanings)
        order = [self.find(label) for label in trained.labels]
        if None in order and trained.meanings:
            order = [self.find(label) for label in trained.meanings]
        numbers = [number for number in order if number is not None]
        if len(order) != len(self.labels) or len(set(numbers)) != len(order):
            return None

        def ordered(values: tuple[Any, ...]) -> tuple[Any, ...]:
            return values and tuple(values[number] for number in numbers)

        return replace(
            self, labels=ordered(self.labels), meanings=ordered(self.meanings), weights=ordered(self.weights)
        )

    def find(self, label: str) -> int | None:
        """A label's place among the head's outputs, by its name, or else by a name that plainly means the same."""
        spellings = (label, folded(label), _plain(label))
        return next((self._numbers[name] for name in spellings if name in self._numbers), None)

    def texts_and_labels(self, example: Example) -> tuple[Sequence[str], Sequence[str]]:
        number = self.find(example.label)
        return example.texts, [example.label if number is None else self.labels[number]]

    def check_label_format(self, options: ReadOptions) -> None:
        if options.labels or options.label_separator == _NO_SEPARATOR:
            return
        for mark in ";|,":
            for label in self.labels:
                parts = [part.strip() for part in label.split(mark)]
                require(
                    len(parts) == 1 or not all(part in self._numbers for part in parts),
                    f"The label {label!r} is made of other labels. If a row may have several, give"
                    f" `label_separator='{mark}'`. If it is one label, give `label_separator={_NO_SEPARATOR}`.",
                )

    def number(self, example: Example) -> int:
        self.require_label(example.label, example.where)
        number = self.find(example.label)
        return refuse_label(example.where, example.label, self.labels) if number is None else number

    @property
    def output_labels(self) -> tuple[str, ...]:
        return self.labels

    @property
    def transformers_head(self) -> TransformersHead | None:
        return TransformersHead("label", self.labels)

    def shared_labels(self, trained: Task) -> dict[int, int]:
        if not isinstance(trained, Classify | MultiLabel) or not self.takes_texts_of(trained):
            return {}
        shared = same_labels(self.labels, trained.labels)
        for names in (trained.labels, getattr(trained, "meanings", ())):
            for old, name in enumerate(names):
                new = self.find(name)
                if new is not None and old not in shared.values():
                    shared.setdefault(new, old)
        return shared

    def head(self) -> nn.Module:
        return LinearHead(per_segment=len(self.labels))

    def target(self, example: Example) -> tuple[Any, float]:
        number = self.number(example)
        return np.int32(number), self.weights[number] if self.weights else 1.0

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        losses = cross_entropy(outputs.segment["logits"], features.segment["target"], smoothing)
        return weighted_sum(losses, features.segment["weight"])

    def decode(self, example: Example, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        chances = scipy.special.softmax(mean_logits(outputs))
        return {"label": self.labels[chances.argmax()], "score": float(chances.max())}

    def answer_of(self, row: Row) -> str:
        label = super().answer_of(row)
        return label if (number := self.find(label)) is None else self.labels[number]

    def read_predictions(self, path: Path, examples: Sequence[Example], options: ReadOptions) -> list[Answer]:
        answers = super().read_predictions(path, examples, options)
        if strays := [answer["label"] for answer in answers if answer["label"] not in self.labels]:
            logger.warning(
                f"{path} has {len(strays):,} labels that `data` lacks, such as {strays[0]!r}. They are wrong."
            )
        return answers

    def score(self, examples: Sequence[Example], answers: Sequence[Answer]) -> dict[str, Any]:
        gold, predicted = self._named(examples), [answer["label"] for answer in answers]
        classes = metrics.per_class([[label] for label in gold], [[label] for label in predicted], self.labels)
        met = {*gold, *predicted}
        macro = fmean(scores["f1"] for label, scores in classes.items() if label in met)
        return {
            "accuracy": metrics.accuracy(gold, predicted),
            "f1": classes[self.positive]["f1"] if self.positive in classes else macro,
            "macro_f1": macro,
            "matthews": metrics.matthews(gold, predicted),
            "classes": classes,
        }

    def write_error_report(self, folder: Path, examples: Sequence[Example], answers: Sequence[Answer]) -> None:
        gold, predicted = self._named(examples), [answer["label"] for answer in answers]
        draw_confusions(folder, zip(gold, predicted, strict=True), self.labels)
        errors = (
            (answer["score"], [*example.texts, label, *self.cells(answer), example.where])
            for example, label, answer in zip(examples, gold, answers, strict=True)
            if label != answer["label"]
        )
        write_errors(folder, [*self.text_columns, "true", "predicted", "score", "source"], errors)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        spellings = (map(_plain, self.meanings), map(_plain, self.labels), map(folded, self.labels), self.labels)
        return {name: number for names in spellings for number, name in enumerate(names)}

    def _named(self, examples: Sequence[Example]) -> list[str]:
        return [self.labels[self.number(example)] for example in examples]

    def _several(self) -> MultiLabel:
        shared = [field.name for field in fields(TableTask)] + ["labels", "class_weights"]
        return MultiLabel(**{name: getattr(self, name) for name in shared})


def _warn_of_lookalikes(labels: Sequence[str]) -> None:
    """Names the labels that are kept apart although they may mean the same, such as `1` and `1.0`."""
    spellings: dict[str, list[str]] = {}
    for label in labels:
        spellings.setdefault(_plain(label), []).append(repr(label))
    if twins := [" and ".join(alike) for alike in spellings.values() if len(alike) > 1]:
        logger.warning(f"{'; '.join(twins[:20])} count as different labels. Spell them alike if they are not.")
