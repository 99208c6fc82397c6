"""Starting a head for new labels from the rows of a trained one, where the labels have the same names."""

import numpy as np

from lmjax.common.arrays import Params
from lmjax.tasks.base.task import Task
from lmjax.tasks.classify import Classify
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tasks.tagging.tag import Tag

_FRESH_STD = 0.02  # as in any new head


def shared_labels(task: Task, trained: Task) -> dict[int, int]:
    """Maps the index of each label that both tasks have, in the new task, to its index in the trained one."""
    if isinstance(task, Tag) and isinstance(trained, Tag):
        return _same_names(task.labels, trained.vocabulary.standard_labels) | _same_names(task.labels, trained.labels)
    if not (isinstance(task, Classify | MultiLabel) and isinstance(trained, Classify | MultiLabel)):
        return {}
    if not task.takes_texts_of(trained):
        return {}
    shared = _same_names(task.labels, trained.labels)
    if isinstance(task, Classify):  # It also finds a label by another spelling, as `Not-Spam` for `not_spam`.
        for names in (trained.labels, getattr(trained, "meanings", ())):
            for old, name in enumerate(names):
                new = task.find_label(name)
                if new is not None and old not in shared.values():
                    shared.setdefault(new, old)
    return shared


def _same_names(labels: tuple[str, ...], trained: tuple[str, ...]) -> dict[int, int]:
    places = {label: place for place, label in enumerate(trained)}
    return {place: places[label] for place, label in enumerate(labels) if label in places}


def head_with_rows(task: Task, trained_head: Params, shared: dict[int, int], seed: int) -> Params:
    """Gives the weights of the task's head: the trained ones for the `shared` labels, and fresh ones for the others."""
    assert isinstance(task, Classify | MultiLabel | Tag)
    count = len(task.labels)
    new = list(shared.keys())
    old = list(shared.values())
    layer = "token" if isinstance(task, Tag) else "segment"
    trained_kernel = np.asarray(trained_head[layer]["kernel"])
    kernel = np.random.default_rng(seed).normal(0, _FRESH_STD, (len(trained_kernel), count)).astype(np.float32)
    kernel[:, new] = trained_kernel[:, old]
    bias = np.zeros(count, np.float32)
    bias[new] = np.asarray(trained_head[layer]["bias"])[old]
    head: Params = {layer: {"kernel": kernel, "bias": bias}}
    if isinstance(task, Tag) and task.crf:
        head["transitions"] = np.zeros((count + 1, count + 1), np.float32)
        if "transitions" in trained_head:  # Their last row and column stand for a sentence's start and end.
            known = np.asarray(trained_head["transitions"])[np.ix_([*old, -1], [*old, -1])]
            head["transitions"][np.ix_([*new, -1], [*new, -1])] = known
    return head
