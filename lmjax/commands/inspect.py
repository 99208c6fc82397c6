"""`lmjax inspect`: what `finetune` would read and how it would train, shown before any training."""

import logging
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.files import uncompressed_suffix
from lmjax.data.tables.registry import table_format
from lmjax.data.tables.writers import write_table
from lmjax.display.console import log_table
from lmjax.finetuning.classifier.start import make_start
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.data_statistics import SplitStatistics, measure_split, percentiles
from lmjax.finetuning.features import featurize_splits
from lmjax.finetuning.initial_model import build_initial_model
from lmjax.finetuning.plan_report import log_plan, plan_to_json
from lmjax.finetuning.run import load_and_plan
from lmjax.finetuning.schedule import plan_schedule
from lmjax.finetuning.similarity.inspection import inspect_similarity
from lmjax.finetuning.splits import Splits, read_splits, report_omissions
from lmjax.inference.max_length import check_max_length
from lmjax.io.outputs import output_file
from lmjax.tasks.base.task import Task
from lmjax.tokenizers.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_MAX_SHOWN_LABELS = 30
_SHOWN_ROWS = 3
_MAX_SHOWN_CHARACTERS = 60


@settings
class InspectConfig(FinetuneConfig):
    """Shows what is read from a task's files: columns, labels, lengths, cuts and duplicates.

    With a model it also shows the plan that `finetune` would follow, so it takes all of that command's settings.
    """

    model: str | None = None  # type: ignore[assignment]
    """The model to plan for, whose tokenizer measures the texts; without one they are measured in words."""
    output: str | None = None
    """For a task on a table: a table to write the rows to, as they were read. Its name gives its format."""
    overwrite: bool = False
    """Replace the output if it exists."""


def inspect(config: InspectConfig) -> dict[str, Any]:
    """Returns the data's statistics and, given a model or a baseline, the plan.

    `examples`, `labels`, `lengths` and `cut` cover all of `data` that is trained on or held out from it.
    """
    if config.trains_similarity:
        require(not config.output, f"`output` is for a task with one label to a row, and {config.task} is not one.")
        return inspect_similarity(config)
    if config.model or config.readout.kind:
        splits, result = _inspect_with_model(config)
    else:
        splits, result = _inspect_data_alone(config)
    if config.output:
        _write_rows(splits, _table_path(config.output, config.overwrite, splits))
    return result


def _inspect_with_model(config: InspectConfig) -> tuple[Splits, dict[str, Any]]:
    """Takes the steps of a fine-tuning run up to its training, and reports what they find."""
    source, splits, plan = load_and_plan(config)
    model = build_initial_model(plan, source, splits.train)
    predictor = model.predictor("float32")
    features = featurize_splits(predictor, splits)
    num_cut = features.train.truncation.truncated + features.calibration.truncation.truncated
    if splits.dev and not splits.dev_files:
        num_cut += features.dev[""].truncation.truncated

    result = _describe_data(splits, model.tokenizer, plan.head.max_length, num_cut)
    start = make_start(predictor, model.weights, plan, features)
    result["plan"] = plan_to_json(plan, plan_schedule(plan, start.count_windows(len(features.train.windows))))
    log_plan(result["plan"])
    return splits, result


def _inspect_data_alone(config: InspectConfig) -> tuple[Splits, dict[str, Any]]:
    splits = read_splits(config)
    max_length = splits.task.finetune_defaults.max_length
    if config.max_length is not None:
        check_max_length(config.max_length, model_limit=None)
        max_length = config.max_length
    return splits, _describe_data(splits, None, max_length, num_cut=None)


