import json
import shutil
from pathlib import Path

import jax
import pytest

import lmjax
from lmjax import UserError
from tests.promises.stored import outputs

RELEASES = sorted(Path(__file__).parent.glob("v[0-9]*"))
MODELS = [path.parent for release in RELEASES for path in sorted(release.glob("*/model"))]
RUNS = {"pretraining": lmjax.PretrainConfig(), "finetuning": lmjax.FinetuneConfig()}


def assert_as_stored(model, release, name, tolerance):
    found, expected = outputs(model), json.loads((release / "expected.json").read_text())[name]
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    assert jax.tree.leaves(found) == pytest.approx(jax.tree.leaves(expected), abs=tolerance)


def resumed(release, name, folder, monkeypatch):
    """The run's own settings, whatever the presets have become."""
    monkeypatch.chdir(shutil.copytree(release, folder / "copy"))
    return lmjax.override(RUNS[name], json.loads(Path(name, "run.json").read_text())["settings"])


def test_there_is_a_model_of_each_kind():
    kinds = {json.loads((path / "model/lmjax.json").read_text())["encoder"]["kind"] for path in MODELS}
    assert kinds == {"transformer", "vectors", "elmo"}


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_released_model_gives_the_same_outputs(path):
    assert_as_stored(lmjax.load(path), path.parent, path.name, 1e-4)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
@pytest.mark.parametrize("name", RUNS)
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
