"""How well the scores of a classifier's answers tell whether those answers are right."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

NUM_BINS = 15
_SCORE_STEP = 1e-6


class ReliabilityBins(NamedTuple):
    """For each range of scores that holds any answers: their number, their mean score, and the share that is right."""

    counts: Int[np.ndarray, " bin"]
    mean_scores: Float[np.ndarray, " bin"]
    accuracies: Float[np.ndarray, " bin"]


class CurvePoint(NamedTuple):
    """How many answers have a score of at least `threshold`, and how many of those are right."""

    threshold: float
    num_answered: int
    num_right: int


def score_bins(scores: Float[np.ndarray, " answer"]) -> Int[np.ndarray, " answer"]:
    """Returns the index of each score among 15 ranges of equal width from 0 to 1."""
    return np.digitize(scores, np.arange(1, NUM_BINS) / NUM_BINS)


def reliability_bins(scores: Float[np.ndarray, " answer"], is_right: Bool[np.ndarray, " answer"]) -> ReliabilityBins:
    """Groups the answers by their scores."""
    _, bins, counts = np.unique(score_bins(scores), return_inverse=True, return_counts=True)
    return ReliabilityBins(counts, np.bincount(bins, scores) / counts, np.bincount(bins, is_right) / counts)


def calibration_error(scores: Float[np.ndarray, " answer"], is_right: Bool[np.ndarray, " answer"]) -> float:
    """Returns the expected calibration error, from 0 to 100: the mean gap between a bin's score and its accuracy."""
    if not len(scores):
        return 0.0
    bins = reliability_bins(scores, is_right)
    return 100 * float(np.average(np.abs(bins.mean_scores - bins.accuracies), weights=bins.counts))


def precision_curve(
    scores: Float[np.ndarray, " answer"], is_right: Bool[np.ndarray, " answer"], max_points: int = 100
) -> list[CurvePoint]:
    """Returns the curve at evenly spaced shares of the answers, from the highest threshold to one that all reach."""
    shares = np.arange(max_points) / max_points
    quantiles = np.quantile(scores, shares, method="inverted_cdf")
    # A threshold lies just under its score, so that a rounding error cannot put that answer on the other side.
    thresholds = np.unique(np.round(quantiles - _SCORE_STEP, 6))
    curve = []
    for threshold in reversed(thresholds.tolist()):
        is_answered = scores >= threshold
        curve.append(CurvePoint(threshold, int(is_answered.sum()), int(is_right[is_answered].sum())))
    return curve
