from pathlib import Path

import pytest

import lmjax
from tests.search.tiny_models import cross_encoder, random_texts, word_model

BM25 = "search --model=bm25 --data=tickets.csv --text=body --id=key"


@pytest.fixture(autouse=True)
def tickets(cli):
    Path("tickets.csv").write_text("key;body\nt1;The goat ate hay\nt2; Whales swim \x1b[2J\nt3;\n")


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("queries.txt", "whale\r\n\r\nzebra\r\ngoats", ""),
        ("queries.csv", "id,Question\n1,whale\n2,\n3,zebra\n4,goats\n", ""),
        ("queries.txt", "id\tquery\n1\twhale\n2\t\n3\tzebra\n4\tgoats\n", ""),
        ("queries.jsonl", '{"q": "whale"}\n{"q": null}\n{"q": "zebra"}\n{"q": "goats"}\n', "--query_column=q"),
    ],
)
def test_each_query_gets_one_object_in_order(cli, name, content, flags):
    Path(name).write_text(content)
    status, results, log = cli(f"{BM25} --input={name} --top_k=1 {flags}")
    assert status == 0
    assert [result["query"] for result in results] == ["whale", "", "zebra", "goats"]
    assert [[hit["id"] for hit in result["hits"]] for result in results] == [["t2"], [], [], ["t1"]]
    (hit,) = results[0]["hits"]
    assert hit == {"id": "t2", "score": hit["score"], "text": "Whales swim \x1b[2J", "start": 1, "end": 17}
    assert "1 of 4 queries have no hits" in log
    assert "text is empty (1): tickets.csv, line 4" in log


def test_the_command_and_its_config_give_the_searchers_hits(cli, tmp_path):
    word_model().save("embedder")
    cross_encoder(tmp_path).save("reranker")
    texts = random_texts(9)
    Path("texts.txt").write_text("\n".join(texts))
    settings = {"hybrid": True, "reranker": "reranker", "rerank_depth": 4, "dimensions": 3}
    (hits,) = lmjax.Searcher("embedder", enumerate(texts, 1), **settings).search(["w9"], 2)
    expected = [{"query": "w9", "hits": [hit._asdict() for hit in hits]}]

    config = lmjax.SearchConfig(model="embedder", data="texts.txt", query="w9", top_k=2, **settings)
    assert list(lmjax.run(config)) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (BM25, "either --query or --input"),
        (f"{BM25} --query=a --input=tickets.csv", "either --query or --input"),
        (f"{BM25} --query=a --top_k=0", "--top_k=0 must be"),
        (f"{BM25} --query=a --hybrid", "Give an embedder as --model"),
        (f"{BM25} --input=tickets.csv", "with --query_column"),
        (f"{BM25} --query=a --id=name", "no column 'name'"),
        ("search --model=bm25 --data=tickets.csv --query=a", "Name the column with --text"),
        ("search --model=bm25 --query=a", "--data is empty"),
        ("search --data=tickets.csv --query=a", "--model is empty"),
    ],
)
def test_mistakes_are_named(cli, line, message):
    status, results, log = cli(line)
    assert (status, results) == (2, [])
    assert message in log
