import random

import pytest

import lmjax
from lmjax import UserError
from lmjax.data.tables.csv_format import csv_lines
from tests.support import TOPICS, evaluate, predict, read_rows, write_rows


def test_windows_find_what_cutting_loses(train, tmp_path, caplog):
    rng = random.Random(0)
    rows = [("the " * 32 + " ".join(rng.choices(TOPICS[x], k=9)), x) for x in rng.choices(list(TOPICS), k=200)]
    data = write_rows(tmp_path / "a.csv", [("text", "label"), *rows])
    result = train("classify", data, {"windows": True, "pooling": "mean"})
    assert (result["accuracy"], result["examples"]) == (100, 20) and "were cut" not in caplog.text
    assert evaluate(result["model"], data, windows=False)["accuracy"] < 50
    assert "200 of 200 texts are longer than 32 tokens" in caplog.text


def test_only_text_that_a_spreadsheet_would_run_is_escaped():
    lines = "".join(csv_lines([["=1+1", " @x", "+a", "\tb", "a=b", "", -1.5]]))
    assert lines == "\ufeff'=1+1,' @x,'+a,'\tb,a=b,,-1.5\r\n"


def test_snlis_rows_without_an_agreed_label_are_skipped_and_counted(train, tmp_path, caplog):
    rows = [
        ("gold_label", "sentence1", "sentence2"),
        *((x, '"goat', "barn") for x in ["neutral", "-", "entailment", "-"]),
    ]
    for split in ("train", "dev"):
        (tmp_path / f"snli_1.0_{split}.txt").write_text("".join("\t".join(row) + "\n" for row in rows))
    result = lmjax.run(lmjax.InspectConfig(task="mnli", data=str(tmp_path)))
    assert (result["labels"], result["left_out"]) == ({"neutral": 1, "entailment": 1}, {"no_agreed_label": 4})
    assert "no agreed label (4)" in caplog.text


def test_inspect_counts_labels_cuts_and_duplicates(encoder, tmp_path, caplog):
    write_rows(
        tmp_path / "train.csv", [("Text", "Label"), ("goat", "a"), ("goat", "a"), ("goats " * 20, "b"), ("sea", "A")]
    )
    write_rows(tmp_path / "dev.csv", [("Text", "Label"), (" GOAT", "a"), ("barn", "b")])
    config = lmjax.InspectConfig(task="classify", data=str(tmp_path), model=str(encoder))
    result = lmjax.run(config)
    assert (result["examples"], result["labels"], result["dev_examples"]) == (4, {"a": 2, "b": 1, "A": 1}, 2)
    assert [result[name] for name in ("cut", "duplicates", "repeats")] == [1, 1, 1] and result["lengths"]["max"] == 40
    assert "'A' and 'a' count as different labels" in caplog.text
    alone = lmjax.run(lmjax.override(config, {"data": str(tmp_path / "train.csv"), "model": None}))
    assert (alone["examples"], alone["labels"], alone["lengths"]["max"]) == (4, result["labels"], 20)
    assert (result["unit"], alone["unit"]) == ("tokens", "words")


def test_a_flag_of_another_task_is_refused(train, table):
    with pytest.raises(UserError, match="`crf` has no meaning for the task classify"):
        train("classify", table, {"crf": True})


def test_an_empty_text_in_a_table_of_one_column_keeps_its_place(finetuned, tmp_path):
    (tmp_path / "a.csv").write_text('body\ngoat\n""\n\ncomet\n')
    predict(finetuned, tmp_path / "a.csv", output=str(tmp_path / "out.csv"))
    assert [(row[0], row[-1][-6:]) for row in read_rows(tmp_path / "out.csv")[1:]] == [
        ("goat", "line 2"),
        ("", "line 3"),
        ("", "line 4"),
        ("comet", "line 5"),
    ]
    with pytest.raises(UserError, match=r"cannot be written as \.conll"):
        predict(finetuned, tmp_path / "a.csv", output=str(tmp_path / "out.conll"))


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_rows_without_a_label_are_refused_or_if_asked_counted_and_passed_over(tmp_path, caplog, task):
    rows = [("text", "label"), ("goat", 1), ("sea", ""), ("barn", 2), ("moon", " "), ("hay", 1)]
    config = lmjax.InspectConfig(task=task, data=str(write_rows(tmp_path / "a.csv", rows)))
    with pytest.raises(UserError, match=r"line 3.*`skip_unlabelled`"):
        lmjax.run(config)
    assert lmjax.run(lmjax.override(config, {"skip_unlabelled": True}))["examples"] == 3
    assert "rows without a label (2)" in caplog.text and "line 3" in caplog.text
