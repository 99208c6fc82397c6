"""A workdir around a linear regression: how a run ends, and what becomes of the user's files in it."""

import json
import os
import random
import signal
from dataclasses import dataclass

import pytest

import lmjax
from lmjax import Stopped, TrainConfig, UserError
from lmjax.inference.saved_model import ModelDescription
from lmjax.inference.saved_weights import read_weights
from lmjax.tokenizers.word_tokenizer import WordTokenizer
from lmjax.training import loop
from lmjax.training.checkpoints import Checkpoints
from lmjax.training.reporting import Reporter
from lmjax.workdir import run_folder as workdir_module
from lmjax.workdir.run_folder import open_workdir
from tests.support import assert_same_bits
from tests.training.test_loop import Overshooting, Regression, config

TOKENIZER = WordTokenizer(["goat"], lowercase=True)
DESCRIPTION = ModelDescription(lmjax.VectorsConfig(width=3), TOKENIZER.vocab_size)


@dataclass(frozen=True)
class Settings:
    train: TrainConfig


class Killed(BaseException):
    """Stands for SIGKILL, or for a SIGTERM that nothing catches."""


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr(Reporter, "draw", lambda *_, **__: None)


@pytest.fixture
def fatal_sigterm():
    def die(*_):
        raise Killed

    before = signal.signal(signal.SIGTERM, die)
    yield
    signal.signal(signal.SIGTERM, before)


def run(folder, train, objective=None):
    with open_workdir(folder, Settings(train), {}) as workdir:
        if result := workdir.result:
            return result
        params, result = workdir.train(objective or Overshooting(), train, DESCRIPTION, TOKENIZER)
        return workdir.finish(result, DESCRIPTION, TOKENIZER, params)


def before_each(patch, owner, name, action):
    original = getattr(owner, name)

    def changed(*arguments):
        action(*arguments)
        return original(*arguments)

    patch.setattr(owner, name, changed)


def terminate(*_):
    os.kill(os.getpid(), signal.SIGTERM)


@pytest.mark.parametrize("budget", [{"steps": 6}, {"steps": 60, "eval_every": 2, "patience": 2}])
def test_however_many_sigterms_reach_a_finished_run_no_step_is_taken_again(
    tmp_path, monkeypatch, fatal_sigterm, budget
):
    train = config(**budget)
    whole = run(tmp_path / "whole", train)
    with monkeypatch.context() as patch, pytest.raises(Stopped, match=f"saved at step {whole['step']}"):
        before_each(patch, loop.Trainer, "conclude", terminate)
        before_each(patch, Checkpoints, "close", terminate)
        run(tmp_path / "stopped", train)
    with monkeypatch.context() as patch, pytest.raises(Stopped, match="had finished"):
        before_each(patch, workdir_module.Workdir, "finish", terminate)
        before_each(patch, workdir_module, "save_model", terminate)
        run(tmp_path / "stopped", train)

    result = run(tmp_path / "stopped", train)
    assert result["resumed_from"] == whole["step"]
    for name in whole.keys() - {"resumed_from", "tokens_per_second", "model"}:
        assert result[name] == whole[name]
    assert_same_bits(*(read_weights(tmp_path / name / "model/params") for name in ("whole", "stopped")))
    lines = [len((tmp_path / name / "metrics.jsonl").read_text().splitlines()) for name in ("whole", "stopped")]
    assert lines[0] == lines[1]


@pytest.mark.parametrize("patience", [None, 1000])
def test_a_run_by_minutes_that_is_killed_while_it_saves_ends_with_the_same_model(tmp_path, monkeypatch, patience):
    train = config(minutes=0.001, patience=patience, eval_every=5)
    unsaved = []

    def kill(folder, description, tokenizer, weights, training_record):
        unsaved.append(weights)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(workdir_module, "save_model", kill)
        run(tmp_path, train)
    first = json.loads((tmp_path / "result.json").read_text())
    assert run(tmp_path, train) == first | {"resumed_from": first["step"]}
    assert_same_bits(read_weights(tmp_path / "model/params"), unsaved[0])


@pytest.mark.parametrize("seed", range(2))
def test_no_file_of_the_users_is_lost_whatever_happens_to_a_run(tmp_path, seed):
    rng = random.Random(seed)
    planted = set()
    train = config(steps=8, checkpoint_every=2, keep_checkpoints=2)

    def plant(*folders):
        for folder in folders:
            name = rng.choice(["notes.txt", "README", "old/params/weights.bin", ".partial-mine-01.model", "d/0.txt"])
            path = tmp_path / folder / name
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(content := f"the user's file {len(planted)}")
                planted.add(content.encode())

    def fail_at(last):
        def on_batch(step, batch):
            if step == last:
                raise Killed

        return Regression(on_batch)

    with pytest.raises(Killed):  # before any checkpoint, so that another run may take its place
        run(tmp_path, config(steps=5), fail_at(0))
    plant(".", "checkpoints", "report", "tensorboard")
    with pytest.raises(Killed):
        run(tmp_path, train, fail_at(5))
    plant(rng.choice(["checkpoints/2", "checkpoints/2/params", "checkpoints/2/optimizer/d"]))
    run(tmp_path, train, Regression(lambda step, _: step == 6 and plant("model")))
    assert {path.name for path in tmp_path.glob("checkpoints/[0-9]*")} == {"2", "6", "8"}

    plant("model", "model/params", "checkpoints/8")
    (tmp_path / "result.json").unlink()
    (tmp_path / "checkpoints/8/progress/metadata").write_text("damaged")
    assert run(tmp_path, train)["resumed_from"] == 6
    assert planted <= {path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_file_that_is_named_like_the_lock_is_kept(tmp_path):
    (tmp_path / ".lock").write_text("mine")
    with pytest.raises(UserError, match=r"holds \.lock"):
        run(tmp_path, config(steps=1))
    assert (tmp_path / ".lock").read_text() == "mine"
