"""Tokenizes a run's splits before training, so that a fault in any example is found at once."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from lmjax.common.errors import require
from lmjax.finetuning.duplicates import record_hashes
from lmjax.finetuning.splits import Splits
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.trainable_predictor import TrainablePredictor
from lmjax.tasks.base.task import Window


@dataclass
class SplitFeatures:
    """What one pass over a split's examples collects."""

    num_examples: int = 0
    truncation: TruncationCounter = field(default_factory=TruncationCounter)
    hashes: list[bytes] = field(default_factory=list)
    """The hash of each example's texts, by which duplicates are found."""
    windows: list[Window] = field(default_factory=list)
    """The tokenized inputs with their labels. They are kept only for the training split."""


@dataclass(frozen=True)
class Features:
    """The featurized training split, and the dev splits under the same keys as in `Splits.dev`."""

    train: SplitFeatures
    dev: dict[str, SplitFeatures]
    calibration: SplitFeatures
    """The rows that are held out only to calibrate a classifier. Most runs have none."""

    @property
    def all_hashes(self) -> set[bytes]:
        """The hashes of the texts of all splits."""
        return {text_hash for split in self._splits for text_hash in split.hashes}

    @property
    def truncation(self) -> TruncationCounter:
        """The counts of all splits together."""
        total = TruncationCounter()
        for split in self._splits:
            total.examples += split.truncation.examples
            total.truncated += split.truncation.truncated
        return total

    @property
    def _splits(self) -> list[SplitFeatures]:
        return [self.train, *self.dev.values(), self.calibration]


def featurize_splits(predictor: TrainablePredictor, splits: Splits) -> Features:
    """Featurizes the dev splits and the training split. It refuses a label that the head cannot give."""
    dev = {suffix: _featurize_split(predictor, examples, training=False) for suffix, examples in splits.dev.items()}
    train = _featurize_split(predictor, splits.train, training=True)
    require(train.windows, "`data` holds no text to train on.")
    return Features(train, dev, _featurize_split(predictor, splits.calibration_rows, training=False))


def _featurize_split(predictor: TrainablePredictor, examples: Iterable[Any], training: bool) -> SplitFeatures:
    split = SplitFeatures()
    examples = record_hashes(predictor.task, examples, split.hashes)
    for chunk, windows_by_example in predictor.featurize_chunks(examples, training):
        split.num_examples += sum(map(predictor.task.count_examples, chunk))
        for windows in windows_by_example:
            split.truncation.add(window.text for window in windows)
            if training:
                split.windows += windows
    return split
