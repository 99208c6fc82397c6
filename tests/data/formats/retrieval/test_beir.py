import gzip

import pytest

from lmjax.common.errors import UserError
from lmjax.data.formats.retrieval.beir import is_beir_folder, judged_splits, read_retrieval_data
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.options import TableOptions

CORPUS = (
    '{"_id": "7", "title": "Goats", "text": "They eat hay."}\n{"_id": "008", "title": "", "text": "Whales swim."}\n'
)
QUERIES = '{"_id": "1", "text": "hay"}\n{"_id": "2", "text": "sea"}\n{"_id": "3", "text": "sky"}\n'
HEADER = "query-id\tcorpus-id\tscore\n"
BEIR = {"corpus.jsonl": CORPUS, "queries.jsonl": QUERIES, "qrels/test.tsv": HEADER + "1\t7\t1\n2\t008\t2\n"}
TREC = "1 0 7 1\n2 0 008 2\n"


def save(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(content.encode()) if name.endswith(".gz") else content.encode())
    return str(folder)


def read(data, split="test", reading=None, **files):
    return read_retrieval_data(data, split, TableOptions(), reading or ReadingContext(), **files)


@pytest.mark.parametrize(
    ("files", "split"),
    [
        (BEIR | {"qrels/README.md": "Notes", "qrels/.DS_Store": ""}, "test"),
        ({f"{name}.gz": content for name, content in BEIR.items()}, "test"),
        ({"corpus.jsonl": CORPUS, "queries.jsonl": QUERIES, "qrels/validation.trec": TREC}, "dev"),
        ({"corpus.jsonl": CORPUS, "queries.jsonl": QUERIES, "qrels.txt": TREC}, "all"),
        ({"corpus.jsonl": CORPUS, "queries.jsonl": QUERIES, "test.tsv": TREC}, "test"),
        (
            {
                "collection.jsonl": CORPUS,
                "queries.train.tsv": "1\tother\n",
                "queries.dev.tsv": "1\thay\n2\tsea\n",
                "qrels.dev.small.tsv": TREC.replace(" ", "\t"),
            },
            "dev_small",
        ),
    ],
)
def test_each_layout_gives_the_documents_and_the_judged_queries(tmp_path, files, split):
    folder = save(tmp_path, files)
    assert is_beir_folder(folder)
    assert judged_splits(folder) == [split]
    data = read(folder, split)
    assert data.documents == [("7", "Goats They eat hay."), ("008", "Whales swim.")]
    assert data.queries == {"1": "hay", "2": "sea"}
    assert data.judgements == {"1": {"7": 1}, "2": {"008": 2}}
    assert len(data.files) == 3


def test_a_file_or_a_folder_of_texts_is_no_beir_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(save(tmp_path, BEIR | {"notes/docs/a.txt": "Hay.", "notes/topics.txt": "Goats."}))
    assert not any(map(is_beir_folder, ["", "corpus.jsonl", "notes", "absent"]))


@pytest.mark.parametrize(
    ("queries", "judgements", "expected"),
    [
        ("id,text\nq,What do goats eat?\n", "query_id,file\nq,farm/goats.txt\n", "q"),
        ("id,text\nq,What do goats eat?\n", "query,file\nWhat do  goats eat?,farm/goats.txt\n", "q"),
        (None, "query,file\nWhat do goats eat?,farm/goats.txt\n", "What do goats eat?"),
    ],
)
def test_a_folder_of_texts_is_judged_by_a_small_table(tmp_path, queries, judgements, expected):
    save(
        tmp_path,
        {"notes/farm/goats.txt": "Hay.", "notes/sea.md": "Whales.", "j.csv": judgements, "q.csv": queries or ""},
    )
    files = {"judgements": str(tmp_path / "j.csv"), "queries": queries and str(tmp_path / "q.csv")}
    data = read(str(tmp_path / "notes"), **files)
    assert len(data.documents) == 2
    assert data.queries == {expected: "What do goats eat?"}
    assert data.judgements == {expected: {"farm/goats.txt": 1}}


