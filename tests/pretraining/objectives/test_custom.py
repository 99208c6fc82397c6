from dataclasses import dataclass

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import lmjax
from lmjax import UserError
from lmjax.commands.flags import parse
from lmjax.pretraining.recipes.catalog import abstract_objective
from lmjax.training.step import compute_gradients
from tests.support import evaluate, predict, read_rows, report_of, tiny_finetuning, tiny_pretraining, write_rows

TASK = """
import flax.linen as nn
import lmjax

class Thousands(lmjax.CustomTask):
    def target(self, label): return int(label) / 1000
    def head(self): return nn.Dense(1)
    def loss(self, output, target): return ((output[0] + 6) / target - 1) ** 2 * 36  # not finite on padding
    def answer(self, output): return 1000 * round(output[0] + 6)

def get_task(): return Thousands()
"""
OBJECTIVE = """
from dataclasses import dataclass
from typing import Literal
import lmjax

@dataclass(frozen=True)
class Shifted(lmjax.CustomObjective):
    side: Literal["left", "right"] = "left"
    '''Whither.'''
    example = head = loss = None

def get_config(): return lmjax.preset("bert_tiny", {"objective": Shifted()})
"""


class Scores(nn.Module):
    size: int

    @nn.compact
    def __call__(self, vectors, examples):
        return nn.Dense(self.size)(vectors)


@dataclass(frozen=True)
class Copy(lmjax.CustomObjective):
    """Gives every row a weight, as a user who knows nothing of padding would."""

    kept: int = 32

    def example(self, ids, tokenizer, random):
        return {"ids": ids[: self.kept], "noise": random.random()}

    def head(self, vocab_size):
        return Scores(vocab_size)

    def loss(self, outputs, examples):
        return optax.softmax_cross_entropy_with_integer_labels(outputs, examples["ids"]), 1.0


def test_an_objective_of_ones_own_is_learned_and_leaves_a_plain_encoder(corpus, tmp_path):
    changes = {"objective": Copy(), "train.steps": 60, "train.learning_rate": 0.02, "train.checkpoint_every": 60}
    result = lmjax.run(tiny_pretraining(corpus, tmp_path, changes))
    assert result["eval_loss"] < 0.5 and list(lmjax.load(result["model"]).weights) == ["encoder"]
    with pytest.raises(UserError, match="`objective` holds something else"):
        lmjax.run(tiny_pretraining(corpus, tmp_path, changes | {"objective": type("Other", (Copy,), {})()}))


def test_its_rows_depend_on_their_numbers_alone_and_padding_counts_for_nothing(corpus, tmp_path):
    config = tiny_pretraining(corpus, tmp_path, {"objective": Copy()})
    objective = abstract_objective(config, "float32", 1)
    whole, part = objective.batch(3, 0.0), objective.batch(3, 0.0, np.array([2, 5]))
    assert len(set(whole["examples"]["noise"])) == 8
    assert part["examples"]["noise"].tolist() == whole["examples"]["noise"][[2, 5]].tolist()
    padded = jax.tree.map(lambda x: np.concatenate([x, 0 * x]), part)
    assert jax.jit(lambda: objective.loss(objective.init(), padded, None)["custom"][1])() == 2 * 32


@pytest.mark.parametrize(("objective", "message"), [(Copy(5), "as many .ids."), (object(), "CustomObjective")])
def test_a_faulty_objective_is_named(corpus, tmp_path, objective, message):
    with pytest.raises(UserError, match=message):
        lmjax.run(tiny_pretraining(corpus, tmp_path, {"objective": objective}))


