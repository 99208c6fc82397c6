"""Refuses the settings that have no meaning in a run, since to ignore one would mislead."""

from collections.abc import Iterable

from lmjax.config.settings import refuse_settings
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.similarity.options import SimilarityOptions

_OTHER_TASKS_SETTINGS = (
    "label_separator",
    "label_columns",
    "labels",
    "windows",
    "overlap",
    "context",
    "threshold",
    "class_weights",
    "crf",
    "scheme",
    "label_smoothing",
    "as_text",
    "vectors",
    "vector_width",
)
_HEAD_SETTINGS = ("freeze", "head_learning_rate", "layers", "readout")
_LABELLED_DATA_SETTINGS = ("text_pair", "negative", "label", "label_kind")


def check_similarity_settings(config: FinetuneConfig) -> None:
    """Raises an error for a setting that the task, or training on documents alone, would not follow."""
    _refuse(config, _OTHER_TASKS_SETTINGS, f"for the task {config.task}")
    if config.task == "embedding":
        _refuse(config, _HEAD_SETTINGS, "for an embedder, which has no head")
    else:
        _refuse(config, ["dimensions"], "for a reranker, which has no vectors")
    if config.lora or config.freeze:
        _refuse(config, ["token_learning_rate"], "with `lora` or `freeze`, which keep the token embeddings")
    if not config.unpaired:
        _refuse(config, ["teacher"], "without `unpaired`, since the data has its own labels")
        return
    _refuse(config, ["queries", "judgements"], "with `unpaired`, which reads only texts")
    if not config.eval_data:
        _refuse(config, _LABELLED_DATA_SETTINGS, "with `unpaired`, which reads only texts")


def refuse_similarity_settings(config: FinetuneConfig) -> None:
    """Raises an error if a run of any other task has a setting of embedders or rerankers."""
    _refuse(config, vars(SimilarityOptions()), f"for the task {config.task}")


def _refuse(config: FinetuneConfig, names: Iterable[str], reason: str) -> None:
    refuse_settings(config, names, f"has no meaning {reason}", "Leave it out, or the `config` that sets it.")
