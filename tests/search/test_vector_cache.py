from dataclasses import dataclass

import numpy as np
import pytest

import lmjax
from lmjax.models.embedder_config import Prompt
from lmjax.search import vector_cache
from tests.search.tiny_models import TABLE, WORDS, random_texts, spy_on_embedding, word_model

TEXTS = random_texts(12)
MODEL = word_model()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LMJAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_changed_collection_embeds_only_what_changed_and_each_text_once(monkeypatch):
    lmjax.Searcher(MODEL, TEXTS)
    changed = [*TEXTS[::-2], "w5 w6", "w5 w6"]
    (expected,) = lmjax.Searcher(MODEL, changed, cache=False).search(["w7"])

    embedded = spy_on_embedding(MODEL, monkeypatch)
    (hits,) = lmjax.Searcher(MODEL, changed).search(["w7"])
    assert embedded == ["w5 w6"]
    assert [hit.id for hit in hits] == [hit.id for hit in expected]
    assert [hit.score for hit in hits] == pytest.approx([hit.score for hit in expected], abs=1e-6)


@pytest.mark.parametrize(
    ("changes", "is_reused"),
    [
        ({}, True),
        ({"similarity": "dot", "truncate_dim": 4, "prompts": (Prompt("query", "w5 "),)}, True),
        ({"table": TABLE + np.float32(1e-3)}, False),
        ({"words": WORDS[::-1]}, False),
        ({"prompts": (Prompt("document", "w5 "),)}, False),
        ({"normalize": True}, False),
        ({"max_length": 11}, False),
        ({"dtype": "bfloat16"}, False),
    ],
)
def test_vectors_are_reused_exactly_if_the_model_would_compute_the_same(changes, is_reused, monkeypatch):
    lmjax.Searcher(MODEL, TEXTS, dimensions=2)
    other = word_model(**changes)
    spy_on_embedding(other, monkeypatch, fail_after=0)
    try:
        lmjax.Searcher(other, TEXTS)
        has_embedded = False
    except KeyboardInterrupt:
        has_embedded = True
    assert has_embedded != is_reused


def test_a_new_setting_with_a_default_changes_no_key():
    @dataclass
    class Later:
        width: int = 100
        new_setting: bool = False

    assert vector_cache._changed_fields(Later(width=8)) == vector_cache._changed_fields(lmjax.VectorsConfig(width=8))


def test_an_interrupted_search_keeps_what_it_had_embedded(monkeypatch):
    monkeypatch.setattr(vector_cache, "_CPU_TEXTS_PER_WRITE", 4)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before = spy_on_embedding(MODEL, patch, fail_after=8)
        lmjax.Searcher(MODEL, TEXTS)
    after = spy_on_embedding(MODEL, monkeypatch)
    lmjax.Searcher(MODEL, TEXTS)
    assert len(after) == 4
    assert sorted(before + after) == sorted(TEXTS)


def test_the_cache_holds_no_word_or_id_of_a_document(cache):
    documents = {"ticket-of-zoe": "w5 confidential salary " * 9}
    lmjax.Searcher(MODEL, documents, hybrid=True, cache=False)
    assert not cache.exists()

    lmjax.Searcher(MODEL, documents, hybrid=True).search(["salary"])
    stored = b"".join(path.read_bytes() for path in cache.rglob("*") if path.is_file())
    assert stored
    assert [word for word in (b"zoe", b"confident", b"salar") if word in stored] == []


def test_a_search_works_where_no_cache_can_be_written(cache, caplog):
    cache.write_text("This is a file.")
    (hits,) = lmjax.Searcher(MODEL, TEXTS, hybrid=True).search([TEXTS[3]], top_k=1)
    assert [hit.id for hit in hits] == ["3"]
    assert "cannot be used" in caplog.text
