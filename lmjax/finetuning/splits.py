"""From `data` to the examples that a fine-tuning run trains on and scores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from lmjax.data.files import fingerprint
from lmjax.data.reading import RULES_VERSION, ReadingContext
from lmjax.data.tables.registry import is_binary_table
from lmjax.data.text_encoding import detect_encoding, v1_encoding
from lmjax.finetuning import first_release
from lmjax.finetuning.config import TaskData
from lmjax.finetuning.examples import UNUSED_FILE, collect, read_examples
from lmjax.finetuning.holdout import held_out_mask
from lmjax.finetuning.split_files import DataFiles
from lmjax.tasks.base.task import Task
from lmjax.tasks.catalog import find_task

_MOST_NAMED_FILES = 100


@dataclass(frozen=True)
class Splits:
    """The examples that a fine-tuning run trains on and scores, and the files that they come from."""

    task: Task
    """The task with what it learned from the training examples, such as their labels."""
    trainable: Iterable[Any]
    """The training files' examples in their order, with any that are held out."""
    train: Iterable[Any]
    dev: dict[str, Iterable[Any]]
    """Each split to score, by the suffix of its scores' names."""
    train_files: list[Path]
    dev_files: list[Path]
    """These are none if the dev split is held out from the training files."""
    reading: ReadingContext
    encodings: Mapping[Path, str]
    """The encoding of each file that is not in a Unicode encoding."""

    @property
    def record(self) -> dict[str, Any]:
        """How the data was read and split, as `run.json` holds it. A file's encoding stands under its hash."""
        return {
            "rules_version": self.reading.rules_version,
            "train_files": [str(file) for file in self.train_files[:_MOST_NAMED_FILES]],
            "dev_files": [str(file) for file in self.dev_files[:_MOST_NAMED_FILES]],
            "held_out": None if self.dev_files else "stratified_tenth",
            "encodings": {fingerprint([file]): encoding for file, encoding in self.encodings.items()},
            "left_out": self.reading.counts(),
        }


def read_splits(config: TaskData, recorded: Mapping[str, Any] | None = None) -> Splits:
    """Finds and reads the training and dev examples, and holds out a tenth if there is no dev split.

    `recorded` is the `Splits.record` of a run that is resumed, which must get the examples that it began with.
    """
    recorded = recorded or {"rules_version": RULES_VERSION}
    reading = ReadingContext(recorded["rules_version"])
    task = find_task(config.task).with_options(config)
    train_files, dev_splits = _find_files(config, task, reading)
    dev_files = [file for files in dev_splits.values() for file in files]
    encodings = {} if config.encoding else _encodings([*train_files, *dev_files], recorded)

    examples = read_examples(task, train_files, config, reading, encodings)
    task = task.fit(examples)
    if not reading.uses_v1_rules:
        task.check_label_format(config)
    train = trainable = collect(task, lambda: _trainable(task, examples, reading))
    dev = {suffix: read_examples(task, files, config, reading, encodings) for suffix, files in dev_splits.items()}
    if not dev:
        train, dev[""] = _hold_out(task, train, reading)
    return Splits(task, trainable, train, dev, train_files, dev_files, reading, encodings)


def report_omissions(reading: ReadingContext) -> dict[str, Any]:
    """Warns of what was left out, and gives the keys that say so in a result."""
    reading.warn()
    return {"left_out": reading.counts(), "unused_files": reading.places(UNUSED_FILE)[:_MOST_NAMED_FILES]}


def _find_files(config: TaskData, task: Task, reading: ReadingContext) -> tuple[list[Path], dict[str, list[Path]]]:
    """Gives the training files, and each split to score by the suffix of its scores' names."""
    data = DataFiles(config.data, task, "data", reading.uses_v1_rules, config.data_format)
    sources = [data]
    train = data.split_or_all("train", "Give the file.")
    dev = {}
    if config.eval_data:
        eval_data = DataFiles(config.eval_data, task, "eval_data", reading.uses_v1_rules, config.data_format)
        sources.append(eval_data)
        dev[""] = eval_data.split_or_all("dev", "Give the file.")
    elif train != data.files and data.split("dev") not in ([], train):
        dev[""] = data.split("dev")
        if mismatched := data.split("dev_mismatched"):
            dev["_mismatched"] = mismatched
    used = [*train, *(file for files in dev.values() for file in files)]
    for source in sources:
        for file in source.strays(used):
            reading.record_skip(UNUSED_FILE, str(file))
    return train, dev


def _encodings(files: Sequence[Path], recorded: Mapping[str, Any]) -> dict[Path, str]:
    """Gives the encodings of the text files that are not UTF-8. A resumed run keeps those that it began with."""
    earlier = recorded.get("encodings")
    encodings = {}
    for file in files:
        if file.is_fifo() or is_binary_table(file):
            continue
        if recorded["rules_version"] == 1:
            encoding = v1_encoding(file)
        elif earlier:
            encoding = earlier.get(fingerprint([file])) or detect_encoding(file)
        else:
            encoding = detect_encoding(file)
        if encoding and not encoding.lower().startswith("utf"):
            encodings[file] = encoding
    return encodings


def _trainable(task: Task, examples: Iterable[Any], reading: ReadingContext) -> Iterator[Any]:
    """Streams the examples that the task can train on, and tells `reading` of the others."""
    for example in examples:
        if omission := task.reason_not_to_train(example):
            reading.record_skip(omission, example.where)
        else:
            yield example


def _hold_out(task: Task, examples: Iterable[Any], reading: ReadingContext) -> tuple[Iterable[Any], Iterable[Any]]:
    """Splits the examples into those to train on and a tenth to score."""
    choose = first_release.held_out_mask if reading.uses_v1_rules else held_out_mask
    held = choose(task, examples)
    return collect(task, lambda: compress(examples, ~held)), collect(task, lambda: compress(examples, held))
