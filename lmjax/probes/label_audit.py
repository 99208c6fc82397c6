"""Finds the labels that a linear probe disagrees with, when it is fitted without the examples that it judges."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

from lmjax.common.errors import require
from lmjax.models.linear_probe import fit_logistic_regression
from lmjax.probes.logs import with_progress

NUM_FOLDS = 5
PENALTY_TIMES_LABELS = 3.0
"""The probe's L2 penalty is this over the number of labels, since more labels need larger logits to be told apart."""


class Verdicts(NamedTuple):
    """What the probe makes of each example's label."""

    suggestions: Int[np.ndarray, " example"]
    """The likeliest of the other labels."""
    doubts: Float[np.ndarray, " example"]
    """The probability of the suggestion, in a choice between it and the label. NaN if the label could not be learnt."""


def probe_features(vectors: Sequence[Float[np.ndarray, "example width"]]) -> Float[np.ndarray, "example feature"]:
    """Returns the probe's input, from the vectors of each example's one or two texts.

    The features are centred, and scaled to a mean squared length of 1, so that one penalty suits every encoder.
    """
    parts = [part / np.maximum(np.linalg.norm(part, axis=1, keepdims=True), 1e-12) for part in vectors]
    if len(parts) == 2:  # A linear probe can compare two texts only through their difference and their product.
        first, second = parts
        parts += [np.abs(first - second), first * second]
    centred_parts = [part - part.mean(axis=0) for part in parts]
    scaled_parts = [part / np.sqrt(max(part.var(axis=0).sum() * len(parts), 1e-12)) for part in centred_parts]
    return np.concatenate(scaled_parts, axis=1)


def assign_folds(labels: Int[np.ndarray, " example"], texts: Sequence[Hashable]) -> Int[np.ndarray, " example"]:
    """Deals each label's examples out over the folds. Examples with equal `texts` get the same fold."""
    label_counts = np.bincount(labels)
    shuffled = np.random.default_rng(0).permutation(len(labels))
    rarest_labels_first = sorted(shuffled, key=lambda index: (label_counts[labels[index]], labels[index]))
    fold_by_text: dict[Hashable, int] = {}
    for index in rarest_labels_first:
        fold_by_text.setdefault(texts[index], len(fold_by_text) % NUM_FOLDS)
    return np.array([fold_by_text[text] for text in texts])


def learnable_labels(labels: Int[np.ndarray, " example"], folds: Int[np.ndarray, " example"]) -> list[int]:
    """Returns the labels that occur in several folds, so that there are always examples of them to learn from."""
    labels_once_per_fold, _ = np.unique([labels, folds], axis=1)
    learnable = np.flatnonzero(np.bincount(labels_once_per_fold) > 1)
    require(
        len(learnable) > 1,
        "A label is judged by the other rows that have it, so at least two labels need two different texts each."
        " Give more rows, or check `label`.",
    )
    return learnable.tolist()


def judge_labels(
    features: Float[np.ndarray, "example feature"],
    labels: Int[np.ndarray, " example"],
    folds: Int[np.ndarray, " example"],
) -> Verdicts:
    """Judges each fold's labels by a probe that is fitted to the other folds.

    The probe is made to take all labels as equally common. Otherwise it would doubt every example of a rare one.
    """
    learnable = np.array(learnable_labels(labels, folds))
    is_learnable = np.isin(labels, learnable)
    classes = np.searchsorted(learnable, labels)  # The probe's classes are the learnable labels.
    penalty = PENALTY_TIMES_LABELS / len(learnable)

    verdicts = Verdicts(np.zeros(len(labels), int), np.zeros(len(labels)))
    used_folds = np.unique(folds)
    for fold in with_progress(used_folds, len(used_folds), "folds"):
        train = np.flatnonzero((folds != fold) & is_learnable)
        held_out = np.flatnonzero(folds == fold)
        probe = fit_logistic_regression(
            features[train], classes[train], len(learnable), l2_penalty=penalty, standardize=False
        )
        logits = probe.logits(features[held_out]) - np.log(np.bincount(classes[train]))
        is_own_label = labels[held_out, None] == learnable
        own_logits = np.where(is_own_label, logits, 0).sum(axis=1)
        other_logits = np.where(is_own_label, -np.inf, logits)
        verdicts.suggestions[held_out] = learnable[other_logits.argmax(axis=1)]
        verdicts.doubts[held_out] = scipy.special.expit(other_logits.max(axis=1) - own_logits)
    verdicts.doubts[~is_learnable] = np.nan
    return verdicts
