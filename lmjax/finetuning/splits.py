"""Reads the files that `data` names into the examples that a fine-tuning run trains on and scores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path
from typing import Any, Literal

from lmjax.common.errors import require
from lmjax.data.files import fingerprint
from lmjax.data.reading import RULES_VERSION, ReadingContext
from lmjax.data.tables.registry import is_binary_table
from lmjax.data.text_encoding import detect_encoding, v1_encoding
from lmjax.finetuning import first_release
from lmjax.finetuning.config import FinetuneConfig, TaskData
from lmjax.finetuning.examples import UNUSED_FILE, collect_examples, read_examples
from lmjax.finetuning.holdout import HELD_OUT_SHARE, held_out_mask
from lmjax.finetuning.split_files import DataFiles
from lmjax.finetuning.summaries import DataSummary, TargetRange
from lmjax.tasks.base.label_task import LabelTask
from lmjax.tasks.base.task import Task
from lmjax.tasks.catalog import find_task

_MAX_LISTED_FILES = 100
_MIN_ROWS_TO_HOLD_OUT = 2000  # A tenth of fewer rows scores a classifier only to within several points.
_MAX_CALIBRATION_ROWS = 500

Calibration = Literal["dev", "folds", "held_out"]
"""The rows on which a classifier is calibrated.

- "dev": those of the dev split.
- "folds": all the training rows, as two folds answer them.
- "held_out": rows of the training files that are held out for this alone.
"""


@dataclass(frozen=True)
class Splits:
    """The examples that a fine-tuning run trains on and scores, and the files that they come from."""

    task: Task
    """The task with what it learned from the training examples, such as their labels."""
    trainable: Iterable[Any]
    """The training files' examples in their order, including any that are held out."""
    train: Iterable[Any]
    dev: dict[str, Iterable[Any]]
    """Each split to score. Its key is appended to its scores' names, and is "" except for MNLI's "_mismatched".

    There is none if the training rows are scored out of fold.
    """
    calibration: Calibration | None
    """It is None for a task that is no classifier, whose thresholds, if it has any, are tuned on the dev split."""
    calibration_rows: Iterable[Any]
    """The rows that are held out only to calibrate. There are none unless `calibration` is "held_out"."""
    train_files: list[Path]
    dev_files: list[Path]
    """The list is empty if the dev split is held out from the training files."""
    reading: ReadingContext
    """The version of the rules by which the files were read, and the rows and files that were left out."""
    encodings: Mapping[Path, str]
    """The encoding of each file that is not in a Unicode encoding."""

    @property
    def summary(self) -> DataSummary:
        """What the plan needs to know of the data."""
        return DataSummary(
            self.task,
            target_range(self.task, self.train),
            resumes_v1_run=self.reading.uses_v1_rules,
            num_classified_rows=len(list(self.train)) if self.calibration else None,
        )

    @property
    def record(self) -> dict[str, Any]:
        """How the data was read and split, as `run.json` holds it. Encodings are keyed by their files' hashes."""
        held_out = None
        if not self.dev_files:
            held_out = "stratified_tenth" if self.dev else "two_folds"
        return {
            "rules_version": self.reading.rules_version,
            "train_files": [str(file) for file in self.train_files[:_MAX_LISTED_FILES]],
            "dev_files": [str(file) for file in self.dev_files[:_MAX_LISTED_FILES]],
            "held_out": held_out,
            "calibration": self.calibration,
            "encodings": {fingerprint([file]): encoding for file, encoding in self.encodings.items()},
            "left_out": self.reading.counts(),
        }


def read_splits(config: TaskData, data_record: Mapping[str, Any] | None = None) -> Splits:
    """Finds and reads the training and dev examples, and holds out the rows that scoring and calibration need.

    `data_record` is the `Splits.record` of a run that is resumed, which must get the examples that it began with.
    """
    data_record = data_record or {"rules_version": RULES_VERSION}
    reading = ReadingContext(data_record["rules_version"])
    task = find_task(config.task).with_options(config)
    train_files, files_by_dev_split = find_split_files(config, task, reading)
    dev_files = list(chain.from_iterable(files_by_dev_split.values()))
    encodings = {}
    if not config.encoding:
        encodings = _detect_encodings(train_files + dev_files, data_record)

    examples = read_examples(task, train_files, config, reading, encodings)
    task = task.fit(examples)
    if not reading.uses_v1_rules:
        task.check_label_format(config)
    trainable = collect_examples(task, lambda: _skip_untrainable(task, examples, reading))

    train = trainable
    dev = {}
    for suffix, files in files_by_dev_split.items():
        dev[suffix] = read_examples(task, files, config, reading, encodings)
    calibration = _choose_calibration(config, task, trainable, bool(dev), data_record)
    calibration_rows: Iterable[Any] = ()
    if calibration == "held_out":
        share = min(HELD_OUT_SHARE, _MAX_CALIBRATION_ROWS / len(list(trainable)))
        train, calibration_rows = _hold_out(task, trainable, reading, share)
    elif not dev and calibration != "folds":
        train, dev[""] = _hold_out(task, trainable, reading, HELD_OUT_SHARE)
    return Splits(
        task=task,
        trainable=trainable,
        train=train,
        dev=dev,
        calibration=calibration,
        calibration_rows=calibration_rows,
        train_files=train_files,
        dev_files=dev_files,
        reading=reading,
        encodings=encodings,
    )


