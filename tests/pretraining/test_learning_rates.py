import json

import pytest

import lmjax
from lmjax import UserError
from lmjax.pretraining.learning_rates import fill_learning_rates
from tests.support import tiny_finetuning, tiny_pretraining, write_table

UNSET = {"train.learning_rate": None, "train.muon_learning_rate": None}


def rates(preset, changes=None):
    train = fill_learning_rates(lmjax.preset(preset, changes)).train
    return train.muon_learning_rate, train.learning_rate


def run_fast_base(corpus, workdir, **rates):
    changes = {"data.final_length": None} | {f"train.{name}": rate for name, rate in rates.items()}
    return lmjax.run(tiny_pretraining(corpus, workdir, changes, "fast_base"))


def stored_rates(workdir):
    settings = json.loads((workdir / "run.json").read_text())["settings"]
    return settings["train.muon_learning_rate"], settings["train.learning_rate"]


def test_the_rule_gives_fast_tiny_its_own_rates():
    assert rates("fast_tiny", UNSET) == pytest.approx(rates("fast_tiny"))


@pytest.mark.parametrize(
    ("changes", "factor"),
    [
        ({"model.width": 512}, 0.5),
        ({"model.layers": 8}, 0.5),
        ({"train.batch_size": 8}, 0.5),
        ({"data.length": 32}, 0.5),
        ({"train.batch_size": 8, "model.width": 32}, 1.0),
        ({"train.batch_size": 4096}, 1.0),
    ],
)
def test_rates_follow_from_width_depth_and_batch(changes, factor):
    assert rates("fast_tiny", UNSET | changes) == pytest.approx((0.02 * factor, 3e-3 * factor))


def test_a_given_rate_is_kept():
    muon_rate, _ = rates("fast_base")
    assert rates("fast_base", {"train.learning_rate": 7e-4}) == (muon_rate, 7e-4)


def test_adamw_alone_needs_its_rate():
    with pytest.raises(UserError, match="learning_rate` is missing"):
        lmjax.run(lmjax.preset("bert_tiny", {"train.learning_rate": None}))


def test_a_run_records_the_rates_that_it_trains_with(corpus, tmp_path):
    by_rule = run_fast_base(corpus, tmp_path / "rule")
    muon_rate, adam_rate = stored_rates(tmp_path / "rule")
    assert muon_rate == pytest.approx(0.02)  # The model and the batch are both a sixteenth of fast_tiny's.

    given = run_fast_base(corpus, tmp_path / "given", muon_learning_rate=muon_rate, learning_rate=adam_rate)
    assert given["eval_loss"] == by_rule["eval_loss"]


def test_a_run_that_began_with_other_rates_resumes_with_them(corpus, tmp_path):
    workdir = tmp_path / "run"
    first = run_fast_base(corpus, workdir, muon_learning_rate=0.005, learning_rate=1e-3)
    (workdir / "result.json").unlink()
    resumed = run_fast_base(corpus, workdir)
    assert resumed["resumed_from"] > 0 and resumed["eval_loss"] == first["eval_loss"]
    assert stored_rates(workdir) == (0.005, 1e-3)


def test_fine_tuning_with_muon_needs_its_rate(pretrained, tmp_path):
    changes = {"train.optimizer": "muon", "train.muon_learning_rate": None}
    with pytest.raises(UserError, match="muon_learning_rate"):
        lmjax.run(tiny_finetuning(pretrained, write_table(tmp_path / "table.csv"), tmp_path / "run", changes))
