"""A contributor adds a task with one class and one entry in the catalog, and every command can then use it."""

import random
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest

import lmjax
from lmjax.models.task_heads import LinearHead
from lmjax.nn.losses import weighted_sum
from lmjax.tasks.base.table_task import TableTask, Target, mean_logits
from lmjax.tasks.catalog import TASKS, task_classes
from lmjax.tasks.classify import Classify
from tests.support import evaluate, predict, rescore, write_rows


@dataclass(frozen=True)
class Count(TableTask):
    """Predicts a count by Poisson regression."""

    stored_name = "count"
    answer_keys = ("count",)

    def parse_label(self, row):
        return int(row.cells[-1])

    def target(self, example):
        return Target(np.float32(example.label))

    def head(self):
        return LinearHead(per_segment=1)

    def loss(self, outputs, features, inputs, smoothing=0.0):
        log_rates = outputs.segment["logits"][..., 0]
        losses = jnp.exp(log_rates) - features.segment["target"] * log_rates
        return weighted_sum(losses, features.segment["weight"])

    def decode(self, example, windows, outputs):
        return {"count": round(float(np.exp(mean_logits(outputs)[0])))}

    def score(self, examples, answers):
        are_right = [example.label == answer["count"] for example, answer in zip(examples, answers, strict=True)]
        return {"accuracy": 100 * float(np.mean(are_right))}

    @property
    def main_scores(self):
        return ("accuracy",)


def test_a_new_task_is_fine_tuned_saved_loaded_and_used(train, tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "count", Count("count"))
    rng = random.Random(0)
    names = {"ann": 1, "bob": 3}
    rows = [(f"{name} {rng.choice(['left', 'met sue', 'saw rome'])}", names[name]) for name in [*names] * 20]
    data = write_rows(tmp_path / "counts.csv", [("text", "label"), *rows])

    result = train("count", data, {"eval_data": str(data)}, steps=80)
    assert result["accuracy"] == 100
    with pytest.raises(lmjax.UserError, match="label_smoothing"):
        train("count", data, {"label_smoothing": 0.1}, steps=1)

    answers = lmjax.load(result["model"]).predict(["ann left", "", "bob left"])
    assert answers == [{"count": 1}, {"count": None}, {"count": 3}]
    assert evaluate(result["model"], data)["accuracy"] == 100
    predict(result["model"], data, output=str(tmp_path / "out.csv"))
    assert rescore("count", data, tmp_path / "out.csv")["accuracy"] == 100


def test_a_new_class_cannot_be_stored_under_the_name_of_its_base_class(monkeypatch):
    class Sentiment(Classify):
        pass

    monkeypatch.setitem(TASKS, "sentiment", Sentiment("sentiment"))
    with pytest.raises(TypeError, match="Sentiment needs a stored_name of its own"):
        task_classes()
