"""Tables as people have them. The expected values are those of `clean.csv`: three rows on billing and three on bugs."""

import json
import logging
import shutil
from unittest.mock import ANY

import numpy as np
import openpyxl
import pytest

import lmjax
from lmjax import UserError
from lmjax.data.reading import ReadingContext
from lmjax.tasks.base.inputs import read_inputs
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.catalog import TASKS
from tests.support import evaluate, predict, read_rows, rescore, tiny_finetuning, write_rows

CLEAN = {"billing": 3, "bug": 3}


def inspect(data, task="classify", **settings):
    return lmjax.run(lmjax.InspectConfig(task=task, data=str(data), **settings))


@pytest.mark.parametrize(
    ("name", "settings", "left_out"),
    [
        ("clean.csv", {}, {}),
        ("fasttext.txt", {}, {}),
        ("folder_per_class", {}, {}),
        ("no_header.csv", {"text": "2", "label": "1"}, {}),
        ("two_train_files", {}, {}),
        ("two_train_files/train*.csv", {}, {}),
        ("lookalike_labels.csv", {}, {}),
        ("empty_text.csv", {}, {"empty_text": 2}),
    ],
)
def test_each_table_gives_the_rows_of_the_clean_one(cases, tmp_path, name, settings, left_out):
    result = inspect(cases / "tables" / name, output=str(tmp_path / "rows.csv"), **settings)
    assert (result["examples"], result["labels"], result["left_out"]) == (6, CLEAN, left_out)
    assert sorted(read_rows(tmp_path / "rows.csv")[1:]) == sorted(read_rows(cases / "tables/clean.csv")[1:])


def test_a_table_without_a_header_asks_for_numbers(cases):
    with pytest.raises(UserError, match=r"no header.*`text=2` `label=1`"):
        inspect(cases / "tables/no_header.csv")


def test_a_code_page_is_recognised(cases):
    assert inspect(cases / "tables/czech_cp1250.csv")["labels"] == {"účtování": 2, "potíže": 2}


def test_thousands_are_not_taken_for_decimals(cases):
    with pytest.raises(UserError, match="`decimal=comma` for the first"):
        inspect(cases / "tables/thousands.csv", "regress")
    values = inspect(cases / "tables/thousands.csv", "regress", decimal="comma")["values"]
    assert (values["min"], values["median"], values["max"]) == (400, 1200, 12000)


def test_merged_spellings_are_named_and_can_be_kept_apart(cases, caplog):
    with caplog.at_level(logging.INFO, "lmjax"):
        inspect(cases / "tables/lookalike_labels.csv")
    assert "'Billing' and 'BILLING' as 'billing'" in caplog.text
    apart = ("billing", "Billing", "BILLING", "bug", "Bug")
    found = inspect(cases / "tables/lookalike_labels.csv", labels=apart)["labels"]
    assert found == dict.fromkeys(apart, 1) | {"bug": 2}


def test_only_the_case_of_words_is_folded(tmp_path):
    labels = ["A", "a", "Co", "CO", "not bad", "not_bad", "ÉTÉ", "été", "été"]
    path = write_rows(tmp_path / "a.csv", [("text", "label"), *enumerate(labels)])
    assert inspect(path)["labels"] == dict.fromkeys(labels[:6], 1) | {"été": 3}


def test_several_labels_on_a_line_of_fasttext_are_several(tmp_path):
    (tmp_path / "a.txt").write_text("__label__a __label__Bug one\n\ntwo __label__bug\n__label__bug three\n")
    assert inspect(tmp_path / "a.txt")["labels"] == {"bug": 3, "a": 1}


def test_a_label_that_is_made_of_others_needs_the_flag(tmp_path):
    path = write_rows(tmp_path / "a.csv", [("text", "label"), *enumerate(["a", "b", "a;b", "a"])])
    with pytest.raises(UserError, match=r"`label_separator=';'`.*`label_separator=none`"):
        inspect(path)
    assert inspect(path, label_separator=";")["labels"] == {"a": 3, "b": 2}
    assert inspect(path, label_separator="none")["labels"] == {"a": 2, "b": 1, "a;b": 1}


def test_folders_of_classes_may_lie_in_folders_of_splits(cases, tmp_path):
    for split in ("train", "dev", "test"):
        shutil.copytree(cases / "tables/folder_per_class", tmp_path / split)
    shutil.copytree(cases / "tables/folder_per_class/bug", tmp_path / "train/unsup")
    (tmp_path / "train/urls_pos.txt").write_text("a list")
    result = inspect(tmp_path)
    assert (result["labels"], result["dev_examples"], result["left_out"]) == (CLEAN, 6, {"unused_files": 4})


