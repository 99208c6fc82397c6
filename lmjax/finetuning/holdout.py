"""Chooses which of the training files' examples are held out, or which fall into each of two folds."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from jaxtyping import Bool

from lmjax.common.errors import require
from lmjax.finetuning.duplicates import hash_texts
from lmjax.tasks.base.task import Task

HELD_OUT_SHARE = 0.1
_NUM_QUANTILES = 10


@dataclass
class _Group:
    """Examples that are held out together or not at all."""

    indices: list[int] = field(default_factory=list)
    labels: set[Any] = field(default_factory=set)
    """The examples' labels, or for a regression their targets."""

    @property
    def class_labels(self) -> list[str]:
        return [label for label in self.labels if isinstance(label, str)]


def held_out_mask(task: Task, examples: Iterable[Any], share: float = HELD_OUT_SHARE) -> Bool[np.ndarray, " example"]:
    """Selects a share of the examples of each label, or for a regression of each decile of the targets.

    The choice is the same in every run, so that runs with different seeds can be compared. Duplicates stay on one
    side, and so do examples with the same `Task.holdout_group`. No label loses its last training example.
    """
    groups = _shuffled_groups(task, examples)
    strata = _assign_strata(groups)
    sizes: Counter[Hashable] = Counter()
    for group, stratum in zip(groups, strata, strict=True):
        sizes[stratum] += len(group.indices)
    remaining_quota = _allot_quotas(sizes, share)
    training_groups_by_label: Counter[str] = Counter()
    for group in groups:
        training_groups_by_label.update(group.class_labels)

    def can_spare(group: _Group) -> bool:
        return all(training_groups_by_label[label] != 1 for label in group.class_labels)

    is_held_out = np.zeros(sizes.total(), bool)
    for group, stratum in zip(groups, strata, strict=True):
        # A group may overshoot the quota, if by less than the quota would otherwise fall short.
        comes_closer_to_quota = len(group.indices) < 2 * remaining_quota[stratum]
        if comes_closer_to_quota and can_spare(group):
            is_held_out[group.indices] = True
            remaining_quota[stratum] -= len(group.indices)
            training_groups_by_label.subtract(group.class_labels)
    if not is_held_out.any():
        smallest = min(groups, key=lambda group: (not can_spare(group), len(group.indices)))
        is_held_out[smallest.indices] = True
    return is_held_out


def first_fold_mask(task: Task, examples: Iterable[Any]) -> Bool[np.ndarray, " example"]:
    """Selects half of the examples of each label. As in `held_out_mask`, duplicates stay on one side."""
    groups = _shuffled_groups(task, examples)
    groups_by_stratum: dict[Hashable, list[_Group]] = {}
    for group, stratum in zip(groups, _assign_strata(groups), strict=True):
        groups_by_stratum.setdefault(stratum, []).append(group)
    in_first_fold = np.zeros(sum(len(group.indices) for group in groups), bool)
    ordered_groups = list(chain.from_iterable(groups_by_stratum.values()))
    for group in ordered_groups[::2]:
        in_first_fold[group.indices] = True
    return in_first_fold


def _shuffled_groups(task: Task, examples: Iterable[Any]) -> list[_Group]:
    """Returns at least two groups, in a random order that is the same in every run."""
    groups = _group_examples(task, examples, join_duplicates=True)
    if len(groups) == 1:  # All the texts are alike, as the result's count of duplicates will say.
        groups = _group_examples(task, examples, join_duplicates=False)
    require(len(groups) > 1, "`data` holds too few different examples to hold any out. Give more.")
    return [groups[index] for index in np.random.default_rng(0).permutation(len(groups))]


def _group_examples(task: Task, examples: Iterable[Any], join_duplicates: bool) -> list[_Group]:
    """Groups the examples as the task does. An example in no group stands alone, or with its duplicates."""
    groups: dict[Hashable, _Group] = {}
    for index, example in enumerate(examples):
        texts, labels = task.texts_and_labels(example)
        key = task.holdout_group(example)
        if isinstance(key, str):
            key = hash_texts([key])
        elif key is None and join_duplicates:
            key = hash_texts(texts)
        elif key is None:
            key = index
        group = groups.setdefault(key, _Group())
        group.indices.append(index)
        if task.has_class_labels:
            group.labels.update(labels)
    return list(groups.values())


def _assign_strata(groups: Sequence[_Group]) -> list[Hashable]:
    """Returns each group's stratum: its rarest label, or for a regression the decile of its lowest target."""
    counts = Counter(chain.from_iterable(group.labels for group in groups))
    if all(isinstance(label, str) for label in counts):
        return [min(group.labels, key=lambda label: (counts[label], label), default=None) for group in groups]
    lowest_targets = [min(group.labels) for group in groups]
    ranks = np.argsort(np.argsort(lowest_targets, kind="stable"))
    return (ranks * _NUM_QUANTILES // len(groups)).tolist()


def _allot_quotas(sizes: Counter[Hashable], share: float) -> dict[Hashable, int]:
    """Divides a share of all examples among the strata, by the largest remainders."""
    quotas = {stratum: int(size * share) for stratum, size in sizes.items()}
    total_quota = max(round(sizes.total() * share), 1)
    num_unallotted = total_quota - sum(quotas.values())
    candidates = [stratum for stratum, size in sizes.items() if size > 1]  # A stratum's only example is trained on.
    candidates.sort(key=lambda stratum: quotas[stratum] - sizes[stratum] * share)
    for stratum in candidates[:num_unallotted]:
        quotas[stratum] += 1
    return quotas
