"""95% confidence intervals of a classifier's scores, which say how far a score may move on another sample of rows.

A share of the rows has Wilson's interval. Any other score has its standard error estimated by a seeded bootstrap.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from lmjax.metrics.calibration import NUM_BINS, score_bins
from lmjax.metrics.classification import percent

Interval = list[float]
"""The lowest and the highest plausible value. It is a list, as it is once a result has been through JSON."""

_Z = 1.959964  # 95% of a normal distribution lies within this many standard deviations.
_NUM_RESAMPLES = 200
_IMAGINED_ERRORS = 2
"""The errors that resampling adds to the observed ones. Without them, a few rows that are all right would look sure."""


class ScoreSheet:
    """Collects scores by name, and the interval of each."""

    def __init__(self) -> None:
        self.scores: dict[str, float] = {}
        self.intervals: dict[str, Interval] = {}

    def add_share(self, name: str, part: int, whole: int) -> None:
        """Adds a score that is a percentage of some rows."""
        self.scores[name] = percent(part, whole)
        self.intervals[name] = wilson_interval(part, whole)

    def add_resampled(
        self, name: str, score: float, resampled: Float[np.ndarray, " resample"], lowest: float = 0.0
    ) -> None:
        """Adds a score between `lowest` and 100, given its values on resampled rows."""
        margin = _Z * float(resampled.std())
        self.scores[name] = score
        self.intervals[name] = [max(score - margin, lowest), min(score + margin, 100.0)]


def wilson_interval(num_right: int, total: int) -> Interval:
    """Returns the interval of a share, from 0 to 100."""
    if not total:
        return [0.0, 100.0]
    centre = (num_right + _Z**2 / 2) / (total + _Z**2)
    margin = _Z * (num_right * (total - num_right) / total + _Z**2 / 4) ** 0.5 / (total + _Z**2)
    share = num_right / total  # The ends are compared with it, since rounding could leave 0 or 1 outside.
    low = np.clip(centre - margin, 0, share)
    high = np.clip(centre + margin, share, 1)
    return [100 * float(low), 100 * float(high)]


def resample_label_scores(
    gold: Int[np.ndarray, " row"], predicted: Int[np.ndarray, " row"], num_labels: int
) -> tuple[Float[np.ndarray, "resample label"], Float[np.ndarray, " resample"]]:
    """Returns each label's F1, and Matthews' correlation, on resampled rows. A label that does not occur has NaN.

    Labels are given by their indices. A prediction of `num_labels` or more is no label, and is always wrong.
    """
    # Only the counts of the confusion matrix's cells matter, so those are resampled, however many rows there are.
    width = max(num_labels, predicted.max() + 1)
    cells, counts = np.unique(gold * width + predicted, return_counts=True)
    labels, support = np.unique(gold, return_counts=True)
    mistaken_for = np.roll(labels, 1) if len(labels) > 1 else (labels + 1) % width
    cells = np.concatenate([cells, labels * width + mistaken_for])
    resampled = _resample(counts, imagined_shares=support / len(gold))

    cell_gold, cell_predicted = np.divmod(cells, width)
    num_gold = _sum_by_group(resampled, cell_gold, width)
    num_predicted = _sum_by_group(resampled, cell_predicted, width)
    num_correct = _sum_by_group(resampled * (cell_gold == cell_predicted), cell_gold, width)

    total = float(len(gold))
    covariance = num_correct.sum(1) * total - (num_gold * num_predicted).sum(1)
    variances = (total**2 - (num_gold**2).sum(1)) * (total**2 - (num_predicted**2).sum(1))
    matthews = 100 * covariance / np.sqrt(np.maximum(variances, 1))
    with np.errstate(invalid="ignore"):
        f1 = 200 * num_correct / (num_gold + num_predicted)
    return f1[:, :num_labels], matthews


def resample_calibration_error(
    scores: Float[np.ndarray, " row"], is_right: Bool[np.ndarray, " row"]
) -> Float[np.ndarray, " resample"]:
    """Returns the calibration error on resampled rows."""
    # A cell holds the right answers of one bin, or its wrong ones, and stands for them by their mean score.
    cells, row_cells, counts = np.unique(2 * score_bins(scores) + is_right, return_inverse=True, return_counts=True)
    bins, is_right_cell = np.divmod(cells, 2)
    mean_scores = np.bincount(row_cells, scores) / counts
    resampled = _resample(counts, imagined_shares=counts / len(scores))

    gaps = np.concatenate([mean_scores - is_right_cell, mean_scores])  # Each cell has a twin of imagined errors.
    bin_gaps = _sum_by_group(resampled * gaps, np.tile(bins, 2), NUM_BINS)
    return 100 * np.abs(bin_gaps).sum(1) / len(scores)


def resample_multilabel_f1(
    gold: Bool[np.ndarray, "row label"], predicted: Bool[np.ndarray, "row label"], num_labels: int
) -> tuple[Float[np.ndarray, " resample"], Float[np.ndarray, " resample"]]:
    """Returns the micro F1, and the mean F1 of the first `num_labels` labels, on resampled rows."""
    # A cell holds the rows that have the same gold labels and the same predicted ones.
    packed_cells, counts = np.unique(np.packbits([gold, predicted], axis=2), axis=1, return_counts=True)
    gold, predicted = np.unpackbits(packed_cells, axis=2, count=gold.shape[1]).astype(np.float32)
    resampled = _resample(counts, imagined_shares=counts / counts.sum()).astype(np.float32)
    observed, imagined = np.split(resampled, 2, axis=1)

    num_correct = observed @ (gold * predicted)
    # An imagined error misses all of its row's labels.
    num_gold_and_predicted = observed @ (gold + predicted) + imagined @ gold
    micro = 200 * num_correct.sum(1) / np.maximum(num_gold_and_predicted.sum(1), 1)
    by_label = 200 * num_correct / np.maximum(num_gold_and_predicted, 1)
    return micro, by_label[:, :num_labels].mean(1)


def _resample(
    counts: Int[np.ndarray, " cell"], imagined_shares: Float[np.ndarray, " imagined"]
) -> Int[np.ndarray, "resample cell+imagined"]:
    """Draws as many rows as were counted, from the observed cells and from further cells of imagined errors."""
    weights = np.concatenate([counts, _IMAGINED_ERRORS * imagined_shares])
    return np.random.default_rng(0).multinomial(counts.sum(), weights / weights.sum(), _NUM_RESAMPLES)


def _sum_by_group(
    values: Float[np.ndarray, "resample cell"], groups: Int[np.ndarray, " cell"], num_groups: int
) -> Float[np.ndarray, "resample group"]:
    return np.array([np.bincount(groups, row, num_groups) for row in values])
