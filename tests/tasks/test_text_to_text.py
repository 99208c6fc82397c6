"""Fine-tuning an encoder-decoder on a table of inputs and outputs."""

import csv
import itertools

import pytest

import lmjax
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.catalog import find_task
from tests.interop.references import saved
from tests.support import ROOT, numbered_tokenizer, write_rows


@pytest.mark.slow
def test_t5_learns_to_write_a_column_and_predict_adds_it_to_the_table(cli, tmp_path):
    saved(tmp_path / "t5", "T5", "ForConditionalGeneration", d_model=32, dropout_rate=0.0)
    rows = [[f"w{a} w{b}", f"w{a + 20} w5 w{b + 20} w6"] for a, b in itertools.product(range(7, 19), repeat=2)]
    write_rows(tmp_path / "pairs.csv", [["source", "target"], *rows])
    train = "--train.steps=600 --train.learning_rate=5e-3 --train.optimizer=muon --train.eval_every=1000 --scratch"
    _, (result,), _ = cli(
        f"finetune --model=t5 --task=text_to_text --data=pairs.csv --text=source --label=target {train} --workdir=run"
    )
    assert result["examples"] == 14 and result["exact_match"] > 80 and result["signature"].startswith("nrefs:1")

    cli("predict --model=run --input=pairs.csv --output=written.csv")
    written = list(csv.DictReader((tmp_path / "written.csv").read_text(encoding="utf-8-sig").splitlines()))
    num_right = sum(row["prediction"] == row["target"] for row in written)
    columns = "--data=pairs.csv --text=source --label=target"
    for command in ("--model=run", "--model=run --task=translate", "--task=text_to_text --predictions=written.csv"):
        _, (scored,), _ = cli(f"evaluate {command} {columns}")
        assert scored["exact_match"] == pytest.approx(100 * num_right / len(rows))


def test_long_outputs_are_counted_as_cut_and_characters_that_cannot_be_written_are_named(tmp_path, caplog):
    examples = [Example(("w5",), "w6 { w7", "a.csv, line 2"), Example(("w5",), "w8 " * 50, "a.csv, line 3")]
    tokenizer = numbered_tokenizer(tmp_path, 9)
    task = find_task("text-to-text").fit_to_tokenizer(examples, tokenizer)
    (short,), (long,) = task.text_format.featurize(examples, tokenizer, "", 8, training=True)
    assert (short.text.ids.tolist(), short.features.segment["answer"]) == ([5, 3], [6, 1, 7, 3])
    assert (short.text.truncated, long.text.truncated) == (False, True) and task.max_answer_tokens > 50
    assert "lacks '{'" in caplog.text and "a.csv, line 2" in caplog.text


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("bert", {}, "an encoder and a decoder"),
        ("t5", {"freeze": True}, "whole model"),
        ("t5", {"windows": True}, "windows"),
    ],
)
def test_a_model_or_a_setting_that_writes_no_text_is_refused(table, tmp_path, model, settings, message):
    columns = {"data": table, "text": "body", "label": "other", "workdir": tmp_path}
    config = lmjax.FinetuneConfig(model=ROOT / "tests/promises/v1" / model, task="text_to_text", **columns, **settings)
    with pytest.raises(lmjax.UserError, match=message):
        lmjax.run(config)
