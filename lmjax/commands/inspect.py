"""What `finetune` would read, shown before any training."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lmjax.common.arrays import batched
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.files import uncompressed_suffix
from lmjax.data.tables.registry import table_format
from lmjax.data.tables.writers import write_table
from lmjax.display.console import log_table
from lmjax.finetuning.config import TaskData
from lmjax.finetuning.duplicates import hash_texts
from lmjax.finetuning.splits import read_splits, report_omissions
from lmjax.finetuning.transfer import window_length
from lmjax.inference.loading import load_model
from lmjax.inference.max_length import TruncationCounter
from lmjax.io.outputs import output_file
from lmjax.tasks.base.table_task import TableTask
from lmjax.tasks.base.task import Task
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.words import Words

logger = logging.getLogger(__name__)

_SHOWN_LABELS, _SHOWN_ROWS = 30, 3


@settings
class InspectConfig(TaskData):
    """Shows what is read from a task's files: columns, labels, lengths, cuts and duplicates."""

    model: str | None = None
    """The model whose tokenizer measures the texts; without one they are measured in words."""
    output: str | None = None
    """For a task on a table: a table to write the rows to, as they were read. Its name gives its format."""
    overwrite: bool = False
    """Replace the output if it exists."""


@dataclass
class _Census:
    examples: int = 0
    labels: Counter[str] = field(default_factory=Counter)
    numbers: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    keys: list[bytes] = field(default_factory=list)
    cuts: TruncationCounter = field(default_factory=TruncationCounter)


def inspect(config: InspectConfig) -> dict[str, Any]:
    """`examples` and `labels` cover all of `data` that is trained on or held out from it."""
    splits, model = read_splits(config), load_model(config.model, "model") if config.model else None
    files = splits.train_files + splits.dev_files
    output = output_file(config.output, config.overwrite, inputs=files) if config.output else None
    task, tokenizer, unit = splits.task, model.tokenizer if model else None, "tokens" if model else "words"
    require(not output or isinstance(task, TableTask), f"`output` is for tasks on a table, and {task.name} is none.")
    require(
        not output or uncompressed_suffix(output) not in (".xls", ".ods"), "End the name of `output` in .xlsx or .csv."
    )
    limit = window_length(task, config.max_length, model.config.max_length if model else 2**31)
    train, dev = (_count(task, examples, tokenizer, limit) for examples in (splits.train, splits.dev[""]))
    whole = [train] if splits.dev_files else [train, dev]
    labels, numbers = sum((part.labels for part in whole), Counter[str]()), [x for part in whole for x in part.numbers]
    seen, lengths = set(train.keys), [length for part in whole for length in part.lengths]
    keys = [key for part in whole for key in part.keys]
    result: dict[str, Any] = {
        "examples": sum(part.examples for part in whole),
        "labels": dict(labels.most_common()),
        "train_examples": train.examples,
        "dev_examples": dev.examples,
        "lengths": _spread(lengths),
        "unit": unit,
        "max_length": limit,
        "cut": sum(part.cuts.truncated for part in whole),
        "duplicates": sum(key in seen for key in dev.keys),
        "repeats": len(keys) - len(set(keys)),
        **report_omissions(splits.reading),
    }
    if numbers:
        result["values"] = _spread(numbers)
    if isinstance(task, TableTask):
        result["columns"] = [*task.text_columns, *task.target_columns]
        log_table([*task.text_columns, "label"], _rows(task, next(batched(splits.train, _SHOWN_ROWS)), 60))
        if output:
            rows = _rows(task, splits.trainable)
            write_table(output, table_format(output) or "csv", [*task.text_columns, "label"], rows)
    if names := [name for name, _ in (train.labels + dev.labels).most_common(_SHOWN_LABELS)]:
        log_table(["label", "train", "dev"], [[name, train.labels[name], dev.labels[name]] for name in names])
    source = ", ".join(file.name for file in splits.dev_files[:3]) or "a held-out tenth"
    logger.info(
        f"{train.examples:,} examples to train on, and {dev.examples:,} to score ({source}).\n"
        f"Lengths in {unit}: {', '.join(f'{name} {value:,g}' for name, value in result['lengths'].items())}.\n"
        f"{result['cut']:,} will be cut at {limit} tokens{'' if model else ', or more; `model` counts tokens'}.\n"
        f"{result['duplicates']:,} of those to score also stand among those to train on.\n"
        f"{result['repeats']:,} of the training file's examples repeat another."
    )
    return result


def _spread(values: list[Any]) -> dict[str, float]:
    return dict(
        zip(
            ("min", "median", "p95", "max"),
            np.percentile(values, [0, 50, 95, 100], method="nearest").tolist(),
            strict=True,
        )
    )


def _rows(task: TableTask, examples: Iterable[Any], max_characters: int | None = None) -> list[list[Any]]:
    """Gives each example's texts and its label as it is understood. With `max_characters`, the texts are cut."""
    rows: list[list[Any]] = []
    for example in examples:
        texts, labels = task.texts_and_labels(example)
        label = labels if isinstance(task, MultiLabel) else labels[0]
        if max_characters:
            rows.append([*(text[:max_characters] for text in texts), str(label)])
        else:
            rows.append([*texts, label])
    return rows


def _count(task: Task, examples: Iterable[Any], tokenizer: Tokenizer | None, limit: int) -> _Census:
    census = _Census()
    for chunk in batched(examples, task.chunk_size):
        for example in chunk:
            texts, labels = task.texts_and_labels(example)
            census.examples += task.count_examples(example)
            census.labels.update(label for label in labels if isinstance(label, str))
            census.numbers += [label for label in labels if not isinstance(label, str)]
            census.keys.append(hash_texts(texts))
            if tokenizer:
                census.lengths.append(sum(len(encoding.ids) for encoding in tokenizer.encode(texts)))
            else:
                census.lengths.append(sum(len(Words.split(text).spans) for text in texts))
                cuts = isinstance(task, TableTask) and not task.windows
                census.cuts.truncated += cuts and census.lengths[-1] + len(texts) + 1 > limit
        for windows in task.featurize(chunk, tokenizer, limit) if tokenizer else ():
            census.cuts.add(window.text for window in windows)
    return census
