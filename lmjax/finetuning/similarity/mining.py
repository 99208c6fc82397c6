"""Mines hard negatives: the documents that a retriever ranks high for a query, and that do not answer it."""

import logging
from collections.abc import Sequence

import numpy as np

from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.similarity.data import KnownMatches, SimilarityData, distinct
from lmjax.finetuning.similarity.retriever import Retriever
from lmjax.finetuning.similarity.splits import sample
from lmjax.inference.model import Model
from lmjax.search.nearest import top_k_indices

logger = logging.getLogger(__name__)

_CHOICES_PER_NEGATIVE = 4
"""For each negative that an example has, this many are kept, and each epoch draws among them."""
_SEARCH_DEPTH = 50


def mine_negatives(data: SimilarityData, model: Model | None, config: FinetuneConfig) -> dict[str, list[str]]:
    """Returns each query's hardest negatives by the model, or by BM25 if that is None.

    A document that scores about as well as the query's best positive may be a positive that nobody has labelled. So a
    negative's score must be lower by the share `margin` (Moreira et al. 2024). Class labels leave no such doubt.
    """
    assert config.hard_negatives and config.max_documents
    documents = _documents_to_search(data, config.max_documents)
    columns = {document: column for column, document in enumerate(documents)}
    queries = distinct([text for text, _ in data.classes]) or list(data.positives)
    logger.info(f"Mining hard negatives for {len(queries):,} queries among {len(documents):,} documents.")

    known_matches = KnownMatches(data)
    num_kept = _CHOICES_PER_NEGATIVE * config.hard_negatives
    random = np.random.default_rng(config.train.seed)
    negatives = {}
    for query, scores in zip(queries, Retriever(model, documents).scores(queries), strict=True):
        is_doubtful = np.zeros(len(documents), bool)
        if not data.classes:
            positive_score = max(scores[columns[positive]] for positive in data.positives[query])
            is_doubtful = scores > positive_score - config.margin * abs(positive_score)
        # The noise breaks ties, as among all the documents that share no word with the query.
        ranks = np.where(is_doubtful, -np.inf, scores + 1e-9 * random.random(len(documents)))
        hardest = [documents[column] for column in top_k_indices(ranks, num_kept + _SEARCH_DEPTH)]
        candidates = known_matches.others(query, hardest)
        if not candidates:  # Every hit is a known match or too near the positive, so any others must do.
            drawn = [documents[column] for column in random.integers(len(documents), size=_SEARCH_DEPTH)]
            candidates = known_matches.others(query, distinct(drawn))
        negatives[query] = candidates[:num_kept]
    return negatives


def _documents_to_search(data: SimilarityData, max_documents: int) -> Sequence[str]:
    """Returns all the documents or, of a large collection, the positives and a random rest."""
    if len(data.documents) <= max_documents:
        return data.documents
    positives = distinct([text for texts in data.positives.values() for text in texts])
    return distinct([*positives, *sample(data.documents, max_documents)])[: max(max_documents, len(positives))]
