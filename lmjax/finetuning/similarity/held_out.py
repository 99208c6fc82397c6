"""Scores an embedder or a reranker on the held-out data, in the same way before training and after it.

Embedding a large collection for each score would take longer than training, so the queries search a part of it: their
relevant documents, BM25's best hits for them, and a random rest. No model under test has a say in that part, so it
favours none of them. Its scores are higher than those on the whole collection.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import require
from lmjax.finetuning.similarity.data import Pair, SimilarityData, distinct
from lmjax.finetuning.similarity.plan import SimilarityPlan
from lmjax.finetuning.similarity.splits import SimilaritySplits, sample
from lmjax.inference.model import Model
from lmjax.metrics.retrieval import RECALL_DEPTH, retrieval_scores
from lmjax.search.report import write_retrieval_report
from lmjax.search.reranking import score_pairs
from lmjax.search.searcher import BM25, Searcher
from lmjax.search.sts import correlations, pair_similarities
from lmjax.search.sts_report import write_sts_report
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.regress import Regress

_BM25_DEPTH = 10
_MAX_BM25_DOCUMENTS = 200_000
_MIN_QUERIES = 100
_MIN_DOCUMENTS = 200
_MAX_LABELLED_QUERIES = 500
_MAX_LABELLED_DOCUMENTS = 2000


class HeldOutEvaluation(NamedTuple):
    """A model's scores, and a function that writes its worst answers into a folder."""

    scores: dict[str, float]
    write_report: Callable[[Path], None]


class HeldOut(ABC):
    """Data on which models are compared."""

    main_score = "ndcg_at_10"
    """The name of the score that says which model is better."""
    counts: dict[str, Any]
    """What the result says of this data."""

    @abstractmethod
    def evaluate(self, model: Model, cache: bool = False) -> HeldOutEvaluation:
        """Scores a model. With `cache` the documents' vectors are kept on disk, for a model that is met again."""

    def seems_reversed(self, evaluation: HeldOutEvaluation) -> bool:
        """Returns whether the model's scores run against the labels by more than chance would explain."""
        return False


def main_score_of(dev: SimilarityData) -> str:
    """Returns the name of the score by which models are compared on this data."""
    if dev.kind == "scored_pairs":
        return _ScoredPairs.main_score
    return HeldOut.main_score


def make_held_out(plan: SimilarityPlan, splits: SimilaritySplits) -> HeldOut:
    """Returns scored pairs to correlate with, queries to search for, or for a reranker each query's hits to reorder."""
    dev = splits.dev
    size = max(plan.evaluation_size, _MIN_DOCUMENTS)
    if dev.kind == "classes":
        dev = _classes_as_pairs(dev.classes, [*splits.train.classes, *dev.classes], min(size, _MAX_LABELLED_DOCUMENTS))
    if plan.config.task == "rerank" and dev.kind != "scored_pairs":
        return _Reranking(dev, size)
    return held_out_pairs(dev, size)


def held_out_pairs(dev: SimilarityData, num_documents: int) -> HeldOut:
    """Returns scored pairs to correlate with, or else queries that search about so many of the documents."""
    if dev.kind == "scored_pairs":
        return _ScoredPairs(dev.pairs)
    return _Search(dev, num_documents)


class _ScoredPairs(HeldOut):
    main_score = "spearman"

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self._pairs = [(pair.query, pair.document) for pair in pairs]
        self._targets = [pair.score for pair in pairs]
        self.counts = {"examples": len(pairs)}

    def evaluate(self, model: Model, cache: bool = False) -> HeldOutEvaluation:
        similarities = pair_similarities(model, self._pairs)
        examples = list(map(Example, self._pairs, self._targets))
        task = Regress("sts", text_pair="text_pair")
        write_report = partial(write_sts_report, task=task, examples=examples, similarities=similarities.tolist())
        return HeldOutEvaluation(correlations(self._targets, similarities), write_report)

    def seems_reversed(self, evaluation: HeldOutEvaluation) -> bool:
        standard_error = 100 / len(self._pairs) ** 0.5
        return evaluation.scores["spearman"] < -3 * standard_error


