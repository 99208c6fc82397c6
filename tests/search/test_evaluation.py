from lmjax.data.formats.retrieval.beir import RetrievalData
from lmjax.data.formats.retrieval.collection import Document
from lmjax.search.evaluation import rank_documents
from lmjax.search.searcher import Searcher


def found_ids(documents, queries, judgements, **options):
    data = RetrievalData([Document(*each) for each in documents.items()], queries, judgements, [])
    rankings = rank_documents(Searcher("bm25", data.documents, cache=False), data, **options)
    return {query: list(scores) for query, scores in rankings.items()}


def test_a_query_that_is_also_a_document_does_not_find_itself():
    documents = {"pro": "Farming Goats eat  hay.", "con": "Goats prefer grass.", "other": "Whales swim."}
    assert found_ids(documents, {"pro": "Goats eat hay."}, {"pro": {"con": 1}}, depth=1) == {"pro": ["con"]}


def test_a_document_that_only_shares_its_querys_id_is_a_hit():
    documents = {"1": "Goats eat hay.", "2": "The harbour has whales", "3": "Goats climb."}
    queries = {"1": "hay", "2": "whales"}
    assert found_ids(documents, queries, {"1": {"3": 1}, "2": {"2": 1}}) == {"1": ["1"], "2": ["2"]}
