"""The one number by which early stopping, sweeps and GLUE's average rank fine-tuned models."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from lmjax.tasks.base.task import Task


def main_scores(task: Task, scores: Mapping[str, Any]) -> dict[str, float]:
    """Returns the task's main scores out of a result. For MNLI those of the mismatched dev set are included."""
    selected = {}
    for name in task.main_scores:
        for key in (name, f"{name}_mismatched"):
            if key in scores:
                selected[key] = scores[key]
    return selected


def main_score(task: Task, scores: Mapping[str, Any]) -> float:
    """Returns the mean of the task's main scores, which is higher for a better model."""
    return fmean(main_scores(task, scores).values())
