"""Which task's head a Hugging Face model has, and its labels."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from lmjax.common.arrays import Params
from lmjax.common.errors import require
from lmjax.interop.checks import check_setting
from lmjax.interop.hf.config import Settings
from lmjax.interop.hf.families import FAMILIES
from lmjax.io import limits
from lmjax.models.pooling import POOLERS, Pooling
from lmjax.models.transformer_config import FamilyName

_LAYER_OF_CLASS = {
    "QuestionAnswering": "span",
    "TokenClassification": "token",
    "SequenceClassification|Multi_?[Ll]abel|MultipleChoice": "segment",
}
PROBLEM_TYPES = {"label": "single_label_classification", "labels": "multi_label_classification", "number": "regression"}
"""The `problem_type` in config.json of each kind of head for texts."""
_OWN_CHOICE_HEADS = ("roberta", "xlm-roberta", "electra", "gpt2")
"""In the other families, the head for multiple choice is the head for texts with one output."""
ENCODER_ALONE = "To use the encoder alone, delete `architectures` from config.json in a copy of the folder."


class TaskHead(NamedTuple):
    """A head that transformers has a class for."""

    kind: Literal["label", "labels", "number", "tags", "span"]
    labels: tuple[str, ...]
    pooling: Pooling | None = None
    cut: int | None = None
    """The most tokens that it reads at once, if not the model's limit."""

    @property
    def layers(self) -> tuple[str, str]:
        """Gives the name of the head's last layer in our weights, and its key in `Family.heads`."""
        level = "segment" if self.pooling else "token"
        return level, "span" if self.kind == "span" else level

    def parts(self, family: FamilyName) -> list[str]:
        """Names the parts of the weights that lie between the encoder and the head's last layer."""
        if family == "modernbert":
            return ["neck"]  # a dense layer and a norm
        if self.pooling in POOLERS:
            return ["pooler"]
        return []


def architecture_of(settings: Settings) -> str:
    """Gives the names of the classes in config.json's `architectures` as one string."""
    classes = settings.get("architectures") or []
    return " ".join(map(str, classes)) if isinstance(classes, list) else str(classes)


def head_layer(settings: Settings) -> str | None:
    """Tells whether the head is for texts (`segment`), tokens (`token`) or answers (`span`). It is None for no head.

    The first two name their tensors alike, so only the model's class tells them apart.
    """
    architecture = architecture_of(settings)
    for pattern, layer in _LAYER_OF_CLASS.items():
        if re.search(pattern, architecture):
            return layer
    return None


def read_head(name: FamilyName, settings: Settings, tensors: Params, path: Path) -> TaskHead | None:
    """Describes the model's task head, or gives None if it has none. One that lmjax cannot compute is refused."""
    family = FAMILIES[name]
    architecture = architecture_of(settings)
    layer = head_layer(settings)
    if layer is None:
        has_head = any(f"{last_layer}.weight" in tensors for last_layer in family.heads.values())
        require(
            not (has_head and architecture) or re.search("For[A-Z]|LMHead|Model$", architecture),
            f"{path}: the class {architecture:.80} has a head, and its name does not tell for which task. If it"
            " computes what one of transformers' classes does, such as BertForSequenceClassification, name that"
            f" one under `architectures`. {ENCODER_ALONE}",
        )
        return None
    is_choice = "MultipleChoice" in architecture
    require(
        layer in family.heads and not (is_choice and name in _OWN_CHOICE_HEADS),
        f"{path}: the head of {architecture:.80} is not supported. {ENCODER_ALONE}",
    )
    if layer == "span":
        return TaskHead("span", ("start", "end"))
    labels = _read_labels(settings, tensors.get(f"{family.heads[layer]}.weight"), path)
    if layer == "token":
        return TaskHead("tags", labels)

    pooling = settings.get("classifier_pooling", "cls") if name == "modernbert" else family.pooling
    check_setting("classifier_pooling", pooling, Pooling, path)
    problem = settings.get("problem_type")
    require(problem in (None, *PROBLEM_TYPES.values()), f"{path}: problem_type={problem!r:.80} is not supported.")
    # simpletransformers and others say it only by the name of a class of their own.
    is_named_multi_label = problem is None and re.search("multi_?label", architecture, re.IGNORECASE)
    if problem == PROBLEM_TYPES["labels"] or is_named_multi_label:
        return TaskHead("labels", labels, pooling)
    if len(labels) == 1:
        return TaskHead("number", labels, pooling)
    require(
        problem != "regression",
        f"{path}: problem_type=regression is supported with one output, and not with {len(labels)}. {ENCODER_ALONE}",
    )
    return TaskHead("label", labels, pooling)


def _read_labels(settings: Settings, weight: np.ndarray | None, path: Path) -> tuple[str, ...]:
    """Gives a label for each row of the head's weight, which is None before the weights are downloaded."""
    names = settings.get("id2label") or {}
    require(isinstance(names, dict), f"{path}: id2label is not a JSON object.")
    labels = tuple(str(names[str(index)]) for index in range(len(names)) if str(index) in names)
    require(len(labels) == len(names), f"{path}: id2label does not number its labels from 0.")
    if weight is None:
        return labels or _default_labels(2)
    count = len(np.atleast_1d(weight))
    limits.check("dimension", count, path.parent, "the number of labels")
    if labels == _default_labels(len(labels)):  # Older files keep two of these, whatever the head's size.
        return _default_labels(count)
    require(len(labels) == count, f"{path}: id2label has {len(labels)} labels, and the head {count} outputs.")
    return labels


def _default_labels(count: int) -> tuple[str, ...]:
    return tuple(f"LABEL_{index}" for index in range(count))
