"""Measures how fast a model answers, with its tokenizing and without its compiling."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from lmjax.finetuning.distillation.teachers.base import Teacher

_SAMPLE_CHARACTERS = 30_000
"""These fill enough batches that the last one's padding hardly counts."""
_MIN_SECONDS = 0.2
_MAX_COPIES = 32
_ENOUGH_SECONDS = 1.5
_MAX_RUNS = 3


def timing_sample(teacher: Teacher, examples: Sequence[Any]) -> Sequence[Any]:
    """Returns the first examples, on which all models are timed."""
    characters = 0
    for count, example in enumerate(examples, 1):
        characters += teacher.count_characters(example)
        if characters >= _SAMPLE_CHARACTERS:
            return examples[:count]
    return examples


def texts_per_second(answer: Callable[[Sequence[Any]], Any], sample: Sequence[Any]) -> float:
    """Returns the speed of the quickest of a few runs. A fast model gets several copies of the sample at once."""

    def time_run(examples: Sequence[Any]) -> float:
        start = time.perf_counter()
        answer(examples)
        return time.perf_counter() - start

    time_run(sample)  # This run compiles.
    runs = [time_run(sample)]
    if runs[0] < _MIN_SECONDS:
        sample = list(sample) * min(math.ceil(_MIN_SECONDS / runs[0]), _MAX_COPIES)
        time_run(sample)  # More texts may bring another shape of batch.
        runs = [time_run(sample)]
    while len(runs) < _MAX_RUNS and sum(runs) < _ENOUGH_SECONDS:
        runs.append(time_run(sample))
    return len(sample) / min(runs)