@pytest.mark.parametrize(
    "parts",
    [
        ["train.csv", "train_2.csv"],
        ["train_part1.csv", "train_part2.csv"],
        ["train-00000-of-00002.csv", "train-00001-of-00002.csv"],
        ["train1.csv", "train2.csv"],
        ["tickets_train.csv", "tickets_train_2.csv"],
    ],
)
def test_numbered_parts_are_one_split_and_other_files_are_named(cases, tmp_path, caplog, parts):
    strays = ["train_old.csv", "notes.csv"]
    for name in [*parts, *strays, "dev.csv", "test.csv", "README.md"]:
        shutil.copy(cases / "tables/clean.csv", tmp_path / name)
    result = inspect(tmp_path)
    assert (result["train_examples"], result["dev_examples"]) == (12, 6)
    assert result["unused_files"] == sorted(str(tmp_path / name) for name in strays)
    assert "train_old.csv" in caplog.text


@pytest.mark.parametrize("names", [["train-v1.1.csv", "train-v1.2.csv"], ["train.csv", "train.tsv"]])
def test_two_versions_of_a_split_are_not_its_parts(cases, tmp_path, names):
    for name in names:
        shutil.copy(cases / "tables/clean.csv", tmp_path / name)
    with pytest.raises(UserError, match="look like the train split"):
        inspect(tmp_path)


def test_dev_rows_that_are_trained_on_are_counted_and_left_out_of_a_second_score(cases, pretrained, tmp_path, caplog):
    data = cases / "tables/leak"
    changes = {"text": "text", "label": "label", "train.steps": 2}
    result = lmjax.run(tiny_finetuning(pretrained, data, tmp_path, changes))
    assert (result["duplicates"], result["examples"]) == (2, 3)
    assert "2 of the 3 scored examples" in caplog.text
    (answer,) = lmjax.load(tmp_path).predict(["The page will not load"])
    others = result["without_duplicates"]
    assert (others["examples"], others["accuracy"]) == (1, 100 * (answer["label"] == "bug"))
    # `finetune` scores a row without that row's part in the calibration, and `evaluate` with the saved calibration.
    assert evaluate(result["model"], data)["without_duplicates"] == others | {"calibration_error": ANY}
    assert evaluate(result["model"], data, split="train")["duplicates"] == 6


def test_an_empty_row_keeps_its_place(cases, finetuned, tmp_path):
    path = cases / "tables/gap_in_rows.csv"
    first, last = lmjax.load(finetuned).predict(["a fine film", "a dull film"])
    assert predict(finetuned, path, text="text") == [first, {"label": None, "score": None}, last]
    lmjax.run(lmjax.EmbedConfig(model=str(finetuned), input=str(path), output=str(tmp_path / "a.npy")))
    assert np.load(tmp_path / "a.npy").any(1).tolist() == [True, False, True]


def test_excels_unicode_text_is_a_table(cases, finetuned, tmp_path):
    path = tmp_path / "excel.txt"
    path.write_text((cases / "tables/excel_text.txt").read_text("utf-16").replace("text", "body"), "utf-16")
    model = lmjax.load(finetuned)
    assert predict(finetuned, path) == model.predict(["a fine film", "a dull film"])
    assert len(predict(finetuned, path, data_format="lines")) == 3
    path = cases / "tables/excel_text.txt"
    lmjax.run(lmjax.EmbedConfig(model=str(finetuned), input=str(path), output=str(tmp_path / "a.npy")))
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), model.embed(["a fine film", "a dull film"]), atol=1e-5)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "printed.jsonl"])
def test_predictions_for_empty_rows_are_passed_over_in_scoring(finetuned, tmp_path, name):
    rows = [("body", "label", "prediction"), ("The goat.", "farm", "x"), ("", "sea", "x"), ("The whale.", "sky", "x")]
    data = write_rows(tmp_path / "a.csv", rows)
    answers = predict(finetuned, data)
    if name == "printed.jsonl":
        (tmp_path / name).write_text("".join(json.dumps(answer) + "\n" for answer in answers))
    else:
        predict(finetuned, data, output=str(tmp_path / name))
    result = rescore("classify", data, tmp_path / name, text="body")
    right = (answers[0]["label"] == "farm") + (answers[2]["label"] == "sky")
    assert (result["examples"], result["accuracy"], result["left_out"]) == (2, 50 * right, {"empty_text": 1})


def test_renamed_outputs_are_logged(finetuned, tmp_path, caplog):
    (tmp_path / "a.txt").write_text("The goat.\n")
    with caplog.at_level(logging.INFO, "lmjax"):
        predict(finetuned, tmp_path / "a.txt", labels=("a", "b", "c"))
    assert "'farm' as 'a', 'sea' as 'b', 'sky' as 'c'" in caplog.text


