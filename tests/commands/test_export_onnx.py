"""`lmjax export --format=onnx`: its check, its refusals and its folder."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.stats import spearmanr

import lmjax
from lmjax.commands import export_examples
from lmjax.inference import onnx_export
from lmjax.inference.onnx_export import to_onnx
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.coreference.coref import Coreference
from tests.promises.interface import assert_has_pinned_keys
from tests.support import evaluate, read_rows, tiny_finetuning, write_rows


def test_a_classifier_is_scored_before_and_after_and_can_be_replaced(cli, finetuned, pretrained, table):
    status, (result,), _ = cli(f"export --model={finetuned} --format=onnx --int8 --data={table} --output=out")
    assert status == 0 and result["examples"] == 200
    assert_has_pinned_keys("export onnx", result)
    assert result["source_score"] == evaluate(finetuned, table)["accuracy"]
    assert result["score"] == evaluate("out", table)["accuracy"]
    assert 0 < result["relative_error"] < 0.05
    assert not {"trained_texts.bin", "params", "model.safetensors"} & {path.name for path in Path("out").iterdir()}

    status, _, error = cli(f"export --model={pretrained} --format=onnx --output=out")
    assert status == 2 and "not empty" in error
    Path("out/modules.json").write_text("[]")
    status, (result,), _ = cli(f"export --model={pretrained} --format=onnx --output=out --overwrite")
    assert result["moved_aside"] == [f"{result['output']}/replaced-1/{name}" for name in ("README.md", "modules.json")]
    assert result["largest_difference"] < 1e-4 and lmjax.load("out").description.head is None


def test_an_embedder_is_scored_on_pairs(cli, saved_embedder, table):
    _, *rows = read_rows(table)
    write_rows(Path("pairs.csv"), [["sentence1", "sentence2", "score"], *([*row[:2], row[3]] for row in rows[:30])])
    _, (result,), _ = cli(f"export --model={saved_embedder} --format=onnx --int8 --data=pairs.csv --output=out")
    first, second = (lmjax.load("out").embed([row[column] for row in rows[:30]]) for column in (0, 1))
    expected = spearmanr((first * second).sum(1), [float(row[3]) for row in rows[:30]]).statistic
    assert result["score"] == pytest.approx(100 * expected, abs=0.1)
    assert 0.99 < result["lowest_cosine"] <= result["mean_cosine"] < 1


def test_a_model_that_quantizing_damages_is_refused(cli, finetuned, table):
    """One huge column of the token embeddings, which the positions' take back, leaves the others no precision."""
    model = lmjax.load(finetuned)
    weights = jax.tree.map(np.array, model.weights)
    weights["encoder"]["embeddings"]["tokens"][:, 0] += 200
    weights["encoder"]["embeddings"]["positions"][:, 0] -= 200
    model.with_weights(weights).save("fragile")
    command = "export --model=fragile --format=onnx --int8 --output=out"

    status, _, error = cli(command)
    assert status == 2 and "outputs change" in error and "Leave out --int8" in error
    status, _, error = cli(f"{command} --data={table}")
    assert status == 2 and "score falls" in error and "--max_loss=" in error
    assert [path.name for path in Path().iterdir()] == ["fragile"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--int8", "is for --format=onnx"),
        ("--format=hf --data={table}", "is for --format=onnx"),
        ("--format=onnx --text=body", "is for --data"),
        ("--format=onnx --data=missing.csv", "missing.csv"),
        ("--format=onnx --data={table} --label=absent", "absent"),
        ("--format=onnx --data={table} --max_loss=-1", "0 or more"),
    ],
)
def test_mistakes_are_refused(cli, finetuned, table, flags, message):
    status, _, error = cli(f"export --model={finetuned} --output=out {flags.format(table=table)}")
    assert status == 2 and message in error and not Path("out").exists()


def test_a_wrong_padded_graph_is_refused(cli, finetuned, monkeypatch):
    def convert_with_a_fault(program, weights, *arguments, portable):
        if portable:
            weights = weights | {"head": jax.tree.map(np.negative, weights["head"])}
        return convert(program, weights, *arguments, portable=portable)

    convert = onnx_export.convert
    monkeypatch.setattr(onnx_export, "convert", convert_with_a_fault)
    status, _, error = cli(f"export --model={finetuned} --format=onnx --output=out")
    assert status == 1 and "model.onnx differ" in error and not Path("out").exists()


def test_a_limit_on_the_score_needs_labels(cli, finetuned):
    Path("texts.txt").write_text("The goat.\nThe comet.\n")
    status, _, error = cli(f"export --model={finetuned} --format=onnx --data=texts.txt --max_loss=0 --output=out")
    assert status == 2 and "no labels" in error


def test_a_head_that_no_graph_holds_is_refused(pretrained, tmp_path):
    model = lmjax.load(pretrained)
    description = replace(model.description, head=HeadConfig(Coreference("coref"), None, 32))
    with pytest.raises(lmjax.UserError, match="head=false"):
        to_onnx(tmp_path / "out", lmjax.Model(description, model.tokenizer, model.weights, "float32"))


def test_the_sample_of_a_large_table_comes_from_all_of_it():
    sample = export_examples._sample(range(20_000))
    assert len(set(sample)) == 2000
    assert np.histogram(sample, bins=4, range=(0, 20_000))[0] == pytest.approx([500] * 4, rel=0.15)


OWN_TASK = """
import flax.linen as nn
import lmjax

class Length(lmjax.CustomTask):
    main_score = "longer"

    def target(self, label):
        return float(len(label))

    def head(self):
        return nn.Sequential([nn.Dense(4), nn.LayerNorm(), nn.gelu, nn.Dense(1)])

    def loss(self, output, target):
        return (output[0] - target) ** 2

    def answer(self, output):
        return str(round(float(output[0])))

    def score(self, labels, answers):
        return {"longer": 0.0}

def get_task():
    return Length()
"""


@pytest.mark.slow
def test_a_task_of_the_users_own_needs_its_file(cli, pretrained, table):
    Path("length.py").write_text(OWN_TASK)
    lmjax.run(tiny_finetuning(pretrained, table, "run", {"task": "length.py", "train.steps": 2}))
    status, _, error = cli("export --model=run --format=onnx --output=out")
    assert status == 2 and "--task=length.py" in error
    status, results, error = cli("export --model=run --format=onnx --output=out --task=length.py")
    assert status == 0 and results[0]["largest_difference"] < 1e-4, error
