"""Classification: one label for a text, or for a pair of texts."""

import logging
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
from lmjax.tasks.base.error_reports import ErrorRow, write_errors
from lmjax.tasks.base.labels import (
    distinct_labels,
    fold_case,
    normalize_label,
    same_labels,
    unknown_label_error,
    warn_of_lookalikes,
)
from lmjax.tasks.base.model_support import TransformersHead
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.table_task import Example, TableTask, Target, mean_logits
from lmjax.tasks.base.task import Answer, Loss, Task, Window
from lmjax.tasks.base.text_to_text import ChoiceFormat
from lmjax.tasks.multilabel import MultiLabel, holds_lists

logger = logging.getLogger(__name__)

_NO_SEPARATOR = "none"  # With this `label_separator`, each cell is one label.


@dataclass(frozen=True)
class Classify(TableTask):
    """Chooses one of the labels by a softmax. It turns into `MultiLabel` if the data has several labels in a row."""

    labels: tuple[str, ...] = ()
    """The labels, in the order of the head's outputs."""
    meanings: tuple[str, ...] = ()
    """Another name for each label, such as "positive" for "1", by which a published head may know it."""
    positive: str | None = None
    """The label whose F1 is reported. Without one, F1 is the mean over the labels."""
    ranked_by: tuple[str, ...] = ("accuracy",)
    """The metrics whose mean ranks models."""
    class_weights: bool = False
    """Whether the loss weighs each label inversely to its frequency."""
    weights: tuple[float, ...] = ()
    """The weight of each label in the loss, which `fit` computes if `class_weights` is set."""

    stored_name = "classify"
    answer_keys = ("label", "score")
    reads_class_folders = True
    reads_sentence_embedding = True

    def target(self, example: Example) -> Target:
        index = self._true_index(example)
        if self.weights:
            return Target(np.int32(index), self.weights[index])
        return Target(np.int32(index))

    def head(self) -> nn.Module:
        return LinearHead(per_segment=len(self.labels))

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        losses = cross_entropy(outputs.segment["logits"], features.segment["target"], smoothing)
        return weighted_sum(losses, features.segment["weight"])

    @property
    def supports_label_smoothing(self) -> bool:
        return True

    def decode(self, example: Example, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        probabilities = scipy.special.softmax(mean_logits(outputs))
        return self._make_answer(probabilities.argmax(), float(probabilities.max()))

    def score(self, examples: Sequence[Example], answers: Sequence[Answer]) -> dict[str, Any]:
        true = self._true_labels(examples)
        predicted = [answer["label"] for answer in answers]
        classes = metrics.per_class([[label] for label in true], [[label] for label in predicted], self.labels)
        occurring = {*true, *predicted}
        macro_f1 = fmean(scores["f1"] for label, scores in classes.items() if label in occurring)
        return {
            "accuracy": metrics.accuracy(true, predicted),
            "f1": classes[self.positive]["f1"] if self.positive in classes else macro_f1,
            "macro_f1": macro_f1,
            "matthews": metrics.matthews(true, predicted),
            "classes": classes,
        }

    @property
    def main_scores(self) -> tuple[str, ...]:
        if self.class_weights and self._is_for_user_data:
            return ("f1",)
        return self.ranked_by

    def write_error_report(self, folder: Path, examples: Sequence[Example], answers: Sequence[Answer]) -> None:
        true = self._true_labels(examples)
        predicted = [answer["label"] for answer in answers]
        draw_confusions(folder, zip(true, predicted, strict=True), self.labels)
        errors = []
        for example, label, answer in zip(examples, true, answers, strict=True):
            if label != answer["label"]:
                cells = [*example.texts, label, *self.answer_cells(answer), example.where]
                errors.append(ErrorRow(answer["score"], cells))
        write_errors(folder, [*self.input_columns, "true", "predicted", "score", "source"], errors)

    # Finding the labels.

    def with_options(self, options: ReadOptions) -> Task:
        if options.label_separator == _NO_SEPARATOR:
            options = replace(options, label_separator=None)
        if (options.label_separator or options.label_columns) and not self.labels:
            return self._as_multi_label().with_options(options)
        return super().with_options(options)

    def fit(self, examples: Iterable[Example]) -> Task:
        examples = list(examples)
        cells = [example.label for example in examples]
        if self._is_for_user_data and holds_lists(cells):
            return self._as_multi_label().fit(examples)
        for example in examples:
            self.require_label(example.label, example.where)

        labels = self.labels or distinct_labels(cells)
        require(len(labels) > 1, f"The column {self.label!r} holds only the label {labels[0]!r}. Check `label`.")
        if not self.labels:
            warn_of_lookalikes(labels)
            require(
                # If nearly every row has a label of its own, the column holds ids, texts or numbers.
                len(labels) <= max(len(examples) * 0.8, 20),
                f"The column {self.label!r} holds {len(labels):,} different labels in {len(examples):,} rows."
                " Check `label`, or use `task=regress` for numbers.",
            )
        task = replace(self, labels=labels)
        if not self.class_weights:
            return task
        counts = np.bincount([task._true_index(example) for example in examples], minlength=len(labels))
        weights = len(examples) / len(labels) / np.maximum(counts, 1)
        return replace(task, weights=tuple(weights.tolist()))

    def fit_for_scoring(self, examples: Sequence[Example]) -> Task:
        cells = [example.label for example in examples]
        if holds_lists(cells):
            return self._as_multi_label().fit(examples)
        return replace(self, labels=self.labels or distinct_labels(cells))

    def check_label_format(self, options: ReadOptions) -> None:
        if options.labels or options.label_separator == _NO_SEPARATOR:
            return
        for separator in ";|,":
            for label in self.labels:
                parts = [part.strip() for part in label.split(separator)]
                require(
                    len(parts) == 1 or not all(part in self._index_by_spelling for part in parts),
                    f"The label {label!r} is made of other labels. If a row may have several, give"
                    f" `label_separator='{separator}'`. If it is one label, give `label_separator={_NO_SEPARATOR}`.",
                )

    def find_label(self, label: str) -> int | None:
        """Returns the index of the head's output that has this label, or one that plainly means the same, or None."""
        for spelling in (label, fold_case(label), normalize_label(label)):
            if spelling in self._index_by_spelling:
                return self._index_by_spelling[spelling]
        return None

    def texts_and_labels(self, example: Example) -> tuple[Sequence[str], Sequence[str]]:
        return example.texts, [self._respell(example.label)]

    def parse_prediction(self, row: Row) -> str:
        return self._respell(super().parse_prediction(row))

    def read_predictions(self, path: Path, examples: Sequence[Example], options: ReadOptions) -> list[Answer]:
        answers = super().read_predictions(path, examples, options)
        unknown = [answer["label"] for answer in answers if answer["label"] not in self.labels]
        if unknown:
            logger.warning(
                f"{path} has {len(unknown):,} labels that `data` lacks, such as {unknown[0]!r}. They count as errors."
            )
        return answers

    # Other models' heads.

    @property
    def output_labels(self) -> tuple[str, ...]:
        return self.labels

    @property
    def transformers_head(self) -> TransformersHead:
        return TransformersHead("single_label_classification", self.labels)

    @property
    def text_format(self) -> ChoiceFormat:
        return ChoiceFormat(self.meanings or self.labels, self._true_index, self._make_answer, self.windows)

    def with_head_of(self, trained: Task) -> Task | None:
        if trained.is_multi_label and not self.labels:
            return self._as_multi_label().with_head_of(trained)
        if not isinstance(trained, Classify) or not self.takes_texts_of(trained):
            return None
        if not self.labels:
            return replace(self, labels=trained.labels, meanings=trained.meanings)

        indices = [self.find_label(label) for label in trained.labels]
        if None in indices and trained.meanings:
            indices = [self.find_label(label) for label in trained.meanings]
        order = [index for index in indices if index is not None]
        is_one_to_one = len(indices) == len(self.labels) == len(set(order))
        if not is_one_to_one:
            return None
        return replace(
            self,
            labels=_reorder(self.labels, order),
            meanings=_reorder(self.meanings, order),
            weights=_reorder(self.weights, order),
        )

    def shared_labels(self, trained: Task) -> dict[int, int]:
        if not isinstance(trained, Classify | MultiLabel) or not self.takes_texts_of(trained):
            return {}
        trained_names = list(enumerate(trained.labels))
        if isinstance(trained, Classify):
            trained_names += enumerate(trained.meanings)
        shared = same_labels(self.labels, trained.labels)
        for trained_index, name in trained_names:  # This finds other spellings, such as "Not-Spam" for "not_spam".
            index = self.find_label(name)
            if index is not None and trained_index not in shared.values():
                shared.setdefault(index, trained_index)
        return shared

    @property
    def _is_for_user_data(self) -> bool:
        """Whether this is the task for a user's own data, and not one of GLUE's, whose labels and metrics are fixed."""
        return self.name == "classify"

    @cached_property
    def _index_by_spelling(self) -> dict[str, int]:
        """Each label's index under all of its spellings. Where two labels share one, the more exact spelling wins."""
        loosest_first = [
            map(normalize_label, self.meanings),
            map(normalize_label, self.labels),
            map(fold_case, self.labels),
            self.labels,
        ]
        indices = {}
        for spellings in loosest_first:
            for index, spelling in enumerate(spellings):
                indices[spelling] = index
        return indices

    def _respell(self, label: str) -> str:
        """Returns a label as the model spells it, or unchanged if the model lacks it."""
        index = self.find_label(label)
        if index is None:
            return label
        return self.labels[index]

    def _true_index(self, example: Example) -> int:
        self.require_label(example.label, example.where)
        index = self.find_label(example.label)
        if index is None:
            raise unknown_label_error(example.where, example.label, self.labels)
        return index

    def _true_labels(self, examples: Sequence[Example]) -> list[str]:
        return [self.labels[self._true_index(example)] for example in examples]

    def _make_answer(self, index: int, probability: float) -> Answer:
        return {"label": self.labels[index], "score": probability}

    def _as_multi_label(self) -> MultiLabel:
        shared_fields = [field.name for field in fields(TableTask)] + ["labels", "class_weights"]
        return MultiLabel(**{name: getattr(self, name) for name in shared_fields})


def _reorder(values: tuple[Any, ...], order: Sequence[int]) -> tuple[Any, ...]:
    if not values:
        return ()
    return tuple(values[index] for index in order)