def test_a_typed_accent_matches_the_one_in_a_file_name_from_macos(tmp_path):
    files = {"corpus/cafe\u0301.txt": "Coffee.", "judgements.csv": "query,file\nWhere to drink?,caf\u00e9.txt\n"}
    data = read(save(tmp_path, files), "all")
    assert data.judgements == {"Where to drink?": {data.documents[0].id: 1}}


def test_queries_that_lie_among_the_documents_are_refused(tmp_path):
    folder = save(tmp_path, {"a.txt": "Hay.", "q.csv": "id,text\nq,Hay?\n", "j.csv": "qid,file\nq,a.txt\n"})
    with pytest.raises(UserError, match=r"q\.csv lies among the documents"):
        read(folder, queries=f"{folder}/q.csv", judgements=f"{folder}/j.csv")


def test_a_few_missing_documents_and_queries_are_counted(tmp_path, caplog):
    reading = ReadingContext()
    data = read(save(tmp_path, BEIR | {"qrels/test.tsv": TREC + "1 0 9 1\n4 0 7 1\n"}), reading=reading)
    assert data.judgements == {"1": {"7": 1, "9": 1}, "2": {"008": 2}}
    assert data.count_missing_documents() == 1
    assert reading.counts() == {"missing_queries": 1}
    assert "name a document that the collection lacks, such as '9'" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"qrels/test.tsv": "1 0 7 1\n1 0 x 1\n2 0 y 1\n"}, r"2 of the 3 judgements name a document.*'x'.*like '7'"),
        ({"qrels/test.tsv": "1 0 7 1\nx 0 7 1\ny 0 7 1\n"}, r"2 of the 3 judgements name a query.*'x'.*like '1'"),
        (
            {"qrels/test.tsv": TREC + "3 0 7.0 1\n"},
            r"line 3: the id '7.0' is not in the collection, but '7' is. A spre",
        ),
        ({"qrels/test.tsv": TREC + "3 0 8 1\n"}, r"'8' is not in the collection, but '008' is"),
        ({"qrels/test.tsv": TREC + "3.0 0 7 1\n"}, r"'3.0' is not in .*queries.jsonl, but '3' is"),
        ({"qrels/test.tsv": TREC + "3 0 1.23457E+11 1\n"}, r"A spreadsheet has probably rounded it"),
        ({"corpus.jsonl": CORPUS.replace('"7"', "7.0")}, r"'7' is not in the collection, but '7.0' is"),
        ({"qrels/test.tsv": "1 0 7 0\n"}, r"no document is relevant"),
        ({"corpus.jsonl": CORPUS + CORPUS}, r"line 3: the id '7' is repeated"),
        ({"corpus.jsonl": '{"_id": "7", "text": ""}\n'}, r"the collection is empty"),
        ({"qrels/test.trec": TREC}, r"both test.trec and test.tsv look like the test judgements"),
    ],
)
def test_bad_data_is_refused_with_its_cause(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        read(save(tmp_path, BEIR | changes))


@pytest.mark.parametrize("judgements", [TREC, HEADER + "1\t7\t1\n", "query,document\nq1,7\nq2,008\n"])
def test_ids_are_not_searched_for_in_place_of_the_queries(tmp_path, judgements):
    with pytest.raises(UserError, match="Give `queries`"):
        read(save(tmp_path, {"corpus.jsonl": CORPUS, "qrels/test.tsv": judgements}))


def test_row_numbers_do_not_stand_in_for_a_column_that_may_hold_the_ids(tmp_path):
    files = {"corpus.csv": "Article ID,text\n2,goats\n1,whales\n", "queries.jsonl": QUERIES, "qrels.txt": "1 0 2 1\n"}
    data = save(tmp_path, files)
    with pytest.raises(UserError, match=r"'Article ID'.*`id`"):
        read(data, "all")
    assert read(data, "all", id_column="Article ID").documents[0] == ("2", "goats")
