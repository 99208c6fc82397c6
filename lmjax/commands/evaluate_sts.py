"""`lmjax evaluate --task=sts`: how well a model's similarity of two texts follows people's scores for them."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.commands.evaluate_config import HEAD_SETTINGS, EvaluateConfig
from lmjax.commands.evaluate_files import find_split_files
from lmjax.common.errors import require
from lmjax.config.settings import refuse_settings
from lmjax.data.files import find_files
from lmjax.data.formats.retrieval.beir import single_file
from lmjax.data.formats.retrieval.usual_columns import SENTENCE_PAIRS, first_present
from lmjax.data.reading import EMPTY_TEXT, ReadingContext
from lmjax.data.tables.cells import parse_number
from lmjax.data.tables.reader import column_names
from lmjax.finetuning.duplicates import hash_texts, score_without_duplicates, unpack_hashes, warn_of_duplicates
from lmjax.finetuning.examples import read_examples
from lmjax.finetuning.splits import report_omissions
from lmjax.inference.loading import load
from lmjax.io.storage import atomic_folder_update
from lmjax.search.searcher import BM25
from lmjax.search.sts import correlations, pair_similarities
from lmjax.search.sts_report import write_sts_report
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.regress import Regress

_USUAL_COLUMNS = {
    "text": ("text", *(first for first, _ in SENTENCE_PAIRS)),
    "text_pair": ("text_pair", *(second for _, second in SENTENCE_PAIRS)),
    "label": ("score", "label", "similarity", "similarity_score", "relatedness_score"),
}
"""For each setting that names a column, the names that are looked for if it is not given."""


def evaluate_sts(config: EvaluateConfig, report_folder: Path | None) -> dict[str, Any]:
    """Returns the correlations of the model's similarities, or of those in `predictions`, with the pairs' scores."""
    refuse_settings(config, HEAD_SETTINGS, "is not for `task=sts`")
    require(config.model.lower() != BM25, "`model=bm25` is for `task=retrieval`. Give an embedder or a cross-encoder.")
    reading = ReadingContext()
    task, examples = read_scored_pairs(config, reading)
    targets = [example.label for example in examples]

    trained_hashes: set[bytes] = set()
    if config.predictions:
        refuse_settings(config, ["model", "dimensions"], "has no effect on `predictions`")
        answers = task.read_predictions(single_file(config.predictions, "predictions"), examples, config)
        similarities = np.array([answer["value"] for answer in answers])
    else:
        model = load(config.model, config.dtype)
        similarities = pair_similarities(model, [example.texts for example in examples], config.dimensions)
        trained_hashes = unpack_hashes(model.description.trained_texts)

    if report_folder:
        with atomic_folder_update(report_folder) as folder:
            write_sts_report(folder, task, examples, similarities.tolist())
    result = correlations(targets, similarities) | {"examples": len(examples)} | report_omissions(reading)
    if trained_hashes:
        is_duplicate = [hash_texts(example.texts) in trained_hashes for example in examples]
        result |= score_without_duplicates(
            is_duplicate, lambda is_new: correlations(list(compress(targets, is_new)), similarities[is_new])
        )
        warn_of_duplicates(result, ["spearman"])
    return result


def read_scored_pairs(config: EvaluateConfig, reading: ReadingContext) -> tuple[Regress, list[Example]]:
    """Returns the task that reads the table, and its pairs of texts with their scores."""
    files = _find_files(config, reading)
    task = _task_for_table(files[0], config)
    examples = _read_pairs(task, files, config, reading)
    targets = [example.label for example in examples]
    require(
        len(set(targets)) > 1,
        f"Every pair in {files[0]} has the score {targets[0]:g}, so there is no correlation. Check `label`.",
    )
    return task, examples


def _find_files(config: EvaluateConfig, reading: ReadingContext) -> list[Path]:
    """Returns the files of the split. Without a `split`, a folder's only file is taken whatever its name."""
    files = find_files(config.data, "data")
    if len(files) == 1 and config.split == "dev":
        return files
    return find_split_files(Regress("stsb"), config, reading)  # The name finds STS-B in GLUE's folder.


def _task_for_table(path: Path, config: EvaluateConfig) -> Regress:
    """Returns a task that reads the two texts and the score from the columns that are given, or from the usual ones."""
    columns = {setting: getattr(config, setting) for setting in _USUAL_COLUMNS}
    if not all(columns.values()):
        likely_names = [*filter(None, columns.values()), *_USUAL_COLUMNS["text_pair"]]
        names = column_names(path, config, likely_names)
        for number, (setting, usual_names) in enumerate(_USUAL_COLUMNS.items(), 1):
            default = first_present(usual_names, names)
            if _is_scored_pair(names):
                default = str(number)
            columns[setting] = columns[setting] or default
        require(
            all(columns.values()),
            f"{path} starts with {', '.join(map(repr, names)):.200}, which do not show two texts and a score. Name"
            " their columns with `text`, `text_pair` and `label`, or without a header give numbers, such as `text=1`.",
        )
    require(len(set(columns.values())) == 3, "`text`, `text_pair` and `label` must name three different columns.")
    return Regress("sts", **columns, skip_unlabelled=bool(config.skip_unlabelled))


def _read_pairs(task: Regress, files: Sequence[Path], config: EvaluateConfig, reading: ReadingContext) -> list[Example]:
    """Returns the pairs that have both of their texts."""
    pairs = []
    for example in read_examples(task, files, config, reading):
        if all(example.texts):
            pairs.append(example)
        else:
            reading.record_skip(EMPTY_TEXT, example.where)
    require(pairs, f"No row in {files[0]} has two texts. Check `text` and `text_pair`.")
    return pairs


def _is_scored_pair(first_row: Sequence[str]) -> bool:
    """Returns whether a table's first row is two texts and a number, and so is no header."""
    return [bool(parse_number(cell)) for cell in first_row] == [False, False, True]
