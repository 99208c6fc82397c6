"""Draws the pictures that show whether a classifier's scores can be trusted."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float

from lmjax.io.storage import atomic_write
from lmjax.metrics.calibration import calibration_error, precision_curve, reliability_bins
from lmjax.metrics.intervals import wilson_interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_confidence(
    folder: Path, scores: Float[np.ndarray, " answer"], is_right: Bool[np.ndarray, " answer"], num_rows: int
) -> None:
    """Draws `reliability.png` and `precision_coverage.png` for the answers that were given to `num_rows` rows."""
    if not len(scores):
        return
    figures = {
        "reliability.png": _draw_reliability(scores, is_right),
        "precision_coverage.png": _draw_precision_curve(scores, is_right, num_rows),
    }
    for name, figure in figures.items():
        with atomic_write(folder / name) as draft:
            figure.savefig(draft, dpi=120)


def _draw_reliability(scores: Float[np.ndarray, " answer"], is_right: Bool[np.ndarray, " answer"]) -> "Figure":
    """Plots each bin's accuracy against its mean score, and writes above it how many answers it holds."""
    from matplotlib.figure import Figure

    bins = reliability_bins(scores, is_right)
    num_right = np.rint(bins.accuracies * bins.counts)
    lows, highs = np.transpose(list(map(wilson_interval, num_right, bins.counts)))
    figure = Figure(figsize=(6, 5.5))
    axes = figure.subplots(gridspec_kw={"bottom": 0.15, "top": 0.93})
    axes.plot([0, 1], [0, 100], "--", color="grey", label="perfectly calibrated")
    axes.vlines(bins.mean_scores, lows, highs, alpha=0.35, label="95% interval, and number of answers")
    axes.plot(bins.mean_scores, 100 * bins.accuracies, "o", label="the model")
    for score, high, count in zip(bins.mean_scores, highs, bins.counts, strict=True):
        axes.text(score, high + 2, f"{count:,}", ha="center", fontsize=8)
    title = f"Calibration error {calibration_error(scores, is_right):.1f}"
    axes.set(xlabel="score", ylabel="answers that are right (%)", xlim=(0, 1.04), ylim=(-2, 107), title=title)
    figure.legend(loc="lower center", ncols=3, fontsize=8, frameon=False)
    return figure


def _draw_precision_curve(
    scores: Float[np.ndarray, " answer"], is_right: Bool[np.ndarray, " answer"], num_rows: int
) -> "Figure":
    """Plots the precision against the share of rows that are answered, as the threshold falls."""
    from matplotlib.figure import Figure

    thresholds, num_answered, num_right = np.transpose(precision_curve(scores, is_right))
    coverages = 100 * num_answered / num_rows
    precisions = 100 * num_right / num_answered
    lows, highs = np.transpose(list(map(wilson_interval, num_right, num_answered)))
    figure = Figure(figsize=(7, 5))
    axes = figure.subplots()
    axes.fill_between(coverages, lows, highs, alpha=0.2, label="95% interval")
    axes.plot(coverages, precisions, color="C0")
    marked = np.unique(np.linspace(0, len(thresholds) - 1, 6).round().astype(int)[1:])
    axes.plot(coverages[marked], precisions[marked], "o", color="C0", label="the lowest score that is answered")
    for index in marked:
        position = (coverages[index], precisions[index])
        axes.annotate(f"{thresholds[index]:.3f}", position, (-4, -12), textcoords="offset points", ha="right")
    lowest = max(min(precisions.min(), lows[-1]) - 3, -2)
    axes.set(xlabel="coverage: rows that are answered (%)", ylabel="precision: answers that are right (%)")
    axes.set(xlim=(0, 102), ylim=(lowest, 100.5), title="Precision against coverage")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left", fontsize=8)
    return figure