class _Search(HeldOut):
    def __init__(self, dev: SimilarityData, num_documents: int) -> None:
        pairs = _judged_pairs(dev, max_queries=max(num_documents // 2, _MIN_QUERIES))
        queries = distinct([pair.query for pair in pairs])
        judged = distinct([pair.document for pair in pairs])
        documents = dev.documents
        if len(documents) > num_documents:
            hits_by_rank = zip_longest(*_bm25_hits(queries, documents))
            hits = filter(None, chain.from_iterable(hits_by_rank))
            by_priority = distinct([*judged, *hits, *sample(documents, num_documents)])
            documents = by_priority[: max(num_documents, len(judged))]
        self._data = replace(dev, pairs=pairs, documents=documents).as_retrieval_data()
        self.counts = {"examples": len(queries), "documents": len(documents)}

    def evaluate(self, model: Model, cache: bool = False) -> HeldOutEvaluation:
        data = self._data
        searcher = Searcher(model, data.documents, passages=False, cache=cache)
        hits_by_query = searcher.search(list(data.queries.values()), RECALL_DEPTH + 1)
        rankings = {}
        for (query_id, query), hits in zip(data.queries.items(), hits_by_query, strict=True):
            # A query may be in the collection, where it would be its own best hit.
            relevant = data.judgements[query_id]
            rankings[query_id] = {hit.id: hit.score for hit in hits if hit.text != query or hit.id in relevant}
        scores = retrieval_scores(data.judgements, rankings)
        return HeldOutEvaluation(scores, partial(write_retrieval_report, data=data, rankings=rankings))


class _Reranking(HeldOut):
    """Each query's candidates are its judged documents, BM25's best hits and, if those are few, random documents."""

    def __init__(self, dev: SimilarityData, num_pairs: int) -> None:
        max_queries = max(num_pairs // _BM25_DEPTH, _MIN_QUERIES)
        pairs = _judged_pairs(dev, max_queries)
        documents = dev.documents
        judged = SimilarityData(dev.kind, pairs)
        spare_documents = sample(documents, _BM25_DEPTH)
        self._pairs: list[tuple[str, str]] = []
        for query, hits in zip(judged.positives, _bm25_hits(list(judged.positives), documents), strict=True):
            others = distinct([*judged.negatives.get(query, []), *hits, *spare_documents])
            others = [text for text in others if text != query]
            candidates = distinct([*judged.positives[query][: _BM25_DEPTH // 2], *others[:_BM25_DEPTH]])
            self._pairs += [(query, document) for document in candidates]

        scored = set(self._pairs)
        pairs = [pair for pair in pairs if (pair.query, pair.document) in scored]
        documents = distinct([document for _, document in self._pairs])
        self._data = replace(dev, pairs=pairs, documents=documents).as_retrieval_data()
        self.counts = {"examples": len(self._data.queries), "documents": len(self._data.documents)}

    def evaluate(self, model: Model, cache: bool = False) -> HeldOutEvaluation:
        data = self._data
        query_ids = {text: query_id for query_id, text in data.queries.items()}
        document_ids = {document.text: document.id for document in data.documents}
        rankings: dict[str, dict[str, float]] = {query_id: {} for query_id in data.queries}
        for (query, document), score in zip(self._pairs, score_pairs(model, self._pairs).tolist(), strict=True):
            rankings[query_ids[query]][document_ids[document]] = score
        scores = retrieval_scores(data.judgements, rankings)
        del scores["recall_at_100"]  # The relevant documents are always among the candidates.
        return HeldOutEvaluation(scores, partial(write_retrieval_report, data=data, rankings=rankings))


def _classes_as_pairs(
    queries: Sequence[tuple[str, str]], documents: Sequence[tuple[str, str]], max_documents: int
) -> SimilarityData:
    """Has some labelled texts search among others, where those with the same label are relevant."""
    documents = sample(documents, max_documents)
    pairs = [
        Pair(query, document)
        for query, query_label in sample(queries, _MAX_LABELLED_QUERIES)
        for document, label in documents
        if label == query_label and document != query
    ]
    require(pairs, "No held-out text has a class that another text has too. Give more examples of each class.")
    return SimilarityData("classes", pairs, distinct([text for text, _ in documents]))


def _judged_pairs(dev: SimilarityData, max_queries: int) -> list[Pair]:
    """Returns the pairs of some of the queries that have a positive."""
    queries = set(sample(list(dev.positives), max_queries))
    return [pair for pair in dev.pairs if pair.query in queries]


def _bm25_hits(queries: Sequence[str], documents: Sequence[str]) -> list[list[str]]:
    documents = sample(documents, _MAX_BM25_DOCUMENTS)
    searcher = Searcher(BM25, documents, passages=False, cache=False)
    return [[documents[int(hit.id)] for hit in hits] for hits in searcher.search(queries, _BM25_DEPTH)]
