"""Which rows a classifier's run trains on, is calibrated on, and is scored on."""

import random

import pytest

import lmjax
from lmjax import UserError
from lmjax.finetuning.splits import read_splits
from tests.support import TOPICS, assert_same_bits, sentence, tiny_finetuning, write_rows, write_table

BY_DEFAULT = {"cross_validate": None}
FEW_STEPS = BY_DEFAULT | {"train.steps": 8}


@pytest.mark.parametrize(
    ("rows", "settings", "expected"),
    [
        (100, {}, ("folds", 100, None, 0)),
        (100, {"eval_data": "dev.csv"}, ("folds", 100, 30, 0)),
        (100, {"data": "."}, ("dev", 100, 30, 0)),
        (100, {"train.patience": 2}, ("dev", 90, 10, 0)),
        (100, {"train.minutes": 1, "eval_data": "dev.csv"}, ("held_out", 90, 30, 10)),
        (100, {"cross_validate": False}, ("dev", 90, 10, 0)),
        (2000, {"cross_validate": True}, ("folds", 2000, None, 0)),
        (2000, {}, ("dev", 1800, 200, 0)),
        (8000, {"eval_data": "dev.csv"}, ("held_out", 7500, 30, 500)),
    ],
)
def test_what_calibrates_follows_from_the_datas_size(rows, settings, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, size in (("train.csv", rows), ("dev.csv", 30)):
        write_rows(tmp_path / name, [["text", "label"], *([f"{name} {row}", "ab"[row % 2]] for row in range(size))])
    splits = read_splits(lmjax.override(lmjax.FinetuneConfig(task="classify", data="train.csv"), settings))
    dev_size = len(splits.dev[""]) if splits.dev else None
    assert (splits.calibration, len(splits.train), dev_size, len(splits.calibration_rows)) == expected


def test_nothing_that_is_saved_depends_on_eval_data(pretrained, table, tmp_path):
    models = []
    for seed in (1, 2):
        eval_data = write_table(tmp_path / f"{seed}.csv", rows=20, seed=seed)
        changes = FEW_STEPS | {"eval_data": str(eval_data)}
        result = lmjax.run(tiny_finetuning(pretrained, table, tmp_path / str(seed), changes))
        assert (result["train_examples"], result["examples"]) == (200, 20)
        models.append(lmjax.load(result["model"]))
    assert_same_bits(models[0].weights, models[1].weights)
    assert models[0].description == models[1].description
    assert models[0].description.head.task.temperature != 1


def test_rows_that_an_earlier_run_trained_on_do_not_calibrate(finetuned, table, tmp_path):
    task = lmjax.load(lmjax.run(tiny_finetuning(finetuned, table, tmp_path, FEW_STEPS))["model"]).description.head.task
    _, num_answers, _ = task.held_out_curve[-1]
    assert num_answers == 20  # The earlier run held out these, and trained on the other 180.


def test_out_of_fold_scores_show_no_skill_on_random_labels(pretrained, table, tmp_path):
    rng = random.Random(0)
    rows = [[sentence(rng, "sea"), rng.choice("012")] for _ in range(120)]
    data = write_rows(tmp_path / "noise.csv", [["body", "topic"], *rows])
    result = lmjax.run(tiny_finetuning(pretrained, data, tmp_path / "run", BY_DEFAULT))
    low, high = result["intervals"]["accuracy"]
    assert result["out_of_fold"] and low < 100 / 3 < high
    assert max(answer["score"] for answer in lmjax.load(result["model"]).predict([row[0] for row in rows])) < 0.6


def test_one_example_a_label_trains_and_unlabelled_texts_are_added(pretrained, tmp_path):
    rng = random.Random(0)
    rows = [[sentence(rng, topic), topic] for topic in TOPICS]
    data = write_rows(tmp_path / "three.csv", [["body", "topic"], *rows])
    unlabelled = write_table(tmp_path / "unlabelled.csv", rows=20)
    config = tiny_finetuning(pretrained, data, tmp_path / "run", FEW_STEPS | {"unlabelled": str(unlabelled)})
    plan = lmjax.run(lmjax.InspectConfig(**vars(config)))["plan"]
    assert (plan["fits_head"], plan["word_deletion"], plan["steps_per_epoch"]) == (True, 0.15, 2)  # 3 + 3 + 14 texts
    result = lmjax.run(config)
    assert [answer["label"] for answer in lmjax.load(result["model"]).predict([text for text, _ in rows])] == [*TOPICS]
    assert lmjax.load(result["model"]).description.head.task.temperature == 1  # No fold has seen an answered label.

    with pytest.raises(UserError, match="holds no text beside"):
        lmjax.run(lmjax.override(config, {"unlabelled": str(data), "workdir": str(tmp_path / "other")}))
    with pytest.raises(UserError, match="`unlabelled` is for"):
        lmjax.run(lmjax.override(config, {"scratch": True}))
