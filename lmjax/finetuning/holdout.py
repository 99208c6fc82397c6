"""Chooses the tenth of the examples that is held out where the data has no dev split."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lmjax.common.errors import require
from lmjax.finetuning.duplicates import hash_texts
from lmjax.tasks.base.task import Task

_SHARE = 0.1
_QUANTILES = 10


@dataclass
class _Group:
    """Examples that are held out together or not at all."""

    members: list[int] = field(default_factory=list)
    labels: set[Any] = field(default_factory=set)


def held_out_mask(task: Task, examples: Iterable[Any]) -> np.ndarray:
    """Marks a tenth of the examples of each label, or of each range of a number.

    The choice is the same in every run, so that runs with different seeds can be compared. Duplicates stay on one
    side, and so do the task's own groups. No label loses its last training example.
    """
    groups = _groups(task, examples, join_duplicates=True)
    if len(groups) == 1:  # All the texts are alike, as the result's count of duplicates will say.
        groups = _groups(task, examples, join_duplicates=False)
    require(len(groups) > 1, "`data` holds too few different examples to hold any out. Give more, or `eval_data`.")
    groups = [groups[index] for index in np.random.default_rng(0).permutation(len(groups))]
    strata = _strata(groups)
    sizes: Counter[Hashable] = Counter()
    for group, stratum in zip(groups, strata, strict=True):
        sizes[stratum] += len(group.members)
    wanted = _quotas(sizes)
    in_training = Counter(label for group in groups for label in group.labels if isinstance(label, str))

    def can_spare(group: _Group) -> bool:
        return all(in_training[label] != 1 for label in group.labels)

    held = np.zeros(sizes.total(), bool)
    for group, stratum in zip(groups, strata, strict=True):
        comes_closer = len(group.members) < 2 * wanted[stratum]
        if comes_closer and can_spare(group):
            held[group.members] = True
            wanted[stratum] -= len(group.members)
            in_training.subtract(label for label in group.labels if isinstance(label, str))
    if not held.any():
        smallest = min(groups, key=lambda group: (not can_spare(group), len(group.members)))
        held[smallest.members] = True
    return held


def _groups(task: Task, examples: Iterable[Any], join_duplicates: bool) -> list[_Group]:
    """Gathers the examples by the task's own groups. Others stand alone, or with their duplicates."""
    groups: dict[Hashable, _Group] = {}
    for index, example in enumerate(examples):
        texts, labels = task.texts_and_labels(example)
        key = task.holdout_group(example)
        if isinstance(key, str):
            key = hash_texts([key])
        elif key is None:
            key = hash_texts(texts) if join_duplicates else index
        group = groups.setdefault(key, _Group())
        group.members.append(index)
        group.labels.update(labels)
    return list(groups.values())


def _strata(groups: Sequence[_Group]) -> list[Hashable]:
    """Gives each group's stratum: its rarest label or, where labels are numbers, the decile of its lowest."""
    counts = Counter(label for group in groups for label in group.labels)
    if all(isinstance(label, str) for label in counts):
        return [min(group.labels, key=lambda label: (counts[label], label), default=None) for group in groups]
    ranks = np.argsort(np.argsort([min(group.labels) for group in groups], kind="stable"))
    return (ranks * _QUANTILES // len(groups)).tolist()


def _quotas(sizes: Counter[Hashable]) -> dict[Hashable, int]:
    """Shares out a tenth of all examples among the strata, by the largest remainders."""
    quotas = {stratum: int(size * _SHARE) for stratum, size in sizes.items()}
    missing = max(round(sizes.total() * _SHARE), 1) - sum(quotas.values())
    divisible = [stratum for stratum, size in sizes.items() if size > 1]
    divisible.sort(key=lambda stratum: quotas[stratum] - sizes[stratum] * _SHARE)
    for stratum in divisible[:missing]:
        quotas[stratum] += 1
    return quotas
