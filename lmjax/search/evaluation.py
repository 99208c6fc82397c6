"""Runs a search on the judged queries, for `metrics/retrieval.py` to score."""

from lmjax.data.formats.retrieval.beir import RetrievalData
from lmjax.metrics.retrieval import RECALL_DEPTH, Rankings
from lmjax.search.searcher import Searcher


def rank_documents(searcher: Searcher, data: RetrievalData, depth: int = RECALL_DEPTH) -> dict[str, dict[str, float]]:
    """Returns the scores of each query's best `depth` documents. A query in the collection does not find itself."""
    if queries_in_collection(data):
        depth += 1
    hits_by_query = searcher.search(list(data.queries.values()), depth)
    rankings = {}
    for query_id, hits in zip(data.queries, hits_by_query, strict=True):
        rankings[query_id] = {hit.id: hit.score for hit in hits}
    return without_self_matches(rankings, data)


def without_self_matches(rankings: Rankings, data: RetrievalData) -> dict[str, dict[str, float]]:
    """Returns the rankings without the hits that are the query itself."""
    kept = {query_id: dict(scores) for query_id, scores in rankings.items()}
    for query_id in queries_in_collection(data).intersection(kept):
        kept[query_id].pop(query_id, None)
    return kept


def queries_in_collection(data: RetrievalData) -> set[str]:
    """Returns the ids of the queries that are also documents, as ArguAna's are, and would be their own best hit.

    BEIR drops every hit that has its query's id, which does harm where queries and documents are both numbered from 1.
    So here the document must also have the query's text, after any title, and must not be judged relevant to it.
    """
    query_ids = set()
    for document in data.documents:
        query = data.queries.get(document.id)
        if query is None or data.judgements[document.id].get(document.id, 0) > 0:
            continue
        query_words = query.split()
        if document.text.split()[-len(query_words) :] == query_words:
            query_ids.add(document.id)
    return query_ids
