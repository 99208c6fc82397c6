"""Self-training: gives labels to the unlabelled texts that a classifier of their frozen vectors is surest of."""

import numpy as np
import scipy
from jaxtyping import Float, Int

from lmjax.finetuning.classifier.initial_head import fit_lda

_CHOSEN_SHARE = 0.7
_MAX_PER_LABELLED_ROW = 8
_ROUNDS = 5


def count_pseudo_labels(num_labelled: int, num_unlabelled: int) -> int:
    """Returns how many of the unlabelled texts are trained on."""
    return min(round(_CHOSEN_SHARE * num_unlabelled), _MAX_PER_LABELLED_ROW * num_labelled)


def choose_pseudo_labels(
    labelled: Float[np.ndarray, "example width"],
    labels: Int[np.ndarray, " example"],
    unlabelled: Float[np.ndarray, "text width"],
    num_labels: int,
    num_chosen: int,
) -> dict[int, int]:
    """Maps the index of each chosen text to its label. Each round learns from the last one's texts, and takes more."""
    chosen = np.zeros(0, int)
    predicted = np.zeros(len(unlabelled), int)
    for round_number in range(1, _ROUNDS + 1):
        lda = fit_lda(np.concatenate([labelled, unlabelled[chosen]]), np.append(labels, predicted[chosen]), num_labels)
        logits = lda.logits(unlabelled)
        predicted = logits.argmax(axis=1)
        chosen = _surest_of_each_label(logits)[: num_chosen * round_number // _ROUNDS]
    return {int(text): int(predicted[text]) for text in np.sort(chosen)}


def _surest_of_each_label(logits: Float[np.ndarray, "text label"]) -> Int[np.ndarray, " text"]:
    """Orders the texts so that any first part has the same share of each label's texts, the surest ones.

    Ordered by confidence alone, the easy labels would take all the places.
    """
    runner_up, best = np.sort(logits, axis=1)[:, -2:].T
    predicted = logits.argmax(axis=1)
    quantiles = np.zeros(len(logits))
    for label in np.unique(predicted):
        has_label = predicted == label
        ranks = scipy.stats.rankdata(runner_up[has_label] - best[has_label])
        quantiles[has_label] = ranks / (has_label.sum() + 1)
    return np.argsort(quantiles, kind="stable")
