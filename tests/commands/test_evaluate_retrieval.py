import random
from pathlib import Path

import numpy as np
import pytest
import pytrec_eval

import lmjax
from tests.support import TOPICS, read_rows, sentence, write_records, write_rows

_RNG = random.Random(0)
DOCUMENTS = {f"{topic}{number}": sentence(_RNG, topic) for topic in TOPICS for number in range(6)}
QUERIES = {"1": "goat in the barn", "2": "whale", "3": "rocket and comet", "4": "zebra"}
JUDGEMENTS = {"1": {"farm0": 2, "farm3": 1}, "2": {"sea1": 1, "sky1": -1}, "3": {"sky2": 0}, "4": {"farm1": 1}}
RETRIEVAL = "evaluate --task=retrieval"
TEST = f"{RETRIEVAL} --data=set --split=test"


@pytest.fixture
def evaluate(cli):
    """Runs a command in a folder that has a BEIR folder named "set". It gives the result, or the error."""
    Path("set/qrels").mkdir(parents=True)
    write_records(Path("set/corpus.jsonl"), [{"_id": key, "text": text} for key, text in DOCUMENTS.items()])
    write_records(Path("set/queries.jsonl"), [{"_id": key, "text": text} for key, text in QUERIES.items()])
    lines = [f"{query} 0 {key} {grade}\n" for query, grades in JUDGEMENTS.items() for key, grade in grades.items()]
    Path("set/qrels/test.tsv").write_text("".join(lines))
    Path("set/qrels/train.tsv").write_text(lines[0])

    def run(line, status=0):
        actual_status, results, log = cli(line)
        assert actual_status == status, log
        return log if status else results[-1]

    return run


def reference_ndcg(run):
    scores = pytrec_eval.RelevanceEvaluator(JUDGEMENTS, {"ndcg_cut.10"}).evaluate(run)
    return 100 * sum(each["ndcg_cut_10"] for each in scores.values()) / len(JUDGEMENTS)


def saved_run(folder):
    return pytrec_eval.parse_run(Path(folder, "run.trec").read_text().splitlines())


def test_the_reports_run_gets_the_same_scores_from_pytrec_eval_and_as_predictions(evaluate):
    result = evaluate(f"{TEST} --model=bm25 --report=report")
    assert 0 < result["ndcg_at_10"] == pytest.approx(reference_ndcg(saved_run("report")))
    assert [result[key] for key in ("queries", "documents", "no_hit", "no_relevant")] == [4, 18, 1, 1]
    assert read_rows(Path("report/errors.csv"))[1][:2] == ["4", "zebra"]

    assert evaluate(f"{TEST} --predictions=report/run.trec") == result
    for judgements in ("--data=set/qrels/test.tsv", "--judgements=set/qrels/test.tsv", "--data=set/qrels/tes*"):
        assert evaluate(f"{RETRIEVAL} {judgements} --predictions=report/run.trec").items() <= result.items()


def test_an_embedder_is_scored_by_the_cosines_of_its_first_dimensions(evaluate, saved_embedder):
    result = evaluate(f"{TEST} --model={saved_embedder} --dimensions=8 --report=report")
    vectors = lmjax.load(saved_embedder).embed([*QUERIES.values(), *DOCUMENTS.values()])[:, :8]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    run = saved_run("report")
    for query, cosines in zip(QUERIES, vectors[:4] @ vectors[4:].T, strict=True):
        assert run[query] == pytest.approx(dict(zip(DOCUMENTS, cosines.tolist(), strict=True)), abs=1e-5)
    assert result["ndcg_at_10"] == pytest.approx(reference_ndcg(run))


def test_the_search_that_is_scored_is_the_one_that_its_flags_name(evaluate, saved_embedder, saved_cross_encoder):
    documents = DOCUMENTS | {"farm1": "The goat and the barn. " * 20 + "The zebra."}
    write_rows(Path("documents.csv"), [["key", "body"], *documents.items()])
    files = "--data=documents.csv --id=key --text=body --queries=set/queries.jsonl --judgements=set/qrels/test.tsv"
    search = f"--model={saved_embedder} --hybrid --passages --reranker={saved_cross_encoder} --rerank_depth=5"
    evaluate(f"{RETRIEVAL} {files} {search} --report=report")

    searcher = lmjax.Searcher(saved_embedder, documents, hybrid=True, reranker=saved_cross_encoder, rerank_depth=5)
    for query, hits in zip(QUERIES, searcher.search(QUERIES.values(), top_k=5), strict=True):
        assert saved_run("report")[query] == pytest.approx({hit.id: hit.score for hit in hits})


