"""How lmjax's first release chose a split's files and the held-out tenth, for resuming the runs that it began."""

import re
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from lmjax.finetuning.split_names import name_patterns
from lmjax.tasks.base.task import Task


def split_files(files: Sequence[Path], names: Sequence[str]) -> list[Path]:
    """Finds a split's files by its names. A file with exactly such a name is taken without its numbered parts."""
    for pattern in name_patterns(names):
        matches = [file for file in files if re.fullmatch(pattern, file.name.lower())]
        if matches:
            return matches
    return []


def held_out_mask(task: Task, examples: Iterable[Any]) -> Bool[np.ndarray, " example"]:
    """Selects a random tenth of the examples or of their groups, without regard to labels or duplicates."""
    group_ids: dict[Hashable, int] = {}
    example_groups = []
    for index, example in enumerate(examples):
        key = task.holdout_group(example) or index
        example_groups.append(group_ids.setdefault(key, len(group_ids)))
    num_held_out = max(round(len(group_ids) / 10), 1)
    held_out_groups = np.random.default_rng(0).permutation(len(group_ids))[:num_held_out]
    return np.isin(example_groups, held_out_groups)
