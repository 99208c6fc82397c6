"""What a pretraining run trains on, holds out, leaves out and records. No model is trained."""

import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax import UserError
from lmjax.data.corpus.held_out import held_out_spans, move_to_end, spans_between
from lmjax.pretraining import text_corpus as corpus_module
from lmjax.pretraining.recipes.catalog import recipe_for
from lmjax.pretraining.sources import find_sources
from lmjax.tokenizers.word_tokenizer import WordTokenizer
from tests.support import numbered_tokenizer, tiny_elmo, tiny_pretraining
from tests.word_vectors.counting import stream

CZECH = "Dobrý den, potřebuji změnit účtování a přidat další řádek k faktuře.\n"


@pytest.fixture
def read(tmp_path):
    """Gives a run's tokens. By default the word "w7" has the id 7."""

    def read(train, changes=None, tokenizer=None):
        config = tiny_pretraining(train, tmp_path / "run", {"data.cache": str(tmp_path / "cache"), **(changes or {})})
        sources = find_sources(config)
        tokenizer = tokenizer or numbered_tokenizer(tmp_path, 3000)
        return sources.tokenize(lambda _: tokenizer)

    return read


def write_lines(path, numbers):
    """Each line is ten times one word."""
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"w{number} " * 10 + "\n\n" for number in numbers))
    return path


def test_a_frame_gives_the_tokens_of_its_json_lines(read, tmp_path):
    texts = [f"w{number} w7 w8\nw9 w{number}" for number in range(10, 50)]
    frame = pd.DataFrame({"id": range(41), "body": [*texts, None]})
    file = tmp_path / "corpus.jsonl"
    frame.to_json(file, orient="records", lines=True)
    changes = {"data.text_field": "body", "data.eval": frame[:10]}
    expected = read(file, changes)
    tokens = read(file, changes | {"data.train": frame})
    np.testing.assert_array_equal(tokens.train[0].ids, expected.train[0].ids)
    np.testing.assert_array_equal(tokens.train[0].documents, expected.train[0].documents)
    np.testing.assert_array_equal(tokens.held_out[0].ids, expected.train[0].ids[:50])
    assert tokens.report["left_out"] == {"empty_text": 1}


def begin_run(workdir, record):
    (workdir / "checkpoints" / "1").mkdir(parents=True)
    (workdir / "run.json").write_text(json.dumps(record))


def test_whole_sentences_are_held_out_from_all_over_the_corpus(read, tmp_path):
    (train,), (held_out,), report = read(write_lines(tmp_path / "a.txt", range(5, 3000)))
    assert Counter([*train.ids.tolist(), *held_out.ids.tolist()]) == dict.fromkeys(range(5, 3000), 10)
    assert not set(train.ids) & set(held_out.ids)
    assert len(held_out) == pytest.approx(0.02 * 29_950, rel=0.1)
    assert set(held_out.ids // 750) == {0, 1, 2, 3}
    assert report == {"left_out": {}, "eval_overlap": 0}
    for part in (train, held_out):
        jumps = np.flatnonzero(np.diff(part.ids.astype(int)) > 1) + 1
        assert part.documents.tolist() == [0, *jumps]


@given(st.lists(st.integers(1, 4000), min_size=1, max_size=9))
def test_moving_the_held_out_tokens_loses_none_and_joins_no_documents(lengths):
    whole = stream(np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1]))
    spans = held_out_spans(whole)
    ids = whole.ids.copy()
    move_to_end(ids, spans)
    assert sorted(ids) == whole.ids.tolist()
    documents = whole.document_starts_in([*spans_between(spans, len(whole)), *spans])
    assert all((np.diff(document) == 1).all() for document in np.split(ids, documents[1:]))
    assert set(whole.documents) <= set(ids[documents])


