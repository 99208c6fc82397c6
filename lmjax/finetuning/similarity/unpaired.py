"""Makes training examples from documents alone.

Each document gives a few of its sentences as queries. Training a sentence to find only its own document teaches a
model little but to copy words, and makes a good embedder worse. So a teacher ranks a cluster of similar documents for
each query, and the model learns that ranking. By default the teacher is the hybrid of the retriever and BM25, which
searches better than either and costs almost nothing. All queries of a cluster share its documents, so one pass over a
long document serves many comparisons.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logit, softmax

from lmjax.common.errors import require
from lmjax.finetuning.similarity.examples import Example, TrainingExamples
from lmjax.finetuning.similarity.made_queries import make_queries
from lmjax.finetuning.similarity.plan import DOCUMENTS_PER_CLUSTER, QUERIES_PER_DOCUMENT, SimilarityPlan
from lmjax.finetuning.similarity.retriever import Retriever
from lmjax.finetuning.similarity.splits import sample
from lmjax.inference.model import Model
from lmjax.search.nearest import top_k_indices
from lmjax.search.reranking import score_pairs

logger = logging.getLogger(__name__)

_NEIGHBOURS = 4 * DOCUMENTS_PER_CLUSTER
_READ_CHARACTERS = 2000
_TEACHER_SCALE = 14.0
"""This is 0.7, the usual range of a query's cosines, times the 20 by which the model's loss multiplies a cosine."""

Logits = Float[np.ndarray, "query document"]


class _Query(NamedTuple):
    text: str
    source: int
    """The number of the document that it was made from."""


class _Cluster(NamedTuple):
    """The numbers of some similar documents, and the queries that were made from them."""

    documents: list[int]
    queries: list[_Query]


def make_unpaired_examples(
    plan: SimilarityPlan, all_documents: Sequence[str], retriever: Model | None, teacher: Model | None
) -> TrainingExamples:
    """Returns an example for each cluster. `retriever` is None for BM25 alone, and `teacher` is a cross-encoder."""
    max_documents = plan.config.max_documents
    assert max_documents is not None
    documents = sample(all_documents, max_documents)
    if len(documents) < len(all_documents):
        logger.info(f"Training on {len(documents):,} of {len(all_documents):,} documents. `max_documents` sets that.")
    bm25 = Retriever(None, documents)
    random = np.random.default_rng(plan.config.train.seed)
    clusters = _make_clusters(documents, bm25, 1 if teacher else QUERIES_PER_DOCUMENT, random)
    require(clusters, "`unpaired` makes queries from a document's words, and no document has more than one.")

    if teacher:  # A cluster costs it a pair for each query and document. It scores up to `max_documents` pairs.
        clusters = clusters[: max(max_documents // DOCUMENTS_PER_CLUSTER**2, 1)]
        logits_by_cluster = _cross_encoder_logits(teacher, documents, clusters)
    elif retriever:
        logits_by_cluster = _hybrid_logits([Retriever(retriever, documents), bm25], clusters)
    else:
        logits_by_cluster = _hybrid_logits([bm25], clusters)

    examples = []
    for cluster, logits in zip(clusters, logits_by_cluster, strict=True):
        # A trained model already finds the query's own document, so that is masked. For any other it is the best hit.
        is_left_out = _is_source(cluster) & plan.starts_trained
        targets = softmax(np.where(is_left_out, -np.inf, logits), axis=1).astype(np.float32)
        targets[is_left_out] = np.nan
        texts = [documents[number] for number in cluster.documents]
        examples.append(Example([query.text for query in cluster.queries], texts, targets))
    return TrainingExamples(examples, "listwise")


def _make_clusters(
    documents: Sequence[str], bm25: Retriever, queries_per_document: int, random: np.random.Generator
) -> list[_Cluster]:
    """Puts each document in a cluster with those that share most words with it. Few are in more than one cluster."""
    is_used = np.zeros(len(documents), bool)
    clusters = []
    for seed in random.permutation(len(documents)).tolist():
        if is_used[seed]:
            continue
        (scores,) = bm25.scores([documents[seed][:_READ_CHARACTERS]])
        nearest = top_k_indices(scores + 1e-9 * random.random(len(documents)), _NEIGHBOURS).tolist()
        unused_first = sorted((number for number in nearest if number != seed), key=is_used.__getitem__)
        members = [seed, *unused_first[: DOCUMENTS_PER_CLUSTER - 1]]
        is_used[members] = True
        queries = [
            _Query(query.text, number)
            for number in members
            for query in make_queries(documents[number], queries_per_document, random)
        ]
        if queries:
            clusters.append(_Cluster(members, queries))
    return [clusters[index] for index in random.permutation(len(clusters))]


def _hybrid_logits(retrievers: Sequence[Retriever], clusters: Sequence[_Cluster]) -> list[Logits]:
    """Sums the retrievers' scores, each scaled so that the documents other than the query's source span 0 to 1."""
    places = defaultdict(list)
    for cluster_number, cluster in enumerate(clusters):
        for row, query in enumerate(cluster.queries):
            places[query].append((cluster_number, row))
    logger.info(f"Ranking the documents for {len(places):,} queries that are made from their sentences.")

    logits = [np.zeros((len(cluster.queries), len(cluster.documents))) for cluster in clusters]
    for retriever in retrievers:
        for query, scores in zip(places, retriever.scores([query.text for query in places]), strict=True):
            scaled = _TEACHER_SCALE * scores / (np.ptp(np.delete(scores, query.source)) or 1)
            for cluster_number, row in places[query]:
                logits[cluster_number][row] += scaled[clusters[cluster_number].documents]
    return logits


def _cross_encoder_logits(teacher: Model, documents: Sequence[str], clusters: Sequence[_Cluster]) -> list[Logits]:
    pairs = [
        (query.text, documents[number])
        for cluster in clusters
        for query, number in product(cluster.queries, cluster.documents)
    ]
    logger.info(f"The teacher is scoring {len(pairs):,} pairs of a document and a query that is made from a sentence.")
    scores = score_pairs(teacher, pairs).astype(np.float64)
    if teacher.description.task_head.activation == "sigmoid":
        scores = logit(scores.clip(1e-7, 1 - 1e-7))
    ends = np.cumsum([len(cluster.queries) * len(cluster.documents) for cluster in clusters])
    blocks = np.split(scores, ends[:-1])
    return [block.reshape(len(cluster.queries), -1) for cluster, block in zip(clusters, blocks, strict=True)]


def _is_source(cluster: _Cluster) -> np.ndarray:
    """Returns, for each query and document, whether the query was made from that document."""
    return np.equal.outer([query.source for query in cluster.queries], cluster.documents)