def _describe_data(splits: Splits, tokenizer: Tokenizer | None, max_length: int, num_cut: int | None) -> dict[str, Any]:
    """Returns and logs the data's statistics. Without a tokenizer, lengths are in words and cuts are estimated."""
    task = splits.task
    train = measure_split(task, splits.train, tokenizer)
    dev = measure_split(task, splits.dev.get("", ()), tokenizer)
    training_files = train + measure_split(task, splits.calibration_rows, tokenizer)
    if not splits.dev_files:
        training_files += dev
    if num_cut is None:
        num_cut = training_files.count_longer_than(max_length) if task.truncates_texts else 0

    train_hashes = set(train.hashes)
    result: dict[str, Any] = {
        "examples": training_files.num_examples,
        "labels": dict(training_files.labels.most_common()),
        "train_examples": train.num_examples,
        "dev_examples": dev.num_examples,
        "lengths": percentiles(training_files.lengths),
        "unit": "tokens" if tokenizer else "words",
        "max_length": max_length,
        "cut": num_cut,
        "duplicates": sum(text_hash in train_hashes for text_hash in dev.hashes),
        "repeats": len(training_files.hashes) - len(set(training_files.hashes)),
        **report_omissions(splits.reading),
    }
    if training_files.targets:
        result["values"] = percentiles(training_files.targets)
    if task.target_columns:
        result["columns"] = [*task.input_columns, *task.target_columns]
        _log_first_rows(task, splits.train)
    _log_labels(train, dev)
    _log_summary(result, splits.dev_files)
    return result


def _log_first_rows(task: Task, examples: Iterable[Any]) -> None:
    rows = []
    for example in islice(examples, _SHOWN_ROWS):
        *texts, label = _table_row(task, example)
        rows.append([*(text[:_MAX_SHOWN_CHARACTERS] for text in texts), str(label)])
    log_table([*task.input_columns, "label"], rows)


def _log_labels(train: SplitStatistics, dev: SplitStatistics) -> None:
    rows = [[label, train.labels[label], dev.labels[label]] for label, _ in (train.labels + dev.labels).most_common()]
    if rows:
        log_table(["label", "train", "dev"], rows, max_rows=_MAX_SHOWN_LABELS)


def _log_summary(result: dict[str, Any], dev_files: list[Path]) -> None:
    dev_source = ", ".join(file.name for file in dev_files[:3]) or "a held-out tenth"
    scored = f"{result['dev_examples']:,} to score ({dev_source})"
    if not result["dev_examples"]:
        scored = "the same to score, out of fold"
    lengths = ", ".join(f"{name} {value:,g}" for name, value in result["lengths"].items())
    cuts = f"{result['cut']:,} will be cut at {result['max_length']} tokens"
    if result["unit"] == "words":
        cuts += ", or more; give `model` for an exact count"
    logger.info(
        f"{result['train_examples']:,} examples to train on, and {scored}.\n"
        f"Lengths in {result['unit']}: {lengths}.\n"
        f"{cuts}.\n"
        f"{result['duplicates']:,} of those to score are also among those to train on.\n"
        f"{result['repeats']:,} of the training file's examples repeat another."
    )


def _table_path(output: str, overwrite: bool, splits: Splits) -> Path:
    """Returns the file that `output` names, if the task's rows can be written to it."""
    path = output_file(output, overwrite, inputs=splits.train_files + splits.dev_files)
    require(splits.task.target_columns, f"`output` is for tasks on a table, and {splits.task.name} is not one.")
    require(uncompressed_suffix(path) not in (".xls", ".ods"), "End the name of `output` in .xlsx or .csv.")
    return path


def _write_rows(splits: Splits, path: Path) -> None:
    """Writes the training files' rows as they were understood, with any that are held out."""
    rows = [_table_row(splits.task, example) for example in splits.trainable]
    write_table(path, table_format(path) or "csv", [*splits.task.input_columns, "label"], rows)


def _table_row(task: Task, example: Any) -> list[Any]:
    """Returns an example's texts, and then its label or its list of labels."""
    texts, labels = task.texts_and_labels(example)
    if task.is_multi_label:
        return [*texts, labels]
    return [*texts, labels[0]]
