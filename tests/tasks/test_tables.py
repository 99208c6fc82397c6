import json
import random

import numpy as np
import pytest

import lmjax
from lmjax import UserError
from lmjax.data.tables.csv_format import csv_lines
from tests.promises.interface import assert_has_pinned_keys
from tests.support import TOPICS, evaluate, predict, read_rows, report_of, rescore, sentence, tensors, write_rows

sklearn = pytest.importorskip("sklearn.metrics")


def topical(count, seed=0):
    rng = random.Random(seed)
    chosen = [rng.sample(list(TOPICS), rng.randint(0, 2)) for _ in range(count)]
    return [(" ".join(rng.choice(TOPICS[topic]) for topic in topics) + " left", topics) for topics in chosen]


@pytest.mark.parametrize(
    ("header", "cells", "flags"),
    [
        (["label"], lambda topics: [json.dumps(topics)], {}),
        (["label"], lambda topics: ["; ".join(topics)], {"label_separator": ";"}),
        (list(TOPICS), lambda topics: [int(x in topics) for x in TOPICS], {"label_columns": tuple(TOPICS)}),
    ],
    ids=["lists", "separator", "columns"],
)
def test_several_labels_are_learned_however_they_are_written(train, tmp_path, header, cells, flags):
    data = write_rows(tmp_path / "a.csv", [["text", *header], *([text, *cells(x)] for text, x in topical(200))])
    result = train("classify", data, flags | {"pooling": "mean"})
    assert_has_pinned_keys("finetune classify, several labels", result)
    assert (result["accuracy"], result["f1"], list(result["classes"])) == (100, 100, list(TOPICS))
    both, none = lmjax.load(result["model"]).predict(["goat comet left", "left"])
    assert (sorted(both["labels"]), len(both["scores"]), none) == (["farm", "sky"], 2, {"labels": [], "scores": []})
    predict(result["model"], data, output=str(tmp_path / "out.csv"))
    assert rescore("classify", data, tmp_path / "out.csv", **flags)["accuracy"] == 100


def test_windows_find_what_cutting_loses(train, tmp_path, caplog):
    rng = random.Random(0)
    rows = [("the " * 32 + " ".join(rng.choices(TOPICS[x], k=9)), x) for x in rng.choices(list(TOPICS), k=200)]
    data = write_rows(tmp_path / "a.csv", [("text", "label"), *rows])
    result = train("classify", data, {"windows": True, "pooling": "mean"})
    assert (result["accuracy"], result["examples"]) == (100, 20) and "were cut" not in caplog.text
    assert evaluate(result["model"], data, windows=False)["accuracy"] < 50
    assert "200 of 200 texts are longer than 32 tokens" in caplog.text


def test_class_weights_move_a_guess_from_the_labels_shares_to_even_odds(train, tmp_path):
    data = write_rows(tmp_path / "a.csv", [("text", "label"), *[("goat", "common")] * 80, *[("goat", "rare")] * 20])
    runs = [
        train("classify", data, {"class_weights": on, "eval_data": str(data), "train.batch_size": 100})
        for on in (False, True)
    ]
    scores = [lmjax.load(run["model"]).predict(["goat"])[0]["score"] for run in runs]
    assert scores == pytest.approx([0.8, 0.5], abs=0.02)


def test_the_report_has_each_class_a_picture_and_the_worst_errors_as_text(finetuned, tmp_path):
    rows = [("=comet orbit", "farm"), ("The whale.", "sea"), ("The goat.", "farm"), ('-anchor, "é"', "sky")]
    data = write_rows(tmp_path / "a.csv", [("body", "topic"), *rows])
    scores = evaluate(finetuned, data, report=str(tmp_path / "report"))
    predicted = [answer["label"] for answer in predict(finetuned, data)]
    expected = sklearn.classification_report([x for _, x in rows], predicted, output_dict=True, zero_division=0)
    for label, precision, recall, _, support in read_rows(tmp_path / "report" / "classes.csv")[1:]:
        assert [float(precision), float(recall)] == pytest.approx(
            [100 * expected[label][x] for x in ("precision", "recall")]
        )
        assert int(support) == scores["classes"][label]["support"] == expected[label]["support"]
    errors = read_rows(tmp_path / "report" / "errors.csv")[1:]
    wrong = {text for (text, label), found in zip(rows, predicted, strict=True) if label != found}
    assert {row[0].removeprefix("'") for row in errors} == wrong and "'=comet orbit" in [row[0] for row in errors]
    assert float(errors[0][3]) >= float(errors[1][3]) and errors[0][4].startswith(f"{data}, line")
    assert (tmp_path / "report" / "confusion.png").read_bytes().startswith(b"\x89PNG")
    assert (
        rescore("classify", data, tmp_path / "report" / "predictions.csv", text="body", label="topic")["f1"]
        == scores["f1"]
    )
    with pytest.raises(UserError, match="Give a new folder"):
        evaluate(finetuned, data, report=str(tmp_path))


