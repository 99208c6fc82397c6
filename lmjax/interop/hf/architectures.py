"""What the class name under `architectures` in config.json says about a model's task head."""

import re
from typing import Any, Literal

HfConfig = dict[str, Any]
"""The content of a transformers model's config.json."""

HeadType = Literal["sequence_classification", "token_classification", "question_answering"]

_CLASS_PATTERNS: dict[HeadType, str] = {
    "question_answering": "QuestionAnswering",
    "token_classification": "TokenClassification",
    "sequence_classification": "SequenceClassification|Multi_?[Ll]abel|MultipleChoice",
}


def architecture_of(hf_config: HfConfig) -> str:
    """Returns the class names under `architectures` as one string, such as "BertForMaskedLM"."""
    classes = hf_config.get("architectures") or []
    if isinstance(classes, list):
        return " ".join(map(str, classes))
    return str(classes)


def head_type_of(hf_config: HfConfig) -> HeadType | None:
    """Returns the type of the model's task head, or None if the model has none.

    Sequence and token classifiers name their tensors alike, so only the model's class tells them apart.
    """
    architecture = architecture_of(hf_config)
    for head_type, pattern in _CLASS_PATTERNS.items():
        if re.search(pattern, architecture):
            return head_type
    return None
