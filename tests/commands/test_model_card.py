"""An export's README.md, as the hub's own client reads it."""

import json
import re
import shutil
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

import lmjax
from lmjax.inference.training_record import record_of_run
from lmjax.interop.hf import hub
from tests.support import TOPICS


def export(model, output, **settings):
    result = lmjax.run(lmjax.ExportConfig(model=model, output=output, **settings))
    return result, ModelCard.load(Path(output, "README.md"))


def test_a_card_has_the_runs_figures_and_no_text_or_path(finetuned, table, tmp_path):
    run = json.loads((Path(finetuned) / "result.json").read_text())
    _, card = export(finetuned, tmp_path / "out", format="onnx")
    assert (card.data.pipeline_tag, card.data.tags) == ("text-classification", ["lmjax", "onnx"])
    assert f"{run['train_examples']} examples" in card.text
    assert float(re.search(r"`accuracy` \| (\S+)", card.text)[1]) == pytest.approx(run["accuracy"], abs=0.01)
    assert json.loads(re.search(r"```json\n(.*)", card.text)[1]) == sorted(TOPICS)

    private = [str(Path(finetuned).parent), Path(table).name, *Path(table).read_text().splitlines()[1:20]]
    for file in (tmp_path / "out").rglob("*"):
        if file.is_file():
            assert not any(text.encode() in file.read_bytes() for text in private), file


def test_a_cards_program_loads_the_export(pretrained, tmp_path):
    _, card = export(pretrained, tmp_path / "out", format="hf")
    names = {}
    exec(re.search(r"```python\n(.*)```", card.text, re.DOTALL)[1].replace("NAME", str(tmp_path / "out")), names)
    assert names["model"].config.hidden_size == lmjax.load(pretrained).config.width


def test_the_base_model_is_a_hub_name_through_any_number_of_runs_and_never_a_path(finetuned, tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "_cached_snapshot", lambda model: tmp_path if model.repo == "makers/base" else None)
    first = record_of_run({"model": "makers/base@v2"}, {"accuracy": 80.0})
    shutil.copytree(Path(finetuned, "model"), tmp_path / "first")
    (tmp_path / "first" / "training.json").write_text(json.dumps(first.to_json()))
    assert record_of_run({"model": str(tmp_path / "first")}, {}).base_model == "makers/base"
    assert export(tmp_path / "first", tmp_path / "out", head=False)[1].data.base_model == "makers/base"
    assert record_of_run({"model": "runs/removed"}, {}).base_model is None
    assert record_of_run({"model": "makers/base", "scratch": True}, {}).base_model is None


def test_overwriting_keeps_a_card_that_the_user_wrote(pretrained, tmp_path):
    export(pretrained, tmp_path)
    assert "moved_aside" not in export(pretrained, tmp_path, overwrite=True)[0]
    (tmp_path / "README.md").write_text("My own words.")
    result, _ = export(pretrained, tmp_path, overwrite=True)
    assert [Path(path).read_text() for path in result["moved_aside"]] == ["My own words."]