def test_an_unknown_format_is_refused_with_the_choices(cases):
    with pytest.raises(UserError, match=r"`data_format=conll` .*fasttext"):
        inspect(cases / "tables/clean.csv", data_format="conll")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "id;text\n1;refund me\n2;app crashes\n"),
        ("a.txt", "Export of March\n\nid\ttext\n1\trefund me\n2\tapp crashes\n"),
        ("a.txt", "__label__a refund me\n__label__b app crashes\n"),
        ("a.json", '{"id":{"0":1,"1":2},"text":{"0":"refund me","1":"app crashes"}}'),
        ("a.json", '{"text": ["refund me", "app crashes"]}'),
        ("a.json", '[{"text": "refund me"}, {"text": "app crashes"}]'),
    ],
)
def test_inputs_of_other_layouts_give_their_texts_from_places_of_their_own(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    rows = list(read_inputs(tmp_path / name, ["text"], ReadOptions(), ReadingContext()))
    examples = TASKS["classify"].read(tmp_path / name, ReadOptions(), ReadingContext(), labelled=False)
    assert [row.cells for row in rows] == [x.texts for x in examples] == [("refund me",), ("app crashes",)]
    assert rows[0].where != rows[1].where


def test_prose_is_no_header_and_nor_is_a_row_that_spells_a_name(tmp_path):
    (tmp_path / "a.txt").write_text("text, please\nthanks, bye\n")
    assert len(list(read_inputs(tmp_path / "a.txt", ["text"], ReadOptions(), ReadingContext()))) == 2
    (tmp_path / "a.csv").write_text("1,refund me,mail\n2,app crashes,phone\n3,invoice,text\n4,error,mail\n")
    with pytest.raises(UserError, match="`text=2`"):
        list(TASKS["classify"].read(tmp_path / "a.csv", ReadOptions(), ReadingContext(), labelled=False))
    (tmp_path / "a.csv").write_text("question,why\nbug,it fails\nquestion,how\n")
    assert inspect(tmp_path / "a.csv", text=2, label=1)["labels"] == {"question": 2, "bug": 1}


def test_a_model_of_numbered_columns_reads_a_header_with_the_usual_names(tmp_path):
    task = TASKS["classify"].with_options(ReadOptions(text="2", label="1"))
    (tmp_path / "a.csv").write_text("text,who\nrefund,ann\ncrash,bob\n")
    examples = task.read(tmp_path / "a.csv", ReadOptions(), ReadingContext(), labelled=False)
    assert [example.texts for example in examples] == [("refund",), ("crash",)]


@pytest.mark.parametrize(("name", "settings"), [("dev", {}), ("train", {"data_format": "folders"})])
def test_a_class_may_have_a_splits_name_and_a_stray_table(cases, tmp_path, name, settings):
    shutil.copytree(cases / "tables/folder_per_class/bug", tmp_path / name)
    shutil.copytree(cases / "tables/folder_per_class/billing", tmp_path / "billing")
    shutil.copy(cases / "tables/clean.csv", tmp_path / "billing")
    result = inspect(tmp_path, **settings)
    assert (result["labels"], result["left_out"]) == ({"billing": 3, name: 3}, {"unused_files": 1})


def test_a_workbooks_errors_are_no_labels_and_its_other_sheets_are_counted(tmp_path):
    book = openpyxl.Workbook()
    for row in [("text", "label"), ("a", "caf\u00e9"), ("b", "cafe\u0301"), ("c", "#N/A"), ("d", "tea")]:
        book.active.append(row)
    book.create_sheet("Feb").append(["body", "label"])
    book.save(tmp_path / "a.xlsx")
    result = inspect(tmp_path / "a.xlsx", skip_unlabelled=True)
    assert (result["labels"], result["left_out"]) == ({"café": 2, "tea": 1}, {"other_sheets": 1, "unlabelled": 1})


def test_the_encoding_is_logged_before_training(cases, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "lmjax"):
        inspect(shutil.copy(cases / "tables/czech_cp1250.csv", tmp_path))
    assert "as cp1250" in caplog.text


@pytest.mark.parametrize(("last", "examples"), [(("Total", 6), 3), (("Total", 7), 4), (("a barn", 6), 4)])
def test_a_row_of_totals_is_no_example(tmp_path, last, examples):
    path = write_rows(tmp_path / "a.csv", [("text", "label"), ("a", 1), ("b", 2), ("c", 3), last])
    result = inspect(path, "regress")
    assert (result["examples"], sum(result["left_out"].values())) == (examples, 4 - examples)
