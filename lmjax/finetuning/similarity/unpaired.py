"""Makes training examples from documents alone.

A query is a span of a passage's words, and stays in the passage. The model must rank that passage above similar ones,
and so learns the collection's own names and terms, on which a general embedder falls behind BM25. A similar passage may
answer the query too, so half of the target comes from a teacher's ranking. All queries of a cluster of similar passages
share those passages, so one pass over a passage serves many comparisons.
"""

import logging
from collections.abc import Sequence
from itertools import chain, product, zip_longest
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logit, softmax

from lmjax.common.errors import require
from lmjax.finetuning.similarity.data import KnownMatches, SimilarityData, distinct
from lmjax.finetuning.similarity.examples import Example, TrainingExamples
from lmjax.finetuning.similarity.made_queries import make_phrases, split_into_passages
from lmjax.finetuning.similarity.plan import (
    PASSAGES_PER_CLUSTER,
    QUERIES_PER_PASSAGE,
    SimilarityPlan,
    clusters_for_teacher,
)
from lmjax.finetuning.similarity.retriever import Retriever
from lmjax.finetuning.similarity.splits import sample
from lmjax.inference.model import Model
from lmjax.search.nearest import top_k_indices
from lmjax.search.reranking import score_pairs

logger = logging.getLogger(__name__)

_TEACHER_SHARE = 0.5
"""The share of a query's target that follows the teacher. The rest is on the passage that the query comes from."""
_BM25_SCALE = 0.6
"""BM25's scores times this are its logits. One more rare word in common then makes a passage ten times as likely."""

Logits = Float[np.ndarray, "query passage"]


class _Cluster(NamedTuple):
    """Some similar passages, and the queries that were made from them."""

    passage_numbers: list[int]
    queries: list[str]
    source_columns: list[int]
    """For each query, where in `passage_numbers` its own passage is."""


def make_unpaired_examples(
    plan: SimilarityPlan, data: SimilarityData, retriever: Model | None, teacher: Model | None
) -> TrainingExamples:
    """Returns an example for each cluster. The `retriever` and the cross-encoder `teacher` are None for BM25."""
    max_passages = plan.config.max_documents
    assert max_passages is not None
    random = np.random.default_rng(plan.config.train.seed)
    passages = _choose_passages(data.documents, plan.passage_words, max_passages, random)
    require(len(passages) > 1, "`unpaired` makes queries from a document's words, and too few have more than one.")
    bm25 = Retriever(None, passages)
    numbers_by_cluster = _cluster_passages(passages, Retriever(retriever, passages) if retriever else bm25, random)

    if teacher:
        versions = 1
        numbers_by_cluster = sample(numbers_by_cluster, clusters_for_teacher(plan, teacher.config))
        clusters = [_make_cluster(passages, numbers, 1, random) for numbers in numbers_by_cluster]
        logits_by_cluster = _cross_encoder_logits(teacher, passages, clusters)
    else:
        versions = plan.max_versions
        clusters = [
            _make_cluster(passages, numbers, QUERIES_PER_PASSAGE, random) for numbers in numbers_by_cluster * versions
        ]
        logits_by_cluster = _bm25_logits(bm25, clusters)
    logger.info(f"An epoch has {len(numbers_by_cluster):,} clusters of up to {PASSAGES_PER_CLUSTER} similar passages.")

    examples = []
    for cluster, logits in zip(clusters, logits_by_cluster, strict=True):
        is_source = np.eye(len(cluster.passage_numbers))[cluster.source_columns]
        targets = _TEACHER_SHARE * softmax(logits, axis=1) + (1 - _TEACHER_SHARE) * is_source
        texts = [passages[number] for number in cluster.passage_numbers]
        examples.append(Example(cluster.queries, texts, targets.astype(np.float32)))
    # No match is known, so the passages of a batch's other clusters are all negatives.
    return TrainingExamples(examples, "listwise", KnownMatches(data), versions)


def _choose_passages(
    documents: Sequence[str], passage_words: int, max_passages: int, random: np.random.Generator
) -> list[str]:
    """Takes a random passage of each document, then a second one of each, and so on until there are enough."""
    if len(documents) > max_passages:
        logger.info(f"Training on {max_passages:,} of {len(documents):,} documents. `max_documents` sets that.")
    passages_by_document = [split_into_passages(text, passage_words) for text in sample(documents, max_passages)]
    for passages in passages_by_document:
        random.shuffle(passages)
    in_turns = filter(None, chain.from_iterable(zip_longest(*passages_by_document)))
    return distinct(list(in_turns))[:max_passages]


def _cluster_passages(passages: Sequence[str], retriever: Retriever, random: np.random.Generator) -> list[list[int]]:
    """Returns the numbers of each cluster's passages: a random one, and its best hits among those that are left."""
    is_left = np.ones(len(passages), bool)
    numbers_by_cluster = []
    while is_left.any():
        first = int(random.choice(np.flatnonzero(is_left)))
        is_left[first] = False
        (scores,) = retriever.scores([passages[first]])
        others = top_k_indices(np.where(is_left, scores, -np.inf), PASSAGES_PER_CLUSTER - 1).tolist()
        is_left[others] = False
        numbers_by_cluster.append([first, *others])
    return numbers_by_cluster


def _make_cluster(
    passages: Sequence[str], passage_numbers: list[int], queries_per_passage: int, random: np.random.Generator
) -> _Cluster:
    queries = []
    source_columns = []
    for column, number in enumerate(passage_numbers):
        queries += make_phrases(passages[number], queries_per_passage, random)
        source_columns += [column] * queries_per_passage
    return _Cluster(passage_numbers, queries, source_columns)


def _bm25_logits(bm25: Retriever, clusters: Sequence[_Cluster]) -> list[Logits]:
    all_scores = bm25.scores([query for cluster in clusters for query in cluster.queries])
    logits_by_cluster = []
    for cluster in clusters:
        scores = [next(all_scores)[cluster.passage_numbers] for _ in cluster.queries]
        logits_by_cluster.append(_BM25_SCALE * np.array(scores))
    return logits_by_cluster


def _cross_encoder_logits(teacher: Model, passages: Sequence[str], clusters: Sequence[_Cluster]) -> list[Logits]:
    pairs = [
        (query, passages[number])
        for cluster in clusters
        for query, number in product(cluster.queries, cluster.passage_numbers)
    ]
    logger.info(f"The teacher is scoring {len(pairs):,} pairs of a passage and a query.")
    scores = score_pairs(teacher, pairs).astype(np.float64)
    if teacher.description.task_head.activation == "sigmoid":
        scores = logit(scores.clip(1e-7, 1 - 1e-7))
    ends = np.cumsum([len(cluster.queries) * len(cluster.passage_numbers) for cluster in clusters])
    blocks = np.split(scores, ends[:-1])
    return [block.reshape(len(cluster.queries), -1) for cluster, block in zip(clusters, blocks, strict=True)]
