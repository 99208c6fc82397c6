"""Self-training: a teacher, trained on the labelled rows alone, labels the unlabelled texts that it is surest of.

The teacher must be fine-tuned. A classifier of the frozen vectors passes on so many errors that the student is worse
than a model without unlabelled texts.
"""

from collections.abc import Sequence

import numpy as np
import scipy
from jaxtyping import Float, Int

from lmjax.common.arrays import Params
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.trainable_predictor import TrainablePredictor
from lmjax.tasks.base.table_task import Example

_CHOSEN_SHARE = 0.7
_MAX_PER_LABELLED_ROW = 8


def count_pseudo_labels(num_labelled: int, num_unlabelled: int) -> int:
    """Returns how many of the unlabelled texts are trained on."""
    return min(round(_CHOSEN_SHARE * num_unlabelled), _MAX_PER_LABELLED_ROW * num_labelled)


def pseudo_label(
    predictor: TrainablePredictor, teacher: Params, unlabelled: Sequence[Example], num_chosen: int
) -> list[Example]:
    """Returns the chosen texts, each with the teacher's label."""
    labels = predictor.task.output_labels
    # `raw_answers` also computes a loss, which is not used here, and needs some label for it.
    with_any_label = [example._replace(label=labels[0]) for example in unlabelled]
    answers = predictor.raw_answers(teacher, with_any_label, TruncationCounter()).answers
    logits = np.array([answer["logits"] for answer in answers])
    chosen = np.sort(surest_of_each_label(logits)[:num_chosen])
    return [unlabelled[index]._replace(label=labels[logits[index].argmax()]) for index in chosen]


def surest_of_each_label(logits: Float[np.ndarray, "text label"]) -> Int[np.ndarray, " text"]:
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
