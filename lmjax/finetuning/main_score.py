"""The one number by which early stopping, sweeps and GLUE's average rank fine-tuned models."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any


def main_scores(names: Sequence[str], scores: Mapping[str, Any]) -> dict[str, float]:
    """Returns the scores that a task's `main_scores` names. For MNLI those of the mismatched dev set are included."""
    selected = {}
    for name in names:
        for key in (name, f"{name}_mismatched"):
            if key in scores:
                selected[key] = scores[key]
    return selected


def main_score(names: Sequence[str], scores: Mapping[str, Any]) -> float:
    """Returns the mean of the scores that a task's `main_scores` names, which is higher for a better model."""
    return fmean(main_scores(names, scores).values())
