import statistics

import pytest

import lmjax
from lmjax import UserError
from tests.promises.interface import assert_has_pinned_keys
from tests.support import files_of


def test_a_sweep_ranks_settings_by_their_mean_and_resumes(pretrained, table, tmp_path):
    data = {"task": "classify", "data": str(table), "text": "body", "label": "topic", "workdir": str(tmp_path)}
    grid = {"batch_sizes": (16,), "learning_rates": (1e-2,), "epochs": (8,), "seeds": (0, 1)}
    config = lmjax.SweepConfig(model=str(pretrained), dtype="float32", **data, **grid)
    first, before = lmjax.run(config), files_of(tmp_path)
    result = lmjax.run(lmjax.override(config, {"learning_rates": (1e-7, 1e-2)}))
    assert before.items() <= files_of(tmp_path).items()
    assert_has_pinned_keys("sweep", result)
    slow, fast = result["settings"]
    assert [fast] == first["settings"] and (result["learning_rate"], result["accuracy"]) == (1e-2, fast["mean"])
    assert (slow["mean"], slow["std"]) == (statistics.mean(slow["scores"]), statistics.stdev(slow["scores"]))
    assert "rate0.01" in result["model"]
    with pytest.raises(UserError, match="`learning_rates` in place of"):
        lmjax.run(lmjax.override(config, {"train.learning_rate": 1e-3}))
