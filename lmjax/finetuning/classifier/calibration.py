"""Calibrates a classifier on the rows that its splits name, and scores it on its dev splits."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property

from lmjax.common.arrays import Params
from lmjax.finetuning.duplicates import hash_texts
from lmjax.finetuning.splits import Splits
from lmjax.inference.evaluation import Evaluation, RawAnswers
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.trainable_predictor import TrainablePredictor
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.base.task import Task


@dataclass(frozen=True)
class Calibrator:
    """Takes the place of the usual tuning of thresholds on the dev split."""

    predictor: TrainablePredictor
    splits: Splits
    trained_hashes: Container[bytes]
    """The hashes of the texts that the model trains on, in this run or an earlier one."""
    out_of_fold: RawAnswers | None
    """The folds' answers to the training rows, if the run has folds."""

    def evaluate(self, weights: Params) -> tuple[Task, dict[str, Evaluation]]:
        """Returns the task as it is calibrated for these weights, and the evaluation of each dev split."""
        task = self.predictor.task
        dev_answers = {suffix: self._answer(weights, examples) for suffix, examples in self.splits.dev.items()}
        if self.splits.calibration == "dev":
            evaluations = {suffix: answers.tune_and_evaluate(task) for suffix, answers in dev_answers.items()}
            return evaluations[""].task, evaluations
        if self._tuned_out_of_fold:
            task = self._tuned_out_of_fold
        elif self.splits.calibration == "held_out":
            task = self._answer(weights, self.splits.calibration_rows).tune(task)
        # Otherwise the run began before lmjax calibrated its classifiers, and stays uncalibrated.
        return task, {suffix: answers.evaluate(task) for suffix, answers in dev_answers.items()}

    @cached_property
    def _tuned_out_of_fold(self) -> Task | None:
        if not self.out_of_fold:
            return None
        return self.out_of_fold.tune(self.predictor.task)

    def _answer(self, weights: Params, examples: Iterable[Example]) -> RawAnswers:
        answers = self.predictor.raw_answers(weights, examples, TruncationCounter())
        return without_tuning_on_trained(answers, self.trained_hashes)


def without_tuning_on_trained(answers: RawAnswers, trained_hashes: Container[bytes]) -> RawAnswers:
    """Keeps the rows that the model was trained on out of its calibration, since they would make it too sure."""
    examples = answers.examples
    trained = {index for index, example in enumerate(examples) if hash_texts(example.texts) in trained_hashes}
    return answers._replace(only_scored=answers.only_scored | trained)