def test_a_folders_only_judgements_need_no_split_unless_they_are_train_or_test(evaluate):
    log = evaluate(f"{RETRIEVAL} --data=set --model=bm25", 2)
    assert "has no dev judgements. It has: test, train. Choose one, as with --split=test" in log
    Path("set/qrels/train.tsv").unlink()
    assert "It has: test. Choose one, as with --split=test" in evaluate(f"{RETRIEVAL} --data=set --model=bm25", 2)
    Path("set/qrels/test.tsv").rename("set/qrels.txt")
    assert evaluate(f"{RETRIEVAL} --data=set --model=bm25")["queries"] == 4


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ("9 Q0 farm0 1 1 x", "None of the queries in run.trec, such as '9', is judged"),
        ("1.0 Q0 farm0 1 1 x", "the id '1.0' is not in the judgements, but '1' is"),
        ("1 Q0 17 1 1 x", "1 of the 1 documents in run.trec are not in the collection"),
    ],
)
def test_a_run_that_was_made_on_other_data_is_refused(evaluate, run, message):
    Path("run.trec").write_text(run)
    assert message in evaluate(f"{TEST} --predictions=run.trec", 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (TEST, "--model is missing"),
        (f"{RETRIEVAL} --model=bm25 --data=set/corpus.jsonl", "has no judgements. Give their file as --judgements"),
        (f"{TEST} --model=bm25 --text_pair=b", "--text_pair is not for --task=retrieval"),
        (f"{TEST} --model=bm25 --restrict_vocab=5", "--restrict_vocab is for --task=similarity and --task=analogy"),
        (f"{TEST} --model=bm25 --rerank_depth=5", "--rerank_depth has no effect without --reranker"),
        (f"{TEST} --predictions=run.trec --hybrid", "--hybrid has no effect"),
        ("evaluate --task=sts --model=m --data=d --hybrid", "--hybrid is for --task=retrieval"),
        ("evaluate --model=m --data=d --dimensions=8", "--dimensions is for --task=retrieval and --task=sts"),
        ("evaluate --model=m --data=set", "is a BEIR folder. Give --task=retrieval"),
        ("evaluate --model=bm25 --data=d", "Score it with --task=retrieval"),
        ("evaluate --model=m --task=embedding --data=set", "Give --task=retrieval"),
    ],
)
def test_a_missing_flag_or_another_tasks_is_named(evaluate, line, message):
    assert message in evaluate(line, 2)


def test_a_model_of_the_wrong_kind_is_told_what_to_give(evaluate, saved_embedder, saved_cross_encoder):
    log = evaluate(f"evaluate --model={saved_embedder} --data=set/corpus.jsonl", 2)
    assert "--task=retrieval" in log
    assert "--task=sts" in log
    assert "Give it as --reranker" in evaluate(f"{TEST} --model={saved_cross_encoder}", 2)


def test_a_table_of_pairs_scores_as_the_same_documents_queries_and_judgements_do(evaluate):
    pairs = [("goat in the barn", "farm0"), ("goat in the barn", "farm3"), ("whale", "sea1"), ("comet", "sky2")]
    write_rows(Path("documents.csv"), [["id", "text"], *((key, DOCUMENTS[key]) for _, key in pairs)])
    write_rows(Path("judged.csv"), [["query", "doc_id"], *pairs])
    evaluate(f"{RETRIEVAL} --model=bm25 --data=documents.csv --judgements=judged.csv --report=apart")

    rows = [(query, DOCUMENTS[key]) for query, key in pairs]
    write_rows(Path("usual.csv"), [["question", "answer"], *rows])
    write_rows(Path("other.csv"), [["asked", "found"], *rows])
    result = evaluate(f"{RETRIEVAL} --model=bm25 --data=usual.csv --report=together")
    assert (result["queries"], result["documents"]) == (3, 4)
    assert evaluate(f"{RETRIEVAL} --model=bm25 --data=other.csv --text=asked --text_pair=found") == result

    def hit_scores(folder):
        return [line.split()[-2] for line in Path(folder, "run.trec").read_text().splitlines()]

    assert hit_scores("together") == hit_scores("apart") != []

    write_rows(Path("scored.csv"), [["text_a", "text_b", "score"], *([*row, n + 0.5] for n, row in enumerate(rows))])
    assert "Give --task=sts" in evaluate(f"{RETRIEVAL} --model=bm25 --data=scored.csv", 2)


def test_a_query_that_is_also_an_answer_in_its_table_does_not_find_itself(evaluate):
    write_rows(Path("pairs.csv"), [["text", "text_pair"], ["goat barn", "old goat"], ["barn", "goat barn"]])
    result = evaluate(f"{RETRIEVAL} --model=bm25 --data=pairs.csv")
    assert (result["queries_in_collection"], result["ndcg_at_10"]) == (1, 100)
