import csv
import json

import numpy as np
import pytest

import lmjax
from lmjax import UserError
from tests.support import (
    assert_close,
    assert_same_bits,
    evaluate,
    flags,
    result_of,
    start,
    tiny_finetuning,
    write_table,
)


def test_a_classifier_learns_on_nine_tenths_and_predicts_by_name(finetuned):
    result = json.loads((finetuned / "result.json").read_text())
    assert (result["examples"], result["accuracy"]) == (20, 100)
    answers = lmjax.load(finetuned).predict(["The comet and the orbit.", "The goat and the barn.", ""])
    assert [answer["label"] for answer in answers[:2]] == ["sky", "farm"]
    assert answers[0]["score"] > 0.6 and answers[2].keys() == {"label", "score"}


def test_scores_are_scikit_learns_on_the_predictions_and_labels_match_by_name(finetuned, tmp_path):
    metrics = pytest.importorskip("sklearn.metrics")
    rows = [("The comet.", "sky"), ("The whale.", "sky"), ("The anchor.", "sea"), ("The goat.", "sea")] * 3
    (tmp_path / "a.tsv").write_text("y\tx\n" + "".join(f"{label}\t{text}\n" for text, label in rows))
    scores = evaluate(finetuned, tmp_path / "a.tsv", text="x", label="y")
    answers = lmjax.run(lmjax.PredictConfig(model=str(finetuned), input=str(tmp_path / "a.tsv"), text="x"))
    gold, predicted = [label for _, label in rows], [answer["label"] for answer in answers]
    assert scores["accuracy"] == pytest.approx(100 * metrics.accuracy_score(gold, predicted)) == 50
    assert scores["f1"] == pytest.approx(100 * metrics.f1_score(gold, predicted, average="macro"))


@pytest.mark.slow
def test_872_examples_on_8_devices_are_each_scored_once_and_training_is_the_same(
    pretrained, finetuned, table, tmp_path
):
    dev = write_table(tmp_path / "dev.csv", rows=872, seed=1)
    settings = {"model": pretrained, "task": "classify", "data": table, "text": "body", "label": "topic"}
    settings |= {
        "eval_data": dev,
        "pooling": "mean",
        "train.steps": 6,
        "train.batch_size": 32,
        "train.learning_rate": 5e-3,
        "dtype": "float32",
    }
    many = result_of(start("-m", "lmjax.finetune", *flags(settings), f"--workdir={tmp_path / 'many'}", devices=8))
    changes = {"eval_data": str(dev), "train.steps": 6, "train.batch_size": 32, "cross_validate": None}
    one = lmjax.run(tiny_finetuning(pretrained, table, tmp_path / "one", changes))
    assert many["examples"] == one["examples"] == 872
    assert many["eval_loss"] == pytest.approx(one["eval_loss"], abs=1e-5)
    assert_close(lmjax.load(tmp_path / "many").weights, lmjax.load(tmp_path / "one").weights, 1e-4)


def test_a_frozen_encoder_keeps_its_bits_while_the_head_learns(pretrained, table, tmp_path):
    result = lmjax.run(tiny_finetuning(pretrained, table, tmp_path, {"freeze": True, "train.weight_decay": 0.5}))
    assert_same_bits(lmjax.load(tmp_path).params, lmjax.load(pretrained).params)
    assert result["eval_loss"] < 0.95 * np.log(3)


def test_scratch_keeps_shape_and_tokenizer_but_no_weights(pretrained, table, tmp_path):
    changes = {"scratch": True, "train.steps": 1, "train.learning_rate": 1e-9, "train.seed": 1}
    lmjax.run(tiny_finetuning(pretrained, table, tmp_path, changes))
    before, after = lmjax.load(pretrained), lmjax.load(tmp_path)
    assert (after.config, after.tokenizer.fingerprint) == (before.config, before.tokenizer.fingerprint)
    assert abs(np.corrcoef(*(np.ravel(model.params["embeddings"]["tokens"]) for model in (before, after)))[0, 1]) < 0.1


def test_a_head_that_fits_is_trained_further_and_a_new_one_is_announced(finetuned, table, tmp_path, caplog):
    still = {"train.steps": 1, "train.learning_rate": 1e-9}
    assert lmjax.run(tiny_finetuning(finetuned, table, tmp_path / "same", still))["accuracy"] == 100
    with caplog.at_level("INFO", "lmjax"):
        lmjax.run(tiny_finetuning(finetuned, table, tmp_path / "other", still | {"label": "price"}))
    assert "The head is new" in caplog.text


def test_regression_on_pairs_predicts_in_the_columns_own_units(pretrained, table, tmp_path):
    changes = {"task": "regress", "text_pair": "other", "label": "price", "train.steps": 200, "dropout": 0.0}
    result = lmjax.run(tiny_finetuning(pretrained, table, tmp_path, changes))
    assert result["pearson"] > 95 and result["rmse"] < 250
    model = lmjax.load(tmp_path)
    with table.open() as file:
        row = next(csv.DictReader(file))
    assert model.predict([(row["body"], row["other"])]) == [{"value": pytest.approx(float(row["price"]), abs=300)}]
    with pytest.raises(UserError, match="a pair of strings"):
        model.predict(["The goat."])


def test_a_label_outside_the_set_is_refused_before_training(pretrained, table, tmp_path):
    (tmp_path / "dev.csv").write_text("body,topic\nThe goat.,farm\nThe pilot.,skye\n")
    with pytest.raises(UserError, match=r"dev\.csv, line 3: the label 'skye' is not one of 'farm', 'sea', 'sky'"):
        lmjax.run(tiny_finetuning(pretrained, table, tmp_path / "run", {"eval_data": str(tmp_path / "dev.csv")}))
    assert not (tmp_path / "run").exists()


def test_a_workdir_refuses_another_encoder_under_the_same_name(pretrained, finetuned, table):
    with pytest.raises(UserError, match="`model` holds something else"):
        lmjax.run(tiny_finetuning(pretrained / "checkpoints" / "4", table, finetuned))


def test_mnli_is_scored_on_both_dev_sets(pretrained, shared, tmp_path):
    train = lmjax.TrainConfig(steps=2)
    run = lmjax.FinetuneConfig(model=str(pretrained), task="mnli", data=str(shared / "glue"), train=train)
    result = lmjax.run(lmjax.override(run, {"workdir": str(tmp_path)}))
    assert (result["examples"], result["examples_mismatched"]) == (1, 1)
    assert evaluate(tmp_path, shared / "glue" / "MNLI", split="train")["examples"] == 480
    with pytest.raises(UserError, match="without labels are for `lmjax predict`"):
        evaluate(tmp_path, shared / "glue" / "MNLI", split="test")
    with pytest.raises(UserError, match="trained for mnli"):
        evaluate(tmp_path, shared / "glue", task="sst2")


def test_a_run_that_saved_nothing_gives_way_and_a_moved_one_names_its_new_place(pretrained, table, tmp_path):
    with pytest.raises(lmjax.RunError, match="diverged"):
        lmjax.run(tiny_finetuning(pretrained, table, tmp_path / "a", {"train.learning_rate": 1e30}))
    lmjax.run(tiny_finetuning(pretrained, table, tmp_path / "a"))
    (tmp_path / "a").rename(tmp_path / "b")
    assert lmjax.run(tiny_finetuning(pretrained, table, tmp_path / "b"))["model"] == str(tmp_path / "b" / "model")
