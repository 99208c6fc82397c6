"""Counts the labels and measures the texts of a split, for `lmjax inspect`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lmjax.finetuning.duplicates import hash_texts
from lmjax.tasks.base.task import Task
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.words import Words

_PERCENTILES = {"min": 0, "median": 50, "p95": 95, "max": 100}


@dataclass
class SplitStatistics:
    """The labels, lengths and hashes of a split's examples. The `+` operator joins those of two splits."""

    num_examples: int = 0
    labels: Counter[str] = field(default_factory=Counter)
    targets: list[float] = field(default_factory=list)
    """The numbers that a regression predicts."""
    lengths: list[int] = field(default_factory=list)
    """The tokens or words in each example's texts, without special tokens."""
    num_texts: list[int] = field(default_factory=list)
    """The texts in each example, which are two for a pair."""
    hashes: list[bytes] = field(default_factory=list)

    def __add__(self, other: "SplitStatistics") -> "SplitStatistics":
        return SplitStatistics(**{name: value + vars(other)[name] for name, value in vars(self).items()})

    def count_longer_than(self, max_length: int) -> int:
        """Counts the examples that exceed the length, given a special token at the start and one after each text."""
        lengths_with_special_tokens = np.add(self.lengths, self.num_texts) + 1
        return int(np.count_nonzero(lengths_with_special_tokens > max_length))


def measure_split(task: Task, examples: Iterable[Any], tokenizer: Tokenizer | None) -> SplitStatistics:
    """Returns the examples' statistics, with their lengths in the tokenizer's tokens, or without one in words."""
    statistics = SplitStatistics()
    for example in examples:
        texts, labels = task.texts_and_labels(example)
        statistics.num_examples += task.count_examples(example)
        if task.has_class_labels:
            statistics.labels.update(label for label in labels if isinstance(label, str))
        statistics.targets += [label for label in labels if not isinstance(label, str)]
        statistics.lengths.append(_total_length(texts, tokenizer))
        statistics.num_texts.append(len(texts))
        statistics.hashes.append(hash_texts(texts))
    return statistics


def percentiles(values: Sequence[float]) -> dict[str, float]:
    """Returns the smallest value, the median, the 95th percentile and the largest value."""
    results = np.percentile(values, list(_PERCENTILES.values()), method="nearest")
    return dict(zip(_PERCENTILES, results.tolist(), strict=True))


def _total_length(texts: Sequence[str], tokenizer: Tokenizer | None) -> int:
    if tokenizer:
        return sum(len(encoding.ids) for encoding in tokenizer.encode(texts))
    return sum(len(Words.split(text).spans) for text in texts)
