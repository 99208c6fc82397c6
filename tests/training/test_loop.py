"""The trainer on a linear regression, whose right answers NumPy can give."""

import json
import os
import re
import signal
import struct
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

from lmjax import RunError, Stopped, TrainConfig
from lmjax.common.arrays import Role
from lmjax.training.loop import fit
from lmjax.training.objective import Objective
from tests.support import assert_same_bits, records

TRUTH = np.array([1.0, -2.0, 0.5])


class Regression(Objective):
    steps_per_epoch = 7

    def __init__(self, on_batch=lambda step, batch: None):
        self.on_batch = on_batch
        self.loss_weights = {"fit": 1.0, "first_rows": 0.5}
        self.roles = {"w": Role.TABLE, "fixed": Role.FROZEN}
        self.shapes = jax.eval_shape(self.init)

    def init(self):
        return {"w": jnp.zeros(3), "fixed": np.float32([-0.0, 1.0])}

    def batch(self, step, progress):
        x = np.random.default_rng(step).normal(size=(8, 3)).astype(np.float32)
        counts = np.array([5, 0, 0, 1, 2, 0, 9, 1], np.float32)
        batch = {"x": x, "y": x @ TRUTH, "tokens": counts, "early": np.float32(np.arange(8) < 3)}
        self.on_batch(step, batch)
        return batch

    def loss(self, params, batch, dropout_keys, execution):
        errors = (batch["x"] @ params["w"] * params["fixed"][1] - batch["y"]) ** 2
        weights = {"fit": batch["tokens"], "first_rows": batch["early"]}
        return {name: ((errors * weight).sum(), weight.sum()) for name, weight in weights.items()}

    def evaluate(self, params):
        return {"eval_loss": float(np.square(params["w"] - TRUTH).sum())}


def config(**settings):
    return TrainConfig(**{"batch_size": 8, "learning_rate": 0.2, "log_every": 5, **settings})


def test_a_run_learns_reports_and_leaves_frozen_weights_alone(tmp_path):
    params, result = fit(Regression(), config(steps=100, eval_every=40), tmp_path)
    np.testing.assert_allclose(params["w"], TRUTH, atol=0.03)
    assert np.asarray(params["fixed"]).tobytes() == np.float32([-0.0, 1.0]).tobytes()
    losses = records(tmp_path, "train_loss")
    assert list(losses) == [1, *range(5, 101, 5)] and list(records(tmp_path, "eval_loss")) == [40, 80, 100]
    assert (result["step"], result["resumed_from"], result["train_loss"]) == (100, 0, losses[100])
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")

    data, shown = next((tmp_path / "tensorboard").iterdir()).read_bytes(), {}
    while data:  # TFRecord: a length and its checksum, then the event and its checksum
        size = int.from_bytes(data[:8], "little")
        assert data[8:12] + data[12 + size : 16 + size] == struct.pack(
            "<II", *map(masked_crc32c, [data[:8], data[12 : 12 + size]])
        )
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        shown.update((event.step, value.simple_value) for value in event.summary.value if value.tag == "train_loss")
    assert shown == pytest.approx(losses)


