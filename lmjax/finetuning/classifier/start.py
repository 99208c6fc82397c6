"""What a classifier's training starts from: a head that already classifies, and more examples than the labelled rows.

A random head sends large, meaningless gradients into the encoder, and a few rows cannot repair the damage. So the head
is first fitted to the frozen encoder's vectors.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from lmjax.common.arrays import Params
from lmjax.finetuning.classifier.extra_examples import label_name_examples, read_unlabelled
from lmjax.finetuning.classifier.initial_head import fit_initial_head, fit_probe_head
from lmjax.finetuning.classifier.self_training import count_pseudo_labels
from lmjax.finetuning.features import Features
from lmjax.finetuning.plan import Plan
from lmjax.inference.head_predictor import HeadPredictor
from lmjax.inference.trainable_predictor import TrainablePredictor
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.base.task import Window
from lmjax.tasks.classify import Classify

logger = logging.getLogger(__name__)

_MAX_PROBED_WINDOWS = 2000


class Prepared(NamedTuple):
    """The windows that one training reads, and the weights that it starts from."""

    windows: Sequence[Window]
    weights: Params


class TrainingStart:
    """The default start, which adds no examples and keeps the weights."""

    def __init__(self, weights: Params) -> None:
        self.weights = weights
        self.unlabelled: list[Example] = []
        """The texts for self-training."""
        self.extra_windows: list[Window] = []
        """Every window that a training may read beside the labelled ones."""

    def count_windows(self, num_labelled: int) -> int:
        """Returns about how many windows a training on so many labelled ones reads, without running the model."""
        return num_labelled

    def prepare(self, labelled: Sequence[Window]) -> Prepared:
        """Returns what a training on these labelled windows starts from. It uses no other row's label."""
        return Prepared(labelled, self.weights)


class ClassifierStart(TrainingStart):
    """Adds the labels' names to the labelled rows, and fits the head to them."""

    def __init__(
        self, predictor: HeadPredictor, task: Classify, weights: Params, plan: Plan, features: Features
    ) -> None:
        super().__init__(weights)
        self._predictor = predictor
        self._task = task
        self._fit_head = fit_probe_head if plan.classifier.is_probe else fit_initial_head
        self._seed = plan.config.train.seed
        self._names = predictor.training_windows(label_name_examples(task))
        self.unlabelled = read_unlabelled(task, plan.config, features.all_hashes)
        self._vector_by_ids: dict[bytes, np.ndarray] = {}
        self.extra_windows = [*self._names, *predictor.training_windows(self.unlabelled)]

    def count_windows(self, num_labelled: int) -> int:
        return num_labelled + len(self._names) + count_pseudo_labels(num_labelled, len(self.unlabelled))

    def prepare(self, labelled: Sequence[Window]) -> Prepared:
        if "head" not in self.weights:
            logger.info("The head is new, and is fitted to the frozen encoder.")
            self.weights = self._with_every_part(self.weights)
        windows = [*labelled, *self._names]
        probed = _sample_of_every_label(windows)
        head = self._fit_head(self._vectors(probed), _targets(probed), self._label_shares(windows))
        return Prepared(windows, self.weights | {"head": {"segment": head._asdict()}})

    def _with_every_part(self, weights: Params) -> Params:
        """Adds a blank head, and draws any other new part, such as a pooler, to whose vectors the head is fitted."""
        spec = self._predictor.parameter_spec
        blank_head = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), spec.shapes["head"])
        return spec.initialize(self._seed, weights | {"head": blank_head})

    def _label_shares(self, windows: Sequence[Window]) -> Float[np.ndarray, " label"]:
        """Returns each label's share of the loss. A label without examples gets half of an example's."""
        weights = np.array([window.features.segment["weight"] for window in windows])
        totals = np.bincount(_targets(windows), weights, minlength=len(self._task.labels))
        totals = np.maximum(totals, weights.min() / 2)
        return totals / totals.sum()

    def _vectors(self, windows: Sequence[Window]) -> Float[np.ndarray, "window width"]:
        """Returns what the head reads before any training. Each text's vector is computed once, for all folds."""
        keys = [window.text.ids.tobytes() for window in windows]
        new_texts = {
            key: window.text for key, window in zip(keys, windows, strict=True) if key not in self._vector_by_ids
        }
        if new_texts:
            vectors = self._predictor.pooled_vectors(self.weights, list(new_texts.values()))
            self._vector_by_ids.update(zip(new_texts, vectors, strict=True))
        return np.array([self._vector_by_ids[key] for key in keys])


def make_start(predictor: TrainablePredictor, weights: Params, plan: Plan, features: Features) -> TrainingStart:
    """Returns the start that the plan asks for. It reads `unlabelled`, and does not yet run the model."""
    task = predictor.task
    if plan.classifier.fits_head and isinstance(predictor, HeadPredictor) and isinstance(task, Classify):
        return ClassifierStart(predictor, task, weights, plan, features)
    return TrainingStart(weights)


def _targets(windows: Sequence[Window]) -> Int[np.ndarray, " window"]:
    return np.array([window.features.segment["target"] for window in windows])


def _sample_of_every_label(windows: Sequence[Window]) -> Sequence[Window]:
    """Returns all of a few windows. Of many, it returns a seeded sample in which no label is crowded out."""
    if len(windows) <= _MAX_PROBED_WINDOWS:
        return windows
    targets = _targets(windows)
    order = np.random.default_rng(0).permutation(len(windows))
    labels = np.unique(targets)
    per_label = max(_MAX_PROBED_WINDOWS // len(labels), 10)
    return [windows[index] for label in labels for index in order[targets[order] == label][:per_label]]
