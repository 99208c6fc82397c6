"""Which task head a transformers model has, and its labels."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from lmjax.common.errors import require
from lmjax.interop.hf.architectures import HeadType, HfConfig, architecture_of, head_type_of
from lmjax.interop.hf.families.base import Family
from lmjax.interop.hf.tensor_layout import Tensors
from lmjax.io import limits
from lmjax.models.encoder_config import Pooling
from lmjax.models.pooling import POOLERS

HeadKind = Literal[
    "single_label_classification",
    "multi_label_classification",
    "regression",
    "token_classification",
    "question_answering",
]
"""The first three are the values of a sequence classifier's `problem_type`."""

_PROBLEM_TYPES = ("single_label_classification", "multi_label_classification", "regression")
ENCODER_ALONE_HINT = "To use the encoder alone, delete `architectures` from config.json in a copy of the folder."


class TaskHead(NamedTuple):
    """A task head that transformers has a class for."""

    kind: HeadKind
    labels: tuple[str, ...]
    pooling: Pooling | None = None
    """How a sequence classifier turns a text's tokens into one vector. It is None for the other heads."""
    max_length: int | None = None
    """The most tokens that the head reads at once, if that is not the encoder's limit."""

    @property
    def head_type(self) -> HeadType:
        """The type of class that has this head."""
        if self.kind == "token_classification" or self.kind == "question_answering":
            return self.kind
        return "sequence_classification"

    @property
    def layer_name(self) -> str:
        """The name of the head's last layer under "head" in lmjax's weights."""
        if self.head_type == "sequence_classification":
            return "segment"
        return "token"

    def hidden_parts(self, family: Family) -> tuple[str, ...]:
        """Returns the top-level keys of the weights that lie between the encoder and the head's last layer."""
        if family.has_head_transform:
            return ("neck",)
        if self.pooling in POOLERS:
            return ("pooler",)
        return ()

    def config_entries(self) -> HfConfig:
        """Returns the entries of config.json that state the head's labels and its problem type."""
        entries: HfConfig = {
            "id2label": dict(enumerate(self.labels)),
            "label2id": {label: index for index, label in enumerate(self.labels)},
        }
        if self.head_type == "sequence_classification":
            entries["problem_type"] = self.kind
        return entries


def read_head(family: Family, hf_config: HfConfig, tensors: Tensors, path: Path) -> TaskHead | None:
    """Describes the model's task head, or returns None if it has none. A head that lmjax cannot compute is refused."""
    head_type = head_type_of(hf_config)
    if head_type is None:
        _refuse_unknown_head(family, hf_config, tensors, path)
        return None

    architecture = architecture_of(hf_config)
    is_supported = head_type in family.classifier_names
    if "MultipleChoice" in architecture and not family.supports_multiple_choice:
        is_supported = False
    require(is_supported, f"{path}: the head of {architecture:.80} is not supported. {ENCODER_ALONE_HINT}")

    if head_type == "question_answering":
        return TaskHead("question_answering", ("start", "end"))
    weight = tensors.get(f"{family.classifier_names[head_type]}.weight")
    labels = _read_labels(hf_config, weight, path)
    if head_type == "token_classification":
        return TaskHead("token_classification", labels)
    pooling = family.read_pooling(hf_config, path)
    return TaskHead(_read_problem_type(hf_config, len(labels), path), labels, pooling)


def default_labels(count: int) -> tuple[str, ...]:
    """Returns the labels that transformers makes up for a head whose config names none."""
    return tuple(f"LABEL_{index}" for index in range(count))


def _refuse_unknown_head(family: Family, hf_config: HfConfig, tensors: Tensors, path: Path) -> None:
    """Refuses a model that has a head's tensors, if its class is not named in transformers' manner."""
    architecture = architecture_of(hf_config)
    if not architecture or re.search("For[A-Z]|LMHead|Model$", architecture):
        return
    head_layers = [*family.head_names.values(), *family.classifier_names.values()]
    require(
        not any(f"{layer}.weight" in tensors for layer in head_layers),
        f"{path}: the class {architecture:.80} has a head, and its name does not tell for which task. If it"
        " computes what one of transformers' classes does, such as BertForSequenceClassification, name that"
        f" one under `architectures`. {ENCODER_ALONE_HINT}",
    )


def _read_problem_type(hf_config: HfConfig, num_labels: int, path: Path) -> HeadKind:
    stated = hf_config.get("problem_type")
    require(stated in (None, *_PROBLEM_TYPES), f"{path}: problem_type={stated!r:.80} is not supported.")
    # simpletransformers and others say that a model is multi-label only by the name of a class of their own.
    is_named_multi_label = stated is None and re.search("multi_?label", architecture_of(hf_config), re.IGNORECASE)
    if stated == "multi_label_classification" or is_named_multi_label:
        return "multi_label_classification"
    if num_labels == 1:
        return "regression"
    require(
        stated != "regression",
        f"{path}: problem_type=regression is supported with one output, and not with {num_labels}."
        f" {ENCODER_ALONE_HINT}",
    )
    return "single_label_classification"


def _read_labels(hf_config: HfConfig, weight: np.ndarray | None, path: Path) -> tuple[str, ...]:
    """Returns a label for each row of the head's weight, which is None before the weights are downloaded."""
    id2label = hf_config.get("id2label") or {}
    require(isinstance(id2label, dict), f"{path}: id2label is not a JSON object.")
    ids = [str(index) for index in range(len(id2label))]
    require(all(id_ in id2label for id_ in ids), f"{path}: id2label does not number its labels from 0.")
    labels = tuple(str(id2label[id_]) for id_ in ids)
    if weight is None:
        return labels or default_labels(2)
    num_outputs = len(np.atleast_1d(weight))
    limits.check("dimension", num_outputs, path.parent, "the number of labels")
    if labels == default_labels(len(labels)):  # Older files keep two made-up labels, whatever the head's size.
        return default_labels(num_outputs)
    require(
        len(labels) == num_outputs, f"{path}: id2label has {len(labels)} labels, and the head {num_outputs} outputs."
    )
    return labels