def test_budgets_in_epochs_and_minutes_stretch_the_schedule(tmp_path):
    assert fit(Regression(), config(epochs=2.5), tmp_path / "epochs").result["step"] == 18
    result = fit(Regression(), config(minutes=0.02), tmp_path / "minutes").result
    assert 18 * result["step"] / result["tokens_per_second"] >= 1.19
    assert max(records(tmp_path / "minutes", "learning_rate")) == result["step"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_stops_and_the_run_goes_on_exactly(tmp_path, request, number):
    original = signal.signal(number, before := lambda *_: None)  # The tests may run under nohup.
    request.addfinalizer(lambda: signal.signal(number, original))
    with pytest.raises(Stopped) as stop:
        fit(Regression(lambda step, _: step == 8 and os.kill(os.getpid(), number)), config(steps=20), tmp_path / "a")
    assert stop.value.signal == number and signal.getsignal(number) is before
    resumed, whole = (fit(Regression(), config(steps=20), tmp_path / name) for name in "ab")
    assert resumed.result["resumed_from"] in (7, 8, 9)
    assert_same_bits(resumed.params, whole.params)


def test_a_diverged_run_stops_and_keeps_its_last_good_checkpoint(tmp_path):
    def spoil(step, batch):
        batch["y"] *= np.nan if step == 9 else 1

    with pytest.raises(RunError, match=r"diverged by step 10.*step 8 is kept"):
        fit(Regression(spoil), config(steps=20, checkpoint_every=2), tmp_path)
    params, result = fit(Regression(), config(steps=20), tmp_path)
    assert result["resumed_from"] == 8 and np.isfinite(params["w"]).all()


@pytest.mark.parametrize("counted", [True, False])
def test_every_speed_comes_with_the_utilization_over_the_same_steps(tmp_path, monkeypatch, caplog, counted):
    assert "utilization" not in fit(Regression(), config(steps=1), tmp_path / "unknown").result
    assert not records(tmp_path / "unknown", "utilization")

    monkeypatch.setattr("lmjax.training.stepper.find_chip", lambda kind: SimpleNamespace(teraflops=1e-6))
    caplog.set_level("INFO", "lmjax")
    settings = config(steps=7, log_every=2, checkpoint_every=4)
    fit(Regression(), settings, tmp_path)
    if not counted:  # as in the checkpoints that are stored with these tests
        path = tmp_path / "checkpoints" / "4" / "progress" / "metadata"
        progress = json.loads(path.read_text())
        del progress["peak_seconds"]
        path.write_text(json.dumps(progress))
    result = fit(Regression(), settings, tmp_path).result

    peak_seconds_per_token = 2 * (2 * 8 * 3) / 1e6 / 18  # x @ w and its gradient, for a batch of 18 tokens
    speeds = records(tmp_path, "tokens_per_second")
    assert result["resumed_from"] == 4 and list(speeds) == [1, 2, 4, 6, 7]
    expected = {step: speed * peak_seconds_per_token for step, speed in speeds.items()}
    assert records(tmp_path, "utilization") == pytest.approx(expected)
    assert result["utilization"] == pytest.approx(expected[7])
    assert f"{speeds[7]:,.0f} tokens/s  {expected[7]:.0%} of peak FLOPs" in caplog.text


class Overshooting(Regression):
    """Its held-out score is best on the way to the fit."""

    def evaluate(self, params):
        return {"eval_loss": float(np.square(np.asarray(params["w"]) - TRUTH / 2).sum())}


@pytest.mark.parametrize("stop_at", [4, 9, 12])
def test_early_stopping_keeps_the_best_weights_also_across_a_restart(tmp_path, stop_at):
    settings = config(steps=60, eval_every=2, patience=4)
    for name in "ab":
        (tmp_path / name).mkdir()
    params, result = fit(Overshooting(), settings, tmp_path / "a")
    losses = records(tmp_path / "a", "eval_loss")
    assert result["best_step"] == min(losses, key=losses.get) == result["step"] - 8
    assert result["eval_loss"] == min(losses.values()) == Overshooting().evaluate(params)["eval_loss"]
    with pytest.raises(Stopped):
        fit(
            Overshooting(lambda step, _: step == stop_at and os.kill(os.getpid(), signal.SIGTERM)),
            settings,
            tmp_path / "b",
        )
    resumed, again = fit(Overshooting(), settings, tmp_path / "b")
    assert_same_bits(resumed, params)
    assert (again["step"], again["best_step"]) == (result["step"], result["best_step"])


@pytest.mark.parametrize("stop_at", [None, 16])
def test_averaging_keeps_the_mean_of_evenly_spaced_weights_also_across_a_restart(tmp_path, stop_at):
    constant = {"schedule": "constant", "warmup": 0.0}  # A shorter run is then the start of a longer one.
    expected = np.mean(
        [fit(Regression(), config(steps=n, **constant), tmp_path / str(n))[0]["w"] for n in (10, 15, 20)], 0
    )
    settings = config(steps=20, average=3, average_every=0.25, **constant)
    if stop_at:
        with pytest.raises(Stopped):
            fit(
                Regression(lambda step, _: step == stop_at and os.kill(os.getpid(), signal.SIGTERM)), settings, tmp_path
            )
    params, result = fit(Regression(), settings, tmp_path)
    np.testing.assert_allclose(params["w"], expected, rtol=1e-6)
    assert result["eval_loss"] == pytest.approx(Regression().evaluate({"w": expected})["eval_loss"], rel=1e-4)


def test_each_progress_line_has_the_loss_of_the_step_that_it_names(tmp_path, monkeypatch, caplog):
    fit(Regression(), config(steps=9, log_every=1), tmp_path / "every")
    monkeypatch.setattr("lmjax.training.reporting._SECONDS_BETWEEN_LINES", 0)
    caplog.set_level("INFO", "lmjax")
    caplog.clear()
    fit(Regression(), config(steps=9, log_every=20), tmp_path / "seldom")
    expected = [(str(step), f"{loss:.3f}") for step, loss in records(tmp_path / "every", "train_loss").items()]
    assert re.findall(r"step (\d+)/9  loss (\S+)", caplog.text) == expected