def test_a_task_of_ones_own_is_learned_and_needs_its_file_only_to_answer(pretrained, table, tmp_path):
    (file := tmp_path / "thousands.py").write_text(TASK)
    result = lmjax.run(tiny_finetuning(pretrained, table, tmp_path / "run", {"task": str(file), "label": "price"}))
    rows = write_rows(tmp_path / "new.csv", [["body", "price"], ["The goat and the barn.", "cheap"]])
    assert result["accuracy"] > 90 and predict(result["model"], rows, task=str(file)) == [{"label": "5000"}]
    with pytest.raises(UserError, match=r"line 2.*'cheap'"):
        evaluate(result["model"], rows, task=str(file))
    assert lmjax.load(result["model"]).embed(["The goat."]).shape == (1, 16)
    with pytest.raises(UserError, match=r"`task=thousands\.py`"):
        predict(result["model"], rows)
    file.write_text(TASK.replace("Dense(1)", "Dense(2)"))
    with pytest.raises(UserError, match="under the head that `task` gives"):
        predict(result["model"], rows, task=str(file))
    with pytest.raises(UserError, match="`task` holds something else"):
        lmjax.run(tiny_finetuning(pretrained, table, tmp_path / "run", {"task": str(file), "label": "price"}))


def test_targets_of_two_types_are_refused(pretrained, table, tmp_path):
    (file := tmp_path / "mixed.py").write_text(TASK.replace("int(label) / 1000", "0.5 if label == '5000' else 1"))
    with pytest.raises(UserError, match=r"must all be alike.*float64"):
        lmjax.run(tiny_finetuning(pretrained, table, tmp_path / "run", {"task": str(file), "label": "price"}))


def test_a_task_of_ones_own_reports_the_rows_that_it_gets_wrong(pretrained, table, tmp_path):
    (file := tmp_path / "fives.py").write_text(TASK.replace("1000 * round(output[0] + 6)", "5000"))
    changes = {"task": str(file), "label": "price", "train.steps": 1}
    result = lmjax.run(tiny_finetuning(pretrained, table, tmp_path / "run", changes))
    header, *errors = read_rows(report_of(result) / "errors.csv")
    assert len(errors) == round(result["examples"] * (1 - result["accuracy"] / 100)) > 0
    assert header[1:3] == ["true", "predicted"] and all(row[1] != row[2] == "5000" for row in errors)


@pytest.mark.parametrize("first_line", ["", "from __future__ import annotations"])
def test_the_fields_of_an_objective_in_a_file_are_flags_with_help(tmp_path, capsys, first_line):
    (file := tmp_path / "own.py").write_text(first_line + OBJECTIVE)
    config = parse("pretrain", lmjax.PretrainConfig, [f"--config={file}", "--objective.side=right"])
    assert config.objective.side == "right"
    with pytest.raises(SystemExit):
        parse("pretrain", lmjax.PretrainConfig, [f"--config={file}", "--help=all"])
    assert "Whither." in capsys.readouterr().out


@dataclass(frozen=True)
class Coupled(Copy):
    way: str = "none"

    def loss(self, outputs, examples):
        losses, _ = super().loss(outputs, examples)
        if self.way == "contrastive":
            vectors = outputs[:, 0]
            return optax.softmax_cross_entropy_with_integer_labels(vectors @ vectors.T, np.arange(len(vectors))), 1.0
        if self.way == "slight":
            return losses + 0.01 * outputs.var(0).mean(), 1.0
        if self.way == "balanced":
            return losses, (examples["noise"] / examples["noise"].sum())[:, None]
        if self.way == "counted":
            return losses / len(losses), 1.0
        return losses, 1.0


@pytest.mark.parametrize("way", ["none", "contrastive", "slight", "balanced", "counted"])
def test_a_loss_that_couples_rows_is_refused_under_accumulation_and_scored_alike_on_any_devices(
    corpus, tmp_path, monkeypatch, way
):
    config = tiny_pretraining(corpus, tmp_path, {"objective": Coupled(way=way)})
    objective = abstract_objective(config, "float32", 1)
    halves = jax.tree.map(lambda x: x.reshape(2, -1, *x.shape[1:]), objective.batch(0, 0.0))

    def accumulate():
        return jax.eval_shape(lambda params: compute_gradients(objective, params, halves, None)[0], objective.shapes)

    if way == "none":
        assert accumulate().keys() == {"encoder", "objective"}
        return
    with pytest.raises(UserError, match=r"depends on the other rows.*`train\.accumulation=2`"):
        accumulate()
    for devices in (1, 4):
        monkeypatch.setattr(jax, "device_count", lambda devices=devices: devices)
        assert objective.eval_size(21) == (16, 8)
