"""Two-fold cross-validation, for a classifier whose labelled rows are too few to hold any out.

The run's own model trains on all the rows. Before that, the same recipe is trained on each half of them, and answers
the other half. Those answers calibrate the model and, without a dev split, estimate its score. The estimate is on the
low side, because each of the two models has seen only half of the rows.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.holdout import first_fold_mask
from lmjax.inference.evaluation import RawAnswers
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.trainable_predictor import TrainablePredictor
from lmjax.models.encoders import merge_trained_weights
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.base.task import Task, Window
from lmjax.training.objective import Objective
from lmjax.training.unsaved import fit_without_saving

logger = logging.getLogger(__name__)

MakeObjective = Callable[[Sequence[Window], FinetuneConfig], Objective]
"""Returns the run's objective for some of its labelled windows."""


def fold_config(config: FinetuneConfig, fits_head: bool) -> FinetuneConfig:
    """Returns the settings of a fold, which has half of the rows.

    With a fitted head it takes as many epochs as the run's own model. A random head needs as many steps to learn.
    """
    train = config.train
    if fits_head and train.steps:
        train = replace(train, steps=math.ceil(train.steps / 2))
    elif not fits_head and train.epochs:
        train = replace(train, epochs=2 * train.epochs)
    return replace(config, train=train)


def answer_out_of_fold(
    predictor: TrainablePredictor, make_objective: MakeObjective, examples: Sequence[Example], config: FinetuneConfig
) -> RawAnswers:
    """Returns each example's answer from a model that was trained on the other fold, in the examples' order."""
    in_first_fold = first_fold_mask(predictor.task, examples)
    folds = []
    for number, is_answered in enumerate([in_first_fold, ~in_first_fold], start=1):
        trained = list(compress(examples, ~is_answered))
        answered = list(compress(examples, is_answered))
        logger.info(
            f"Fold {number} of 2: training on {len(trained):,} examples, to answer the other {len(answered):,}."
        )
        windows = predictor.training_windows(trained)
        params = fit_without_saving(make_objective(windows, config), config.train)
        folds.append(predictor.raw_answers(merge_trained_weights(params), answered, TruncationCounter()))

    first_answers = iter(folds[0].answers)
    second_answers = iter(folds[1].answers)
    answers = [next(first_answers if is_first else second_answers) for is_first in in_first_fold]
    mean_loss = sum((fold.loss or 0.0) * len(fold.answers) for fold in folds) / len(answers)
    unseen = _with_unseen_labels(predictor.task, examples, list(in_first_fold))
    if unseen:
        logger.warning(
            f"{len(unseen):,} rows are the only ones of their labels, such as {examples[min(unseen)].where}."
            " The model trains on them, but out of fold they will mostly count as errors."
        )
    logger.info(f"Training the model itself, on all {len(examples):,} examples.")
    return RawAnswers(examples, answers, mean_loss, unseen)


def _with_unseen_labels(task: Task, examples: Sequence[Example], in_first_fold: Sequence[bool]) -> frozenset[int]:
    """Returns the indices of the examples that have a label which the other fold lacks.

    The fold's model had no row of that label, and the run's own model has. Such errors would make it too unsure.
    """
    labels_by_example = [set(task.texts_and_labels(example)[1]) for example in examples]
    first_labels: set[str] = set()
    second_labels: set[str] = set()
    for labels, is_first in zip(labels_by_example, in_first_fold, strict=True):
        (first_labels if is_first else second_labels).update(labels)
    shared_labels = first_labels & second_labels
    return frozenset(index for index, labels in enumerate(labels_by_example) if not labels <= shared_labels)
