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


def apply_cross_validated_thresholds(task: Task, examples: Sequence[Any], answers: Sequence[Answer]) -> list[Answer]:
    """Applies to each answer the thresholds that suit the examples outside its fold.

    Thresholds that were tuned on the very examples that they are scored on would flatter the model.
    """
    task_by_fold = []
    for fold in range(_NUM_FOLDS):
        other_indices = [index for index in range(len(examples)) if index % _NUM_FOLDS != fold]
        fold_task = task
        if other_indices:
            other_examples = [examples[index] for index in other_indices]
            other_answers = [answers[index] for index in other_indices]
            fold_task = task.tune_thresholds(other_examples, other_answers)
        task_by_fold.append(fold_task)
    return [task_by_fold[index % _NUM_FOLDS].apply_thresholds(answer) for index, answer in enumerate(answers)]