def report_omissions(reading: ReadingContext) -> dict[str, Any]:
    """Warns of the rows and files that were left out, and returns the keys that count them in a result."""
    reading.warn()
    return {"left_out": reading.counts(), "unused_files": reading.places(UNUSED_FILE)[:_MAX_LISTED_FILES]}


def target_range(task: Task, examples: Iterable[Any]) -> TargetRange:
    """Returns where the targets of a regression lie. For any other task it is "any"."""
    if task.target_scale is None:
        return "any"
    if all(example.label in (0, 1) for example in examples):
        return "binary"
    if all(0 <= example.label <= 1 for example in examples):
        return "unit_interval"
    return "any"


def find_split_files(config: TaskData, task: Task, reading: ReadingContext) -> tuple[list[Path], dict[str, list[Path]]]:
    """Returns the training files, and the files of each split to score by the suffix of its scores' names."""
    data = DataFiles(config.data, task, "data", reading.uses_v1_rules, config.data_format)
    train_files = data.split_or_all("train", "Give the file.")
    sources = [data]
    if config.eval_data:
        eval_data = DataFiles(config.eval_data, task, "eval_data", reading.uses_v1_rules, config.data_format)
        sources.append(eval_data)
        files_by_dev_split = {"": eval_data.split_or_all("dev", "Give the file.")}
    else:
        files_by_dev_split = _find_dev_files(data, train_files)

    used_files = list(chain(train_files, *files_by_dev_split.values()))
    for source in sources:
        for file in source.unused_files(used_files):
            reading.record_skip(UNUSED_FILE, str(file))
    return train_files, files_by_dev_split


def _find_dev_files(data: DataFiles, train_files: list[Path]) -> dict[str, list[Path]]:
    """Returns the files of each dev split that lies beside the training files. There may be none."""
    if train_files == data.files:
        return {}
    dev_files = data.split("dev")
    if not dev_files or dev_files == train_files:
        return {}
    mismatched_files = data.split("dev_mismatched")
    if mismatched_files:
        return {"": dev_files, "_mismatched": mismatched_files}
    return {"": dev_files}


def _detect_encodings(files: Sequence[Path], data_record: Mapping[str, Any]) -> dict[Path, str]:
    """Returns the encodings of the text files that are not Unicode. A resumed run keeps those that it began with."""
    recorded_encodings = data_record.get("encodings")
    encodings = {}
    for file in files:
        if file.is_fifo() or is_binary_table(file):
            continue
        if data_record["rules_version"] == 1:  # The run began under lmjax's first release.
            encoding = v1_encoding(file)
        elif recorded_encodings:
            encoding = recorded_encodings.get(fingerprint([file])) or detect_encoding(file)
        else:
            encoding = detect_encoding(file)
        if encoding and not encoding.lower().startswith("utf"):
            encodings[file] = encoding
    return encodings


def _skip_untrainable(task: Task, examples: Iterable[Any], reading: ReadingContext) -> Iterator[Any]:
    """Streams the examples that the task can train on, and notes the others in `reading`."""
    for example in examples:
        reason = task.reason_not_to_train(example)
        if reason:
            reading.record_skip(reason, example.where)
        else:
            yield example


def _choose_calibration(
    config: TaskData, task: Task, examples: Iterable[Any], has_dev_files: bool, data_record: Mapping[str, Any]
) -> Calibration | None:
    """A classifier is calibrated on its dev split, unless that is `eval_data` or would take rows that it cannot spare.

    `eval_data` is often a test set, so it never calibrates.
    """
    is_resumed = "held_out" in data_record or data_record["rules_version"] == 1
    if is_resumed:
        return data_record.get("calibration")
    wants_folds = None
    if isinstance(config, FinetuneConfig):
        wants_folds = False if config.needs_one_training else config.cross_validate
    if not isinstance(task, LabelTask):
        require(not wants_folds, f"`cross_validate` is for classifiers, and {task.name} is none. Leave it out.")
        return None
    has_own_dev_split = has_dev_files and not config.eval_data
    if wants_folds is None:
        wants_folds = not has_own_dev_split and len(list(examples)) < _MIN_ROWS_TO_HOLD_OUT
    if wants_folds:
        return "folds"
    return "held_out" if config.eval_data else "dev"


def _hold_out(
    task: Task, examples: Iterable[Any], reading: ReadingContext, share: float
) -> tuple[Iterable[Any], Iterable[Any]]:
    """Splits the examples into those to train on and a share that is held out."""
    if reading.uses_v1_rules:
        is_held_out = first_release.held_out_mask(task, examples)
    else:
        is_held_out = held_out_mask(task, examples, share)
    train = collect_examples(task, lambda: compress(examples, ~is_held_out))
    dev = collect_examples(task, lambda: compress(examples, is_held_out))
    return train, dev
