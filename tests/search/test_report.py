from lmjax.data.formats.retrieval.beir import RetrievalData
from lmjax.data.formats.retrieval.collection import Document
from lmjax.search.report import write_retrieval_report
from tests.support import read_rows


def test_the_worst_queries_come_first_with_what_was_found_and_what_was_expected(tmp_path):
    documents = [Document("a", "Goats\neat hay."), Document("b", "w" * 300)]
    queries = {"right": "hay", "second": "=goats", "lost": "whales", "hopeless": "sky"}
    judgements = {"right": {"a": 1}, "second": {"a": 2, "b": 0}, "lost": {"gone": 1}, "hopeless": {"a": 0}}
    rankings = {"right": {"a": 1.0}, "second": {"a": 1.0, "b": 2.0}, "lost": {"a": 1.0}}
    write_retrieval_report(tmp_path, RetrievalData(documents, queries, judgements, []), rankings)

    header, lost, second = read_rows(tmp_path / "errors.csv")
    assert header == ["query_id", "query", "ndcg_at_10", "found", "expected"]
    assert lost[3:] == ["a (rank 1, not judged): Goats eat hay.", "gone (not found, grade 1): [not in the collection]"]
    assert second[:3] == ["second", "'=goats", "63.09"]  # 1 / log2(3)
    assert second[3] == f"b (rank 1, grade 0): {'w' * 200}…\na (rank 2, grade 2): Goats eat hay."
    assert [row[3] for row in read_rows(tmp_path / "scores.csv")] == ["mrr_at_10", "100.0", "50.0", "0.0", "0.0"]
