import json
import shutil

import pytest

import lmjax
from tests.support import ROOT

STORED_RUN = ROOT / "tests/promises/v1/finetuning"


def change(path, **entries):
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def test_loading_a_killed_run_says_which_step_of_how_many(caplog):
    steps = json.loads((STORED_RUN / "run.json").read_text())["settings"]["train.steps"]
    lmjax.load(STORED_RUN)
    assert f"has not finished. Using its checkpoint of step 8 of {steps}." in caplog.text


@pytest.mark.parametrize(("progress", "told"), [({"total_steps": 1200}, "of 1,200"), ({}, "of a run of 3 epochs")])
def test_a_run_by_epochs_is_measured_by_its_checkpoints_total_if_that_has_one(tmp_path, caplog, progress, told):
    workdir = shutil.copytree(STORED_RUN, tmp_path / "run")
    change(workdir / "run.json", settings={"train.steps": None}, chosen={"train.epochs": 3})
    change(workdir / "checkpoints/8/progress/metadata", **progress)
    lmjax.load(workdir)
    assert f"step 8 {told}." in caplog.text