def test_a_sample_of_tokens_comes_from_all_over_the_stream():
    sample = stream([range(100_000)]).sample(2000)
    assert 1900 < len(sample) <= 2000
    assert set(sample.ids // 10_000) == set(range(10))


def test_a_file_that_is_scored_is_not_trained_on(read, tmp_path):
    write_lines(tmp_path / "text/train.txt", range(5, 20))
    valid = write_lines(tmp_path / "text/valid.txt", range(20, 30))
    (train,), (held_out,), report = read(tmp_path / "text", {"data.eval": str(valid)})
    assert (set(train.ids), set(held_out.ids)) == (set(range(5, 20)), set(range(20, 30)))
    assert report == {"left_out": {"eval_files_in_train": 1}, "eval_overlap": 0}


def test_the_result_says_how_much_of_the_scored_text_was_trained_on(read, tmp_path):
    train = write_lines(tmp_path / "train.txt", range(5, 23))
    valid = write_lines(tmp_path / "valid.txt", range(20, 30))
    assert read(train, {"data.eval": str(valid)}).report["eval_overlap"] == 30
    assert read(train, {"data.eval": str(train)}).report["eval_overlap"] == 100


def test_a_repeated_passage_is_found_in_text_without_sentences(read, tmp_path):
    for name, numbers in {"train.txt": range(5, 1000), "valid.txt": range(700, 1700)}.items():
        (tmp_path / name).write_text(" ".join(f"w{number}" for number in numbers))
    report = read(tmp_path / "train.txt", {"data.eval": str(tmp_path / "valid.txt")}).report
    assert report["eval_overlap"] == pytest.approx(30, abs=1.5)


def test_what_is_left_out_is_counted_also_from_the_cache(read, tmp_path):
    write_lines(tmp_path / "text/a.txt", range(5, 20))
    (tmp_path / "text/b.txt").write_text("\n")
    (tmp_path / "text/c.jsonl").write_text('{"text": null}\n{"text": "w5 é w6"}\n{"text": " "}\n')
    page = "<page><title>w5</title><ns>1</ns><revision><text>w6</text></revision></page>"
    (tmp_path / "text/d.xml").write_text(f"<mediawiki>{page * 3}</mediawiki>")
    expected = {"empty_files": 1, "empty_text": 2, "non_article_pages": 3, "unknown_tokens": 1}
    assert read(tmp_path / "text").report["left_out"] == read(tmp_path / "text").report["left_out"] == expected


@pytest.mark.parametrize("name", ["ids.bin", "starts.bin", "documents.bin"])
def test_cached_tokens_with_a_stretch_of_zeros_are_made_again(read, tmp_path, name):
    path = write_lines(tmp_path / "a.txt", range(5, 3000))
    expected = [array.tolist() for array in vars(read(path).train[0]).values()]
    (file,) = (tmp_path / "cache").rglob(name)
    data = file.read_bytes()
    file.write_bytes(data[:8] + bytes(16) + data[24:])
    assert [array.tolist() for array in vars(read(path).train[0]).values()] == expected


def test_a_vocabulary_is_learned_from_all_over_many_files(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_module, "_MIN_SAMPLED_FILES", 10)
    for number in range(40):
        write_lines(tmp_path / f"text/{number:02}.txt", [number] * 1000)
    (text,) = find_sources(tiny_pretraining(tmp_path / "text", tmp_path / "run")).train
    sample = list(text.sample(10_000))
    assert sum(map(len, sample)) <= 10_000
    assert {paragraph.split()[0] for paragraph in sample} == {f"w{number}" for number in range(0, 40, 4)}


def test_a_run_records_its_encodings_and_keeps_them(tmp_path, monkeypatch):
    (tmp_path / "czech.txt").write_bytes(CZECH.encode("cp1250") * 20)
    config = tiny_pretraining(tmp_path / "czech.txt", tmp_path / "run")
    with recipe_for(config).open_workdir() as workdir:
        workdir.claim()
        (workdir.path / "checkpoints" / "1").mkdir(parents=True)
    data = json.loads((tmp_path / "run/run.json").read_text())["data"]
    assert (data["rules_version"], data["held_out"], [*data["encodings"].values()]) == (2, "spread", [{"0": "cp1250"}])
    monkeypatch.setattr("lmjax.data.text_encoding._encoding_of_sample", lambda *_: "cp1251")
    assert next(find_sources(config).train[0].read()) == CZECH.strip()


def test_a_run_of_the_first_release_keeps_its_encoding_its_markup_and_its_split(read, tmp_path):
    (tmp_path / "text").mkdir()
    (tmp_path / "text/a.txt").write_bytes("účtování\n".encode("cp1250") * 100)
    (tmp_path / "text/b.html").write_text("<p>ferry</p>\n" * 100)
    with pytest.raises(UserError, match="XML or HTML"):
        read(tmp_path / "text")
    begin_run(tmp_path / "run", {"version": 1})
    tokenizer = WordTokenizer(["úètování", "ferry", "p", "<", ">", "/"], lowercase=True, any_script=False)
    tokens = ["úètování"] * 100 + "< p > ferry < / p >".split() * 100
    (train,), (held_out,), _ = read(tmp_path / "text", tokenizer=tokenizer)
    assert (tokenizer.pieces(train.ids), tokenizer.pieces(held_out.ids)) == (tokens[:-18], tokens[-18:])
    scored = shutil.copy(tmp_path / "text/a.txt", tmp_path / "text/c.txt")
    assert len(read(tmp_path / "text", {"data.eval": str(scored)}, tokenizer).train[0]) == 1000


def test_an_elmo_run_of_the_first_release_keeps_its_words(tmp_path):
    clause = "วันนี้อากาศดีมากเราจะไปเที่ยวทะเล"
    (tmp_path / "thai.txt").write_text(f"{clause}\n\n" * 50)
    begin_run(tmp_path / "run", {"version": 1})
    recipe = recipe_for(tiny_elmo(tmp_path / "thai.txt", tmp_path / "run"))
    stored = WordTokenizer([clause], lowercase=False, spelled=True, treebank=True, any_script=False)
    train, held_out, _ = recipe.spell_texts(stored)
    assert stored.pieces(train.targets[train.ids]) == ["[CLS]", clause] * 45
    assert len(held_out) == 10
