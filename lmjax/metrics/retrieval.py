"""The scores of a search, from 0 to 100, as trec_eval computes them: nDCG@10, MRR@10 and recall@100.

A document is relevant if its grade is above 0. A document without a judgement is not relevant.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from lmjax.metrics.classification import percent

Judgements = Mapping[str, Mapping[str, int]]
"""For each query's id, the grades of its judged documents by their ids."""
Rankings = Mapping[str, Mapping[str, float]]
"""For each query's id, the scores of the documents that a search found, by their ids. The best has the highest."""

SCORE_NAMES = ("ndcg_at_10", "mrr_at_10", "recall_at_100")
TOP_DEPTH = 10
"""The number of hits that nDCG and the reciprocal rank look at."""
RECALL_DEPTH = 100
"""The number of hits that recall looks at, and so the number that a search must return for each query."""


def retrieval_scores(judgements: Judgements, rankings: Rankings) -> dict[str, float]:
    """Returns the mean of each score over all the judged queries, as `trec_eval -c` does."""
    by_query = query_scores(judgements, rankings).values()
    num_queries = max(len(by_query), 1)
    return {name: math.fsum(scores[name] for scores in by_query) / num_queries for name in SCORE_NAMES}


def query_scores(judgements: Judgements, rankings: Rankings) -> dict[str, dict[str, float]]:
    """Returns the scores of each judged query. They are 0 for a query without hits, or without a relevant document."""
    return {
        query_id: _score_query(grades, ranked_ids(rankings.get(query_id, {})))
        for query_id, grades in judgements.items()
    }


def ranked_ids(scores: Mapping[str, float]) -> list[str]:
    """Returns the documents' ids, best first, in trec_eval's order.

    trec_eval compares the scores in float32. Of two documents that tie, it puts the one with the greater id first.
    """
    with np.errstate(over="ignore"):
        rounded_scores = np.array(list(scores.values()), np.float32).tolist()
    best_first = sorted(zip(rounded_scores, scores, strict=True), reverse=True)
    return [document_id for _, document_id in best_first]


def relevant_grades(grades: Mapping[str, int]) -> dict[str, int]:
    """Returns the grades of the relevant documents alone."""
    return {document_id: grade for document_id, grade in grades.items() if grade > 0}


def _score_query(grades: Mapping[str, int], ranking: Sequence[str]) -> dict[str, float]:
    relevant = relevant_grades(grades)
    gains = [relevant.get(document_id, 0) for document_id in ranking[:RECALL_DEPTH]]
    ideal_gains = sorted(relevant.values(), reverse=True)
    return {
        "ndcg_at_10": percent(_discounted_gain(gains[:TOP_DEPTH]), _discounted_gain(ideal_gains[:TOP_DEPTH])),
        "mrr_at_10": 100 * _reciprocal_rank(gains[:TOP_DEPTH]),
        "recall_at_100": percent(sum(gain > 0 for gain in gains), len(relevant)),
    }


def _discounted_gain(gains: Sequence[int]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def _reciprocal_rank(gains: Sequence[int]) -> float:
    for rank, gain in enumerate(gains, 1):
        if gain > 0:
            return 1 / rank
    return 0.0
