"""Reads a run's data, and divides it into the texts that students train on and those that score them."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import require
from lmjax.data.files import find_files
from lmjax.data.formats.retrieval.beir import is_beir_folder
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.finetuning.distillation.config import DistillConfig
from lmjax.finetuning.distillation.held_out import HeldOutData, hold_out_texts, read_held_out
from lmjax.finetuning.distillation.sampling import read_sample
from lmjax.finetuning.distillation.teachers.base import Teacher
from lmjax.finetuning.split_files import DataFiles
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.regress import Regress

_MIN_TEXTS = 50
_ALSO_HELD_OUT = SkipReason("also_held_out", "texts of `data` that `eval_data` has too")


class DistillationData(NamedTuple):
    """What `data` and `eval_data` hold."""

    examples: list[Any]
    """The unlabelled examples to train on, in a random order."""
    files: list[Path]
    held_out: HeldOutData
    reading: ReadingContext


def read_data(config: DistillConfig, teacher: Teacher, options: ReadOptions) -> DistillationData:
    """Reads `data` and `eval_data`, and leaves every held-out text out of those to train on."""
    reading = ReadingContext()
    if is_beir_folder(config.data):
        files = find_files(f"{config.data}/corpus*", "data")
    else:
        task = teacher.task or Regress("embedding")  # An embedder has no task, and any table task finds the files.
        files = DataFiles(config.data, task, data_format=config.data_format).split_or_all("train", "Give the file.")
    held_out = None
    if config.eval_data:
        held_out = read_held_out(teacher, config.eval_data, replace(options, data_format=None), reading)
    sample = read_sample(teacher, files, options, reading, config.seconds, config.train.seed)
    if held_out is None:
        held_out = hold_out_texts(teacher, sample)

    examples = []
    for example in sample:
        if teacher.hashes(example).isdisjoint(held_out.hashes):
            examples.append(example)
        elif config.eval_data:
            reading.record_skip(_ALSO_HELD_OUT, example.where)
    require(
        len(examples) >= _MIN_TEXTS,
        f"`data` has {len(examples)} different texts that are not held out. Give at least {_MIN_TEXTS}, and better"
        " some thousands.",
    )
    return DistillationData(examples, files, held_out, reading)
