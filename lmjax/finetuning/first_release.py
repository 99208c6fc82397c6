"""How lmjax's first release chose a split's files and the held-out tenth, for resuming the runs that it began."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.tasks.base.task import Task


def split_files(files: Sequence[Path], names: Sequence[str]) -> list[Path]:
    """Finds a split's files by its names. A file with exactly such a name is taken without its numbered parts."""
    patterns = [rf"{re.escape(name)}(\..*)?" for name in names]
    patterns += [rf"(.*[-_. \d])?{re.escape(name)}([-. ].*|_\d.*)?" for name in names]
    for pattern in patterns:
        if found := [file for file in files if re.fullmatch(pattern, file.name.lower())]:
            return found
    return []


def held_out_mask(task: Task, examples: Iterable[Any]) -> np.ndarray:
    """Marks a random tenth of the examples or their groups, without regard to labels or duplicates."""
    numbers: dict[Any, int] = {}
    keys = (task.holdout_group(example) or index for index, example in enumerate(examples))
    groups = [numbers.setdefault(key, len(numbers)) for key in keys]
    count = max(round(len(numbers) / 10), 1)
    return np.isin(groups, np.random.default_rng(0).permutation(len(numbers))[:count])
