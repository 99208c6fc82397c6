import json
import shutil
from pathlib import Path

import jax
import pytest

import lmjax
from lmjax import UserError
from tests.promises.stored import RUNS, outputs

RELEASES = sorted(Path(__file__).parent.glob("v[0-9]*"))
MODELS = [path.parent for release in RELEASES for path in sorted(release.glob("*/model"))]


def assert_as_stored(model, release, name, tolerance):
    found, expected = outputs(model), json.loads((release / "expected.json").read_text())[name]
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    assert jax.tree.leaves(found) == pytest.approx(jax.tree.leaves(expected), abs=tolerance)


def resumed(release, name, folder, monkeypatch):
    """The run's own settings, whatever the presets have become."""
    monkeypatch.chdir(shutil.copytree(release, folder / "copy"))
    kind = lmjax.preset(RUNS[name]) if RUNS[name] else lmjax.FinetuneConfig()
    return lmjax.override(kind, json.loads(Path(name, "run.json").read_text())["settings"])


def test_there_is_a_model_of_each_kind():
    kinds = {json.loads((path / "model/lmjax.json").read_text())["encoder"]["kind"] for path in MODELS}
    assert kinds == {"transformer", "vectors", "elmo"}


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_released_model_gives_the_same_outputs(path):
    assert_as_stored(lmjax.load(path), path.parent, path.name, 1e-4)


@pytest.mark.parametrize(
    ("release", "name"),
    [(release, name) for release in RELEASES for name in RUNS if (release / name).exists()],
    ids=lambda value: Path(value).name,
)
def test_a_released_run_goes_on_to_the_same_model(release, name, tmp_path, monkeypatch):
    result = lmjax.run(resumed(release, name, tmp_path, monkeypatch))
    assert (result["resumed_from"], result["step"]) == (8, 12)
    assert_as_stored(lmjax.load(result["model"]), release, name, 1e-3)


@pytest.mark.parametrize("file", ["bert/model/lmjax.json", "vectors/model/words.json", "pretraining/run.json"])
def test_a_newer_version_is_refused(file, tmp_path, monkeypatch):
    config = resumed(RELEASES[0], "pretraining", tmp_path, monkeypatch)
    Path(file).write_text(json.dumps(json.loads(Path(file).read_text()) | {"version": 99}))
    with pytest.raises(UserError, match=r"version 99.*Upgrade lmjax"):
        lmjax.run(config) if file.endswith("run.json") else lmjax.load(Path(file).parent)


def change_json(file, change):
    change(content := json.loads(Path(file).read_text()))
    Path(file).write_text(json.dumps(content))


def test_a_model_with_a_newer_setting_asks_for_an_upgrade(tmp_path):
    folder = shutil.copytree(RELEASES[0] / "bert/model", tmp_path / "model")
    change_json(folder / "lmjax.json", lambda content: content["encoder"].update(experts=4))
    with pytest.raises(UserError, match=r"experts.*upgrade"):
        lmjax.load(folder)


def test_a_run_keeps_its_rate_when_the_default_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("lmjax.finetuning.schedule._learning_rate", lambda *_: 0.5)
    result = lmjax.run(resumed(RELEASES[0], "finetuning", tmp_path, monkeypatch))
    assert_as_stored(lmjax.load(result["model"]), RELEASES[0], "finetuning", 1e-3)


def test_a_setting_that_is_newer_than_a_run_must_have_its_default(tmp_path, monkeypatch):
    config = resumed(RELEASES[0], "pretraining", tmp_path, monkeypatch)
    change_json("pretraining/run.json", lambda content: content["settings"].pop("train.beta1"))
    with pytest.raises(UserError, match=r"`train.beta1` was 0.9 and is now 0.5"):
        lmjax.run(lmjax.override(config, {"train.beta1": 0.5}))
    assert lmjax.run(config)["resumed_from"] == 8


def test_a_run_is_not_taken_for_one_with_another_objective(tmp_path, monkeypatch):
    config = resumed(RELEASES[0], "pretraining", tmp_path, monkeypatch)
    change_json("pretraining/run.json", lambda content: content["contents"].update(objective="ReplacedTokenConfig"))
    with pytest.raises(UserError, match="holds a different run: `objective`"):
        lmjax.run(config)
