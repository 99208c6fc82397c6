"""A model's answers to labelled examples, with their scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lmjax.tasks.base.task import Answer, Task

_NUM_FOLDS = 5


class Evaluation(NamedTuple):
    """Labelled examples, the answer to each, and the task's scores."""

    task: Task
    examples: Sequence[Any]
    answers: Sequence[Answer]
    scores: dict[str, Any]

    @classmethod
    def from_answers(
        cls, task: Task, examples: Sequence[Any], answers: Sequence[Answer], **extra_scores: float
    ) -> "Evaluation":
        """Scores the answers. The scores also count the examples."""
        num_examples = sum(map(task.count_examples, examples))
        scores = task.score(examples, answers) | {"examples": num_examples} | extra_scores
        return cls(task, examples, answers, scores)


class RawAnswers(NamedTuple):
    """Labelled examples, the answer to each before any calibration or threshold, and their mean loss."""

    examples: Sequence[Any]
    answers: Sequence[Answer]
    loss: float | None
    """It is None for an ONNX model, which computes none."""
    only_scored: frozenset[int] = frozenset()
    """The indices of the examples that are scored, but would mislead a calibration."""

    def tune(self, task: Task) -> Task:
        """Returns the task with the calibration and the thresholds that suit these examples best."""
        return self._tune_without_fold(task, fold=None)

    def evaluate(self, task: Task) -> Evaluation:
        """Scores the answers under the calibration and the thresholds that the task has."""
        answers = [task.apply_thresholds(answer) for answer in self.answers]
        return Evaluation.from_answers(task, self.examples, answers, **self._loss_score)

    def tune_and_evaluate(self, task: Task) -> Evaluation:
        """Returns an evaluation whose task is tuned on all these examples.

        Each example is scored by a task that was tuned without it, since its own label would flatter the model.
        """
        tuned_task = self.tune(task)
        if tuned_task is task:  # Many tasks have nothing to tune.
            return self.evaluate(task)
        task_by_fold = [self._tune_without_fold(task, fold) for fold in range(_NUM_FOLDS)]
        answers = [
            task_by_fold[index % _NUM_FOLDS].apply_thresholds(answer) for index, answer in enumerate(self.answers)
        ]
        return Evaluation.from_answers(tuned_task, self.examples, answers, **self._loss_score)

    @property
    def _loss_score(self) -> dict[str, float]:
        return {} if self.loss is None else {"eval_loss": self.loss}

    def _tune_without_fold(self, task: Task, fold: int | None) -> Task:
        indices = [index for index in range(len(self.examples)) if index % _NUM_FOLDS != fold]
        indices = [index for index in indices if index not in self.only_scored]
        if not indices:
            return task
        examples = [self.examples[index] for index in indices]
        answers = [self.answers[index] for index in indices]
        return task.calibrate(examples, answers)
