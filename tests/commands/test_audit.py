import json
import random
from dataclasses import replace

import numpy as np
import pytest

import lmjax
from lmjax.data.tables.reader import read_table
from lmjax.finetuning.duplicates import hash_texts, pack_hashes
from tests.support import TOPICS, read_rows, sentence, write_rows

HEADER = ["id", "text", "label", "doubt"]
CHANGED = {"7": "farm", "20": "sea", "33": "sky"}
"""The ids of the rows whose label is wrong, with their true labels."""


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    """A file of word vectors, in which each topic's words lie close together."""
    rng = np.random.default_rng(0)
    lines = [
        " ".join([word, *map(str, np.eye(4)[topic] + rng.normal(size=4) / 10)])
        for topic, words in enumerate(TOPICS.values())
        for word in words
    ]
    path = tmp_path_factory.mktemp("vectors") / "vectors.txt"
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture
def rows():
    rng = random.Random(0)
    topics = list(TOPICS)
    rows = [[str(number), sentence(rng, topics[number % 3]), topics[number % 3], "=mine"] for number in range(45)]
    for number, topic in CHANGED.items():
        rows[int(number)][1:3] = [sentence(rng, topic), topics[topics.index(topic) - 1]]
    return rows


def audit(model, path, **settings):
    return list(lmjax.run(lmjax.AuditConfig(model=str(model), data=str(path), **settings)))


def test_wrong_labels_come_first_with_the_true_ones_and_the_users_columns(cli, vectors, rows, tmp_path):
    write_rows(tmp_path / "t.csv", [HEADER, *rows, ["45", "", "sea", ""], ["46", "The goat.", "", ""]])
    status, (result,), log = cli(
        f"audit --model={vectors} --task=classify --data=t.csv --skip_unlabelled --output=o.csv"
    )
    left_out = {"empty_text": 1, "unlabelled": 1}
    assert status == 0 and "suggestion" in log
    assert result == {"examples": 45, "doubtful": 3, "not_judged": 0, "cut": 0, "left_out": left_out, "output": "o.csv"}

    header, *ranked = read_rows(tmp_path / "o.csv")
    assert header == [*HEADER, "suggestion", "doubt_2", "source"]
    assert {row[0]: row[4] for row in ranked[:3]} == CHANGED
    assert sorted(row[:3] for row in ranked[:45]) == sorted(row[:3] for row in rows)
    assert {row[3] for row in ranked[:45]} == {"'=mine"}
    assert [row[6] for row in ranked] == [f"t.csv, line {int(row[0]) + 2}" for row in ranked]
    doubts = [float(row[5]) for row in ranked[:45]]
    assert doubts == sorted(doubts, reverse=True) and doubts[2] > 0.5 > doubts[3]
    assert [[row[0], *row[4:6]] for row in ranked[45:]] == [["45", "", ""], ["46", "", ""]]


def test_every_format_holds_the_rows_that_are_printed(cli, vectors, rows, tmp_path):
    (tmp_path / "t.json").write_text(json.dumps([dict(zip(HEADER, row, strict=True)) for row in rows]))  # one line
    _, printed, _ = cli(f"audit --model={vectors} --data=t.json")
    assert {row["id"]: row["suggestion"] for row in printed[:3]} == CHANGED and len(printed) == 45
    for name in ("o.xlsx", "o.parquet", "o.jsonl"):
        cli(f"audit --model={vectors} --data=t.json --output={name}")
        written = [row.cells for row in read_table(tmp_path / name, ["id", "suggestion"])]
        assert written == [(row["id"], row["suggestion"]) for row in printed]


def test_a_file_that_is_no_table_gives_its_texts_and_labels(vectors, rows, tmp_path):
    (tmp_path / "t.txt").write_text("".join(f"__label__{label} {text}\n" for _, text, label, _ in rows))
    first = audit(vectors, tmp_path / "t.txt")[0]
    assert list(first) == ["text", "label", "suggestion", "doubt", "source"]
    assert first["text"] in [rows[int(number)][1] for number in CHANGED]


def test_a_label_with_one_text_is_named_and_neither_judged_nor_suggested(cli, vectors, rows, tmp_path):
    write_rows(tmp_path / "t.csv", [HEADER, *[["x", "A whale", "see", ""]] * 2, *rows])
    _, printed, log = cli(f"audit --model={vectors} --data=t.csv")
    assert [(row["id"], row["suggestion"], row["doubt_2"]) for row in printed[-2:]] == [("x", "sea", None)] * 2
    assert "'see'" in log and {row["suggestion"] for row in printed} == set(TOPICS)


def test_pairs_are_judged_by_how_their_texts_compare(vectors, tmp_path):
    rng = random.Random(0)
    topics = [rng.choices(list(TOPICS), k=2) for _ in range(60)]
    rows = [[sentence(rng, a), sentence(rng, b), int((a == b) != (n == 9))] for n, (a, b) in enumerate(topics)]
    path = write_rows(tmp_path / "t.csv", [["text", "other", "label"], *rows])
    first, second, *_ = audit(vectors, path, text_pair="other")
    assert first["source"].endswith("line 11") and first["doubt"] > 0.5 > second["doubt"]


def test_rows_that_the_model_was_trained_on_are_not_judged(vectors, rows, tmp_path):
    model = lmjax.load(vectors)
    path = write_rows(tmp_path / "t.csv", [HEADER, ["x", "The COMET, again", "sea", ""], *rows])
    for name, texts in {"one": ["the comet, again"], "most": [row[1] for row in rows]}.items():
        description = replace(model.description, trained_texts=pack_hashes(hash_texts([text]) for text in texts))
        lmjax.Model(description, model.tokenizer, model.weights, "float32").save(tmp_path / name)
    last = audit(tmp_path / "one", path)[-1]
    assert (last["id"], last["suggestion"], last["doubt_2"]) == ("x", None, None)
    with pytest.raises(lmjax.UserError, match="fine-tuned on 45 of the 46 rows"):
        audit(tmp_path / "most", path)


@pytest.mark.parametrize(
    ("flags", "labels", "cause"),
    [
        ("--task=ner", "aabb", "--task=classify"),
        ("", "aaaa", "only the label 'a'"),
        ("", "aabc", "two labels need two different texts"),
        ("", ["a", "b", "a", ""], "--skip_unlabelled"),
        ("--label_separator=;", ["a;b", "a", "b", "b"], "several labels"),
        ("--output=o.txt", "aabb", "End its name in .csv"),
        ("--output=t.csv --overwrite", "aabb", "would be lost"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_loaded(cli, tmp_path, flags, labels, cause):
    write_rows(tmp_path / "t.csv", [["text", "label"], *([f"text {n}", label] for n, label in enumerate(labels))])
    status, _, log = cli(f"audit --model=./absent --data=t.csv {flags}")
    assert status == 2 and cause in log
