import numpy as np
import pandas as pd
import pytest

import lmjax
from lmjax.io import temporary_lists
from lmjax.models.embedder_config import Prompt
from lmjax.search import nearest, passages
from lmjax.tasks.classify import Classify
from lmjax.tasks.regress import Regress
from tests.search.tiny_models import cross_encoder, mean_vector, random_texts, spy_on_embedding, transformer, word_model

TEXTS = random_texts(30)
QUERIES = random_texts(5, seed=1, length=3)
MODEL = word_model()


def unit(vector):
    return vector / np.linalg.norm(vector)


def cosines(query, texts):
    return np.array([unit(mean_vector(query)) @ unit(mean_vector(text)) for text in texts])


def assert_ranked_by(hits, scores, top_k):
    best = np.argsort(-scores, kind="stable")[:top_k]
    assert [int(hit.id) for hit in hits] == best.tolist()
    assert [hit.score for hit in hits] == pytest.approx(scores[best], abs=1e-5)


def test_the_hits_are_exact_however_small_the_blocks(monkeypatch):
    monkeypatch.setattr(nearest, "_MAX_SCORES", 70)
    monkeypatch.setattr(temporary_lists, "_BLOCK_BYTES", 250)
    for query, hits in zip(QUERIES, lmjax.Searcher(MODEL, TEXTS).search(QUERIES, 7), strict=True):
        assert_ranked_by(hits, cosines(query, TEXTS), 7)


def test_queries_and_documents_get_the_models_prompts_and_similarity():
    model = word_model(prompts=(Prompt("query", "w5 "), Prompt("passage", "w6 w7 ")), similarity="euclidean")
    (hits,) = lmjax.Searcher(model, TEXTS).search(["w9"], 5)
    distances = [np.linalg.norm(mean_vector("w5 w9") - mean_vector(f"w6 w7 {text}")) for text in TEXTS]
    assert_ranked_by(hits, -np.array(distances), 5)


def test_dimensions_shorten_the_vectors_and_normalise_them_again():
    (hits,) = lmjax.Searcher(word_model(normalize=True, similarity="dot"), TEXTS, dimensions=3).search(["w9"], 5)
    assert_ranked_by(hits, np.array([unit(mean_vector("w9")[:3]) @ unit(mean_vector(t)[:3]) for t in TEXTS]), 5)


def test_hybrid_is_the_sum_of_both_scores_scaled_over_all_documents():
    lexical = np.zeros(len(TEXTS))
    for hit in lmjax.Searcher("bm25", TEXTS).search(QUERIES[:1], len(TEXTS))[0]:
        lexical[int(hit.id)] = hit.score
    dense = cosines(QUERIES[0], TEXTS)
    (hits,) = lmjax.Searcher(MODEL, TEXTS, hybrid=True).search(QUERIES[:1], 9)
    assert_ranked_by(hits, lexical / lexical.max() + (dense - dense.min()) / np.ptp(dense), 9)


def test_a_query_without_a_vector_finds_only_what_its_words_find():
    documents = ["w5 w6", "w7 zebra"]
    assert lmjax.Searcher(MODEL, documents).search(["zebra", " "]) == [[], []]
    zebra, blank = lmjax.Searcher(MODEL, documents, hybrid=True).search(["zebra", " "])
    assert [hit.id for hit in zebra] == ["1"]
    assert blank == []


@pytest.mark.parametrize("model", [MODEL, "bm25"])
def test_a_long_document_comes_once_with_the_offsets_of_its_best_passage(model):
    documents = {"long": "  é🙂 " + "w5 w6 " * 500 + "w9 " * 15, "short": "w9 w5 w6 w5", "blank": " "}
    (hits,) = lmjax.Searcher(model, documents).search(["w9"])
    assert [hit.id for hit in hits] == ["long", "short"]
    assert hits[0].start > 1000 and "w9 w9" in hits[0].text
    assert [hit.text for hit in hits] == [documents[hit.id][hit.start : hit.end] for hit in hits]


def test_without_passages_a_model_reads_only_a_documents_start(caplog):
    text = "w5 " * 10 + "w9 " * 30
    ((hit,),) = lmjax.Searcher(MODEL, [text], passages=False).search(["w5"])
    assert hit == ("0", pytest.approx(1), text.strip(), 0, len(text) - 1)
    assert "were cut" not in caplog.text


