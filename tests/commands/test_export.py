from dataclasses import replace

import lmjax
from tests.support import ROOT


def test_an_export_names_the_steps_that_its_format_cannot_hold(tmp_path, monkeypatch):
    model = lmjax.load(ROOT / "tests/promises/v1/squad")
    head = model.description.head
    model.description = replace(model.description, head=replace(head, task=replace(head.task, threshold=1.5)))
    monkeypatch.setattr("lmjax.commands.export.load", lambda name: model)
    result = lmjax.run(lmjax.ExportConfig(model="given", output=str(tmp_path / "with")))
    assert result["not_exported"] == ["threshold"]
    assert "not_exported" not in lmjax.run(lmjax.ExportConfig(model="given", output=str(tmp_path / "bare"), head=False))
