from dataclasses import replace

import lmjax
from tests.support import evaluate


def test_texts_are_not_hashed_for_a_model_that_stores_no_hashes(finetuned, table, tmp_path, monkeypatch):
    model = lmjax.load(finetuned)
    description = replace(model.description, trained_texts=b"")
    lmjax.Model(description, model.tokenizer, model.weights, "float32").save(tmp_path / "model")
    hashed = []
    monkeypatch.setattr("lmjax.finetuning.duplicates.hash_texts", hashed.append)
    result = evaluate(tmp_path / "model", table)
    assert (result["examples"], hashed) == (200, [])
    assert "duplicates" not in result
