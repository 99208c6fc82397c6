"""The plan that `lmjax inspect` prints. `test_table_cases.py` has what it reads from tables."""

import json
import re
from dataclasses import replace

import lmjax
from lmjax.models.embedder_config import EmbedderConfig
from tests.support import flags, write_rows

TOPICS = {"task": "classify", "text": "body", "label": "topic"}


def test_the_plan_is_the_one_that_a_run_recorded(finetuned):
    run = json.loads((finetuned / "run.json").read_text())
    head = json.loads((finetuned / "model/lmjax.json").read_text())["head"]
    plan = lmjax.run(lmjax.override(lmjax.InspectConfig(), run["settings"]))["plan"]
    assert (plan["pooling"], plan["max_length"]) == (head["pooling"], head["max_length"])
    assert (plan["freeze"], plan["layers"]) == (run["settings"]["freeze"], run["settings"]["layers"])
    assert plan["head_learning_rate"] == run["chosen"]["head_learning_rate"]
    assert (plan["steps"], plan["steps_per_epoch"]) == (200, 12)  # 180 rows and 3 labels' names, in batches of 16.


def test_the_plan_follows_the_flags_and_is_logged_as_a_table(cli, pretrained, table, tmp_path):
    _, (result,), log = cli(["inspect", "--freeze", *flags(TOPICS | {"data": table, "model": pretrained})])
    assert (result["plan"]["layers"], result["plan"]["learning_rate"]) == ("mix", 5e-3)
    assert re.search(r"learning_rate +0.005\n", log)
    assert not (tmp_path / "runs").exists()


def test_a_baseline_has_a_plan_and_data_alone_has_none(cli, table):
    data_flags = flags(TOPICS | {"data": table})
    _, (baseline,), _ = cli(["inspect", "--config=bow", *data_flags])
    assert (baseline["plan"]["readout"]["kind"], baseline["plan"]["kept_weights"]) == ("bag", [])
    _, (data_alone,), _ = cli(["inspect", *data_flags])
    assert "plan" not in data_alone


def test_cuts_and_steps_are_counted_at_a_sentence_embedders_own_length(pretrained, tmp_path):
    encoder = lmjax.load(pretrained)
    description = replace(encoder.description, embedding=EmbedderConfig(max_length=16))
    lmjax.Model(description, encoder.tokenizer, {"encoder": encoder.params}, "float32").save(tmp_path / "embedder")
    data = str(write_rows(tmp_path / "a.csv", [("text", "label"), ("the " * 20, "a"), ("the", "b")]))
    train = lmjax.TrainConfig(batch_size=1)
    config = lmjax.InspectConfig(
        task="classify", data=data, eval_data=data, model=str(tmp_path / "embedder"), train=train
    )
    result = lmjax.run(config)
    assert (result["max_length"], result["cut"], result["plan"]["steps_per_epoch"]) == (16, 1, 2)
    in_windows = lmjax.run(replace(config, windows=True))
    assert (in_windows["cut"], in_windows["plan"]["steps_per_epoch"]) == (0, 3)