@pytest.mark.parametrize(("model", "hybrid"), [(MODEL, False), (MODEL, True), ("bm25", False)])
def test_equal_documents_come_in_the_collections_order(model, hybrid):
    documents = [(f"d{99 - number}", "w5 w6" if number % 2 else text) for number, text in enumerate(TEXTS)]
    (hits,) = lmjax.Searcher(model, documents, hybrid=hybrid).search(["w5 w6"], 4)
    assert [hit.id for hit in hits] == ["d98", "d96", "d94", "d92"]


def test_the_reranker_reorders_the_best_hits(tmp_path):
    reranker = cross_encoder(tmp_path)
    queries = [*QUERIES[:2], ""]
    results = lmjax.Searcher(MODEL, TEXTS, reranker=reranker, rerank_depth=6).search(queries, 3)
    assert results.pop() == []
    for query, hits in zip(queries, results, strict=False):
        candidates = np.argsort(-cosines(query, TEXTS))[:6]
        scores = np.full(len(TEXTS), -np.inf)
        scores[candidates] = [answer["value"] for answer in reranker.predict([(query, TEXTS[n]) for n in candidates])]
        assert_ranked_by(hits, scores, 3)


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (None, "has no head"),
        (Classify("classify", labels=("a", "b"), any_texts=True), "no single score"),
        (Regress("regress"), "single texts"),
    ],
)
def test_a_reranker_that_is_no_cross_encoder_is_refused(tmp_path, task, cause):
    with pytest.raises(lmjax.UserError, match=f"`reranker` is not a cross-encoder: .*{cause}"):
        lmjax.Searcher("bm25", TEXTS, reranker=transformer(tmp_path, task))


def test_an_encoder_that_is_no_embedder_runs_with_a_warning(tmp_path, caplog):
    ((hit,),) = lmjax.Searcher(transformer(tmp_path), TEXTS[:3]).search(TEXTS[1:2], 1)
    assert hit.id == "1"
    assert caplog.text.count("not trained as an embedder") == 1


def test_documents_may_be_a_data_frame_a_stream_or_a_path(tmp_path):
    (tmp_path / "a.txt").write_text("goat\nwhale\n")
    frame = pd.DataFrame({"note": ["whale", "whale"], "text": ["goat", "whale"]})
    for documents, expected in [
        (frame, "1"),
        (iter([(7, "whale")]), "7"),
        (tmp_path, "a.txt"),
        (tmp_path / "a.txt", "2"),
    ]:
        assert [hit.id for hit in lmjax.Searcher("bm25", documents).search(["whale"])[0]] == [expected]


@pytest.mark.parametrize(
    ("documents", "is_tokenized"), [(["w5"] * 6, False), (["w5 " * 51], False), (["w5," * 40], True)]
)
def test_too_many_passages_are_refused_before_any_is_embedded(documents, is_tokenized, monkeypatch):
    monkeypatch.setattr(passages, "MAX_PASSAGES", 5)
    if not is_tokenized:
        monkeypatch.setattr(passages, "_split_documents", None)
    embedded = spy_on_embedding(MODEL, monkeypatch)
    with pytest.raises(lmjax.UserError, match=r"over 5 passages.*\.parquet file with `lmjax embed`"):
        lmjax.Searcher(MODEL, documents)
    assert embedded == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lmjax.Searcher("bm25", []), "collection is empty"),
        (lambda: lmjax.Searcher("bm25", ["", " "]), "collection is empty"),
        (lambda: lmjax.Searcher("bm25", [(1, "goat"), ("1", "barn")]), "id '1' is repeated"),
        (lambda: lmjax.Searcher("bm25", ["goat", None]), "Document 1 is None"),
        (lambda: lmjax.Searcher("bm25", TEXTS, hybrid=True), "Give an embedder"),
        (lambda: lmjax.Searcher("bm25", TEXTS, dimensions=4), "Leave out `dimensions`"),
        (lambda: lmjax.Searcher(MODEL, TEXTS, dimensions=9), "from 1 to 8"),
        (lambda: lmjax.Searcher(TEXTS, MODEL), "takes a Model or its name"),
        (lambda: lmjax.Searcher("bm25", TEXTS).search("w5"), "not one string"),
        (lambda: lmjax.Searcher("bm25", TEXTS).search(["w5"], top_k=0), "`top_k=0`"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(lmjax.UserError, match=message):
        call()
