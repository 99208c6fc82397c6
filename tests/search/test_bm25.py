import bm25s
import numpy as np
import pytest
import Stemmer

import lmjax
from lmjax.search import bm25

DOCUMENTS = [
    "The goats were running to the barn, and a goat ran back.",
    "A whale runs from the harbour's storms in 1851.",
    "Farmers harvest the meadow; x marks the café.",
    "It is in there.",
]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LMJAX_CACHE", str(tmp_path))
    return tmp_path


def found(documents, query):
    return [hit.id for hit in lmjax.Searcher("bm25", documents, cache=False).search([query])[0]]


@pytest.mark.parametrize("query", ["running goats", "the storm of 1851", "CAFÉ farmer farmer"])
def test_scores_are_those_of_bm25s_and_a_document_without_a_shared_word_is_no_hit(query):
    def tokenize(texts):
        return bm25s.tokenize(texts, stemmer=Stemmer.Stemmer("english"), return_ids=False, show_progress=False)

    reference = bm25s.BM25()
    reference.index(tokenize(DOCUMENTS), show_progress=False)
    expected = reference.get_scores(tokenize([query])[0])

    (hits,) = lmjax.Searcher("bm25", DOCUMENTS).search([query])
    assert [int(hit.id) for hit in hits] == [index for index in np.argsort(-expected) if expected[index] > 0]
    assert [hit.score for hit in hits] == pytest.approx([expected[int(hit.id)] for hit in hits])


@pytest.mark.parametrize("query", ["", "the of", "zebra", "?"])
def test_a_query_without_a_known_word_has_no_hits(query):
    assert found(DOCUMENTS, query) == []
    assert found(["It is.", "?"], query) == []


@pytest.mark.parametrize(
    ("documents", "query"),
    [
        (["今天天气很好", "我住在北京市中心"], "北京在哪里"),
        (["今天天气很好", "我的猫在睡觉"], "猫"),
        (["今天天气很好", "我用Python写程序"], "python"),
        (["きょうはあめです", "コンピューターゲームがすき"], "ゲーム"),
        (["วันนี้ฝนตก", "ฉันชอบกินข้าวผัด"], "ข้าวผัด"),
        (["오늘 비가 온다", "나는 서울에서 산다"], "서울"),
        (["आज मौसम अच्छा", "मेरी किताब नई"], "किताब"),
        (["a bar", "un cafe\u0301"], "café"),
    ],
)
def test_other_scripts_are_found(documents, query):
    assert found(documents, query) == ["1"]


def test_a_second_search_counts_no_words_and_a_damaged_index_is_built_again(cache, monkeypatch):
    expected = lmjax.Searcher("bm25", DOCUMENTS).search(["goat"])
    with monkeypatch.context() as patch:
        patch.setattr(bm25, "_build_index", None)
        assert lmjax.Searcher("bm25", DOCUMENTS).search(["goat"]) == expected

    (scores,) = cache.rglob("scores.npy")
    scores.write_bytes(scores.read_bytes()[:-40] + bytes(40))
    assert lmjax.Searcher("bm25", DOCUMENTS).search(["goat"]) == expected


def test_only_the_last_few_collections_keep_their_index(cache, monkeypatch):
    monkeypatch.setattr(bm25, "_KEPT_INDEXES", 2)
    for document in DOCUMENTS:
        lmjax.Searcher("bm25", [document])
    assert len(list(cache.rglob("scores.npy"))) == 2
