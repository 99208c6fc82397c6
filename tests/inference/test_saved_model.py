"""The saved format: what is written can be read, and what is damaged or does not fit is refused."""

import json
import shutil

import numpy as np
import pytest

import lmjax
from lmjax import UserError
from lmjax.inference.saved_weights import read_weights
from lmjax.io.limits import limited

TEXTS = ["The goat and the barn.", "", "The Whale, the harbour and the storm.", "The comet."]
OUTSIDE = "not inside the model's folder"


def test_a_saved_model_can_move_and_is_never_overwritten(finetuned, tmp_path):
    model = lmjax.load(finetuned)
    model.save(tmp_path / "a")
    with pytest.raises(UserError, match="exists"):
        model.save(tmp_path / "a")
    assert lmjax.load((tmp_path / "a").rename(tmp_path / "b")).predict(TEXTS) == model.predict(TEXTS)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda content: content.update(version=2), "format version 2.*Upgrade"),
        (lambda content: content["encoder"].update(layers=2), "lacks the tensor encoder/layer_1/"),
        (lambda content: content["encoder"].update(feed_forward=8), "layer_0/down/kernel has shape"),
        (lambda content: content.pop("encoder"), "describes no valid model"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(pretrained, tmp_path, edit, message):
    path = shutil.copytree(pretrained / "model", tmp_path / "model") / "lmjax.json"
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))
    with pytest.raises(UserError, match=message):
        lmjax.load(path.parent)


def test_a_readout_without_a_size_is_refused(finetuned, tmp_path):
    lmjax.load(finetuned).save(tmp_path / "model")
    path = tmp_path / "model" / "lmjax.json"
    content = json.loads(path.read_text())
    content["head"]["readout"] = {"kind": "bilstm", "hidden": None}
    path.write_text(json.dumps(content))
    with pytest.raises(UserError, match="its readout has no hidden size"):
        lmjax.load(path.parent)


def test_damaged_weights_are_refused(pretrained, tmp_path):
    folder = shutil.copytree(pretrained / "model", tmp_path / "model")
    max((path for path in (folder / "params").rglob("d/*")), key=lambda path: path.stat().st_size).write_bytes(b"")
    with pytest.raises(UserError, match="missing or damaged"):
        lmjax.load(folder)


@pytest.fixture
def saved(pretrained, tmp_path):
    return shutil.copytree(pretrained / "model", tmp_path / "saved")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layers": 10**9}, ": layers is over the limit of 256.*`limits.layers`"),
        ({"max_length": 10**12}, ": max_length is over.*`limits.dimension`"),
        ({"layers": 1.5}, " describes no valid model .* layers takes a whole number, not 1.5"),
        ({"norm": "middle"}, " describes no valid model .* norm takes one of post, pre, not 'middle'"),
    ],
)
def test_a_saved_models_settings_are_checked(saved, changes, message):
    path = saved / "lmjax.json"
    content = json.loads(path.read_text())
    content["encoder"] |= changes
    path.write_text(json.dumps(content))
    with pytest.raises(UserError, match=rf"lmjax\.json{message}"):
        lmjax.load(saved)


def test_orbaxs_names_and_links_cannot_lead_out(saved, tmp_path):
    metadata = saved / "params/_METADATA"
    metadata.write_text((text := metadata.read_text()).replace('"key": "encoder"', '"key": "/a/encoder"'))
    with pytest.raises(UserError, match="has '/a/encoder' for a tensor's name"):
        lmjax.load(saved)
    metadata.write_text(text)
    (saved / "params/d").symlink_to((saved / "params/d").rename(tmp_path / "d"))
    with pytest.raises(UserError, match=OUTSIDE):
        lmjax.load(saved)


def test_orbaxs_tensors_are_finite_and_no_larger_than_their_files_allow(tmp_path):
    import orbax.checkpoint as ocp

    with ocp.PyTreeCheckpointer() as writer:
        writer.save(tmp_path / "params", {"encoder": {"tokens": np.full(10**6, np.nan, np.float32)}})
    with pytest.raises(UserError, match="encoder/tokens holds NaN"):
        read_weights(tmp_path / "params")
    with limited(unpacked=10**6), pytest.raises(UserError, match=r"`limits\.unpacked`"):
        read_weights(tmp_path / "params")
