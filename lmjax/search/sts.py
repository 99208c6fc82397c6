"""Semantic textual similarity (STS): how well a model's similarity of two texts follows people's scores for them."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from lmjax.common.errors import require
from lmjax.inference.model import Model
from lmjax.metrics.classification import pearson, spearman
from lmjax.models.embedder_config import EmbedderConfig, Similarity
from lmjax.search.reranking import score_pairs
from lmjax.tasks.base.table_task import TableTask
from lmjax.tasks.regress import Regress

Pairs = Sequence[Sequence[str]]
"""Two texts for each example."""


def sts_scores(model: Model, pairs: Pairs, targets: Sequence[float], dimensions: int | None = None) -> dict[str, float]:
    """Returns the correlations, from -100 to 100, of the model's similarity of each pair with the pair's target."""
    return correlations(targets, pair_similarities(model, pairs, dimensions))


def correlations(targets: Sequence[float], similarities: Float[np.ndarray, " pair"]) -> dict[str, float]:
    """Returns Spearman's and Pearson's correlation, from -100 to 100."""
    return {"spearman": spearman(targets, similarities), "pearson": pearson(targets, similarities)}


def pair_similarities(model: Model, pairs: Pairs, dimensions: int | None = None) -> Float[np.ndarray, " pair"]:
    """Returns a cross-encoder's output for each pair, or else the model's own similarity of the two texts' vectors.

    Both texts get the model's default prompt, since neither is a query. `dimensions` truncates the vectors.
    """
    if is_cross_encoder(model):
        require(dimensions is None, "`dimensions` is for an embedder. This model is a cross-encoder, without vectors.")
        require(
            isinstance(model.description.task_head.task, Regress),
            "The model classifies texts, and gives no single score for a pair. Give an embedder, or a cross-encoder"
            " with one output.",
        )
        return score_pairs(model, [(first, second) for first, second in pairs])

    texts = list(dict.fromkeys(text for pair in pairs for text in pair))
    index_by_text = {text: index for index, text in enumerate(texts)}
    vectors = model.embed(texts, dimensions=dimensions).astype(np.float64)
    first_vectors = vectors[[index_by_text[first] for first, _ in pairs]]
    second_vectors = vectors[[index_by_text[second] for _, second in pairs]]
    embedding = model.description.embedding or EmbedderConfig()
    return _row_similarities(first_vectors, second_vectors, embedding.similarity_function)


def is_cross_encoder(model: Model) -> bool:
    """Returns whether the model has a head that reads two texts at once."""
    head = model.description.head
    if not head or not isinstance(head.task, TableTask):
        return False
    return head.task.any_texts or head.task.text_pair is not None


def _row_similarities(
    first: Float[np.ndarray, "pair width"], second: Float[np.ndarray, "pair width"], function: Similarity
) -> Float[np.ndarray, " pair"]:
    """Returns the similarity of each row of `first` to the same row of `second`. A distance is negated."""
    if function == "euclidean":
        return -np.linalg.norm(first - second, axis=1)
    if function == "manhattan":
        return -np.abs(first - second).sum(axis=1)
    products = (first * second).sum(axis=1)
    if function == "dot":
        return products
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return products / np.where(norms > 0, norms, 1)  # An empty text's vector is all zeros.
