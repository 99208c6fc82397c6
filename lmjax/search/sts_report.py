"""The report on scored pairs of texts: every pair's similarity, and the worst ones."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy

from lmjax.io.storage import write_text
from lmjax.tasks.base.error_reports import ErrorRow, write_errors
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.regress import Regress


def write_sts_report(folder: Path, task: Regress, examples: Sequence[Example], similarities: Sequence[float]) -> None:
    """Writes every pair's similarity, and the pairs whose rank by similarity is furthest from their rank by score."""
    answers = [{"value": similarity} for similarity in similarities]
    write_text(folder / "predictions.csv", task.format_predictions(zip(examples, answers, strict=True)))

    true_percentiles = _percentiles([example.label for example in examples])
    predicted_percentiles = _percentiles(similarities)
    errors = []
    for index, example in enumerate(examples):
        percentiles = [true_percentiles[index], predicted_percentiles[index]]
        cells = [*example.texts, example.label, similarities[index], *percentiles, example.where]
        errors.append(ErrorRow(abs(percentiles[0] - percentiles[1]), cells))
    header = ["text", "text_pair", "true", "predicted", "true_percentile", "predicted_percentile", "source"]
    write_errors(folder, header, errors)


def _percentiles(values: Sequence[float]) -> list[float]:
    """Returns each value's rank on a scale from 0 for the lowest to 100 for the highest. Ties share their mean rank."""
    ranks = scipy.stats.rankdata(values) - 1
    return np.round(100 * ranks / (len(values) - 1), 1).tolist()