def test_only_text_that_a_spreadsheet_would_run_is_escaped():
    lines = "".join(csv_lines([["=1+1", " @x", "+a", "\tb", "a=b", "", -1.5]]))
    assert lines == "\ufeff'=1+1,' @x,'+a,'\tb,a=b,,-1.5\r\n"


def test_lora_changes_only_the_matrices_by_its_rank_and_saves_a_plain_model(train, encoder, tmp_path):
    rng = random.Random(0)
    data = write_rows(tmp_path / "a.csv", [("text", "label"), *((sentence(rng, x), x) for x in list(TOPICS) * 50)])
    result = train("classify", data, {"lora": 2, "train.checkpoint_every": 400}, steps=400)
    model = lmjax.load(result["model"])
    assert set(model.weights) == {"encoder", "pooler", "head"} and evaluate(result["model"], data)["accuracy"] == 100
    before, after = tensors(lmjax.load(encoder).params), tensors(model.params)
    ranks = {name: np.linalg.matrix_rank(np.atleast_2d(after[name] - before[name]), 1e-4) for name in before}
    assert ranks == {name: 2 if name.endswith("kernel") else 0 for name in before}
    checkpoint = lmjax.load(report_of(result).parent / "checkpoints" / "400")
    np.testing.assert_allclose(checkpoint.embed(["goat"]), model.embed(["goat"]), atol=1e-6)


def test_early_stopping_saves_the_best_epochs_model(train, tmp_path):
    rng = random.Random(0)
    rows = [(sentence(rng, topic), topic) for topic in list(TOPICS) * 32]
    data = write_rows(tmp_path / "a.csv", [("text", "label"), *rows])
    wrong = write_rows(tmp_path / "b.csv", [("text", "label"), *((text, "sea") for text, _ in rows[::3])])
    result = train("classify", data, {"eval_data": str(wrong), "train.patience": 2})
    assert result["step"] == result["best_step"] + 2 * 3
    assert evaluate(result["model"], wrong)["eval_loss"] == pytest.approx(result["eval_loss"], abs=1e-6)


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


def test_lists_are_read_as_json_pandas_and_people_write_them(tmp_path):
    cells = ['["a", "b"]', "['a' 'b']", "['a', \"b\"]", "[a, b]", "a", "", "[]"]
    data = write_rows(tmp_path / "a.csv", [("text", "label"), *(("goat", cell) for cell in cells)])
    assert lmjax.run(lmjax.InspectConfig(task="classify", data=str(data)))["labels"] == {"a": 5, "b": 4}


def test_a_file_of_predictions_is_matched_by_value_and_must_be_in_order(tmp_path, caplog):
    data = write_rows(tmp_path / "a.csv", [("text", "label"), ("a", -1), ("b", 0), ("c", 0), ("d", 0)])
    rows = [("a", "-1.0"), ("b", "0.0"), ("c", "0"), ("d", "n/a")]
    scores = rescore("classify", data, write_rows(tmp_path / "b.csv", [("text", "prediction"), *rows]))
    assert (scores["accuracy"], scores["f1"]) == (75, pytest.approx(90)) and "such as 'n/a'" in caplog.text
    with pytest.raises(UserError, match="Keep the rows in order"):
        rescore("classify", data, write_rows(tmp_path / "b.csv", [("text", "prediction"), *rows[::-1]]))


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


def test_all_labels_that_look_alike_are_named(tmp_path, caplog):
    data = write_rows(
        tmp_path / "a.csv", [("text", "label"), *enumerate(["no go", "no-go", "no_go", "1", "1.0", "hay"])]
    )
    lmjax.run(lmjax.InspectConfig(task="classify", data=str(data)))
    assert "'1' and '1.0'; 'no go' and 'no-go' and 'no_go' count as different" in caplog.text
