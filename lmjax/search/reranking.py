"""Scores pairs of a query and a passage with a cross-encoder, which reads the two together."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from lmjax.common.errors import require
from lmjax.inference.model import Model
from lmjax.tasks.regress import Regress


def check_reranker(reranker: Model, field: str = "reranker") -> None:
    """Raises a `UserError` that names the setting `field`, unless the model gives one number for a pair of texts."""
    head = reranker.description.head
    if head is None:
        fault = "it has no head that scores a pair of texts"
    elif not isinstance(head.task, Regress):
        fault = f"its head was trained for {head.task.name}, and gives no single score"
    elif not head.task.any_texts and len(head.task.input_columns) != 2:
        fault = "it was trained on single texts, not on pairs"
    else:
        fault = None
    require(
        fault is None,
        f"`{field}` is not a cross-encoder: {fault}. Give one such as cross-encoder/ms-marco-MiniLM-L6-v2, or train"
        " one with `lmjax finetune` and `task=rerank`.",
    )


def score_pairs(reranker: Model, pairs: Iterable[tuple[str, str]]) -> Float[np.ndarray, " pair"]:
    """Returns the reranker's score for each query and passage. Equal pairs get exactly the same score."""
    check_reranker(reranker)
    pairs = [(query, passage) for query, passage in pairs]
    distinct_pairs = list(dict.fromkeys(pairs))
    answer_by_pair = dict(zip(distinct_pairs, reranker.predict(distinct_pairs), strict=True))
    return np.array([answer_by_pair[pair]["value"] for pair in pairs], np.float32)
