"""Pretraining ELMo, and putting it or another frozen encoder under tasks."""

import json
import logging
import random
import shutil

import numpy as np
import pytest

import lmjax
from lmjax.common.errors import UserError
from tests.finetuning.test_baselines import TOPIC, write_lookups
from tests.support import (
    TOPICS,
    assert_close,
    assert_same_bits,
    evaluate,
    records,
    result_of,
    start,
    tiny_elmo,
    tiny_finetuning,
)
from tests.tasks.coreference.test_coref import write_stories


def test_it_learns_the_topics_that_only_a_carried_state_can_keep(elmo):
    """A noun is one of 18, or of 6 given the topic, and a third of the tokens are nouns: a factor of 1.4."""
    result = json.loads((elmo / "result.json").read_text())
    ways = [result["forward_perplexity"], result["backward_perplexity"]]
    assert max(ways) < 3.3 and result["unknown_share"] == 0
    assert result["eval_loss"] == pytest.approx(np.log(ways).mean())


def test_perplexity_is_that_of_each_sentence_under_the_whole_softmax(elmo, corpus, tmp_path):
    sentences = ["The goat and the yak .", "The comet and a pilot ."]
    (tmp_path / "held.txt").write_text("\n".join(sentences * 2))
    changes = {"init": str(elmo), "data.eval": str(tmp_path / "held.txt"), "data.length": 28, "model.cells": 5}
    changes |= {"train.steps": 1, "train.optimizer": "adagrad", "train.learning_rate": 1e-3}
    result = lmjax.run(tiny_elmo(corpus, tmp_path / "run", changes))
    model = lmjax.load(result["model"])
    softmax, losses = model.weights["softmax"], []
    for encoded, ids in zip(model.encode(sentences), model.inputs(sentences).ids, strict=True):
        logits = encoded.layers[-1].reshape(len(ids), 2, -1) @ np.asarray(softmax["table"]).T + softmax["bias"]
        chances, places = np.log(np.exp(logits).sum(-1, keepdims=True)) - logits, np.arange(len(ids) - 1)
        losses.append([chances[places, 0, ids[1:]].mean(), chances[places + 1, 1, ids[:-1]].mean()])
    found = [result["forward_perplexity"], result["backward_perplexity"]]
    np.testing.assert_allclose(found, np.exp(np.mean(losses, 0)), rtol=1e-4)
    assert result["unknown_share"] == pytest.approx(2 / 12)
    assert_close(model.weights, lmjax.load(elmo).weights, 2e-3)


def resumable(elmo, folder):
    shutil.copytree(elmo, folder)
    for name in ("model", "checkpoints/150"):
        shutil.rmtree(folder / name)
    return folder


def test_a_resumed_run_equals_an_unbroken_one(elmo, corpus, tmp_path):
    result = lmjax.run(tiny_elmo(corpus, resumable(elmo, tmp_path / "run")))
    assert result["resumed_from"] == 100 and (tmp_path / "run/checkpoints/100/carry").is_dir()
    assert_same_bits(lmjax.load(result["model"]).weights, lmjax.load(elmo).weights)


@pytest.mark.slow
def test_the_state_is_spread_over_devices_and_micro_batches_with_its_rows(elmo, corpus, tmp_path):
    workdir = resumable(elmo, tmp_path / "run")
    config = f"tiny_elmo({str(corpus)!r}, {str(workdir)!r}, {{'train.accumulation': 2}})"
    program = f"import json, lmjax; from tests.support import tiny_elmo; print(json.dumps(lmjax.run({config})))"
    result = result_of(start("-c", program, devices=2))
    assert records(workdir, "train_loss") == pytest.approx(records(elmo, "train_loss"), abs=1e-4)
    assert result["eval_loss"] == pytest.approx(records(elmo, "eval_loss")[150], abs=1e-4)


@pytest.mark.slow
def test_imported_weights_train_on_under_a_new_softmax(elmo, corpus, tmp_path):
    lmjax.run(lmjax.ExportConfig(model=str(elmo), output=str(tmp_path / "pair")))
    changes = {"init": str(tmp_path / "pair"), "tokenizer.vocab_size": 7, "train.steps": 1}
    model = lmjax.load(lmjax.run(tiny_elmo(corpus, tmp_path / "run", changes))["model"])
    assert model.weights["softmax"]["table"].shape == (5 + 7, 12)
    assert_close(model.params, lmjax.load(elmo).params, 0.1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.final_length": 16}, "no meaning for ELMo"),
        ({"tokenizer.min_count": 10**6}, "Lower `tokenizer.min_count`"),
        ({"model.characters": 51}, "from 3 to 50"),
    ],
)
def test_a_mistake_in_pretraining_is_named(changes, message, corpus, tmp_path):
    with pytest.raises(UserError, match=message):
        lmjax.run(tiny_elmo(corpus, tmp_path, changes))


def finetune(model, data, workdir, changes, steps=60):
    small = {
        "train.steps": steps,
        "train.learning_rate": 0.02,
        "dtype": "float32",
        "readout.hidden": 12,
        "vector_width": 8,
        "cross_validate": False,
    }
    config = lmjax.FinetuneConfig(model=str(model), data=str(data), workdir=str(workdir))
    return lmjax.run(lmjax.override(config, small | changes))


@pytest.mark.slow
def test_by_default_it_is_frozen_and_mixed_under_a_bilstm_crf(elmo, tmp_path):
    rng, tags = random.Random(0), {"farm": "B-FARM", "sea": "B-SEA", "sky": "O"}
    rows = ("".join(f"{rng.choice(TOPICS[x])} {tags[x]}\n" for x in rng.choices(list(tags), k=4)) for _ in range(200))
    (tmp_path / "tags.conll").write_text("\n".join(rows))
    result = finetune(elmo, tmp_path / "tags.conll", tmp_path / "run", {"task": "ner", "dropout": 0.1})
    model = lmjax.load(result["model"])
    head, mix = model.description.head, model.weights["mix"]
    assert (result["f1"], head.readout.kind, head.task.crf, head.words) == (100, "bilstm", True, 8)
    np.testing.assert_allclose(result["mix"], np.exp(mix["logits"]) / np.exp(mix["logits"]).sum(), atol=1e-6)
    assert len(set(result["mix"])) == 3 and 1 != result["gamma"] == mix["gamma"]
    assert_same_bits(model.params, lmjax.load(elmo).params)
    assert [x["text"] for x in model.predict(["comet  whale"])[0]["entities"]] == ["whale"]

    changes = {"task": "ner", "vector_width": None, "train.learning_rate": 1e-9, "readout.word_dropout": 0.1}
    again = finetune(result["model"], tmp_path / "tags.conll", tmp_path / "again", changes, 1)
    assert again["eval_loss"] == pytest.approx(result["eval_loss"], abs=1e-4)
    assert [x.readout.word_dropout for x in (head, lmjax.load(again["model"]).description.head)] == [0.35, 0.1]


@pytest.mark.slow
def test_the_top_layer_is_tuned_beside_given_word_vectors(elmo, table, tmp_path):
    (tmp_path / "vectors.txt").write_text("goat 1 2 3\ncalf 4 5 6\n")
    changes = {"freeze": False, "layers": "top", "vectors": str(tmp_path / "vectors.txt"), "vector_width": None}
    changes |= {"train.learning_rate": 1e-3, "head_learning_rate": 0.02, "dropout": 0.0, "text_pair": "other"}
    result = finetune(elmo, table, tmp_path / "run", TOPIC | changes, 150)
    model = lmjax.load(result["model"])
    assert (
        result["accuracy"] == 100 and "mix" not in result and model.weights["words"]["tokens"][6].tolist() == [4, 5, 6]
    )
    assert (model.params["characters"]["bytes"] != lmjax.load(elmo).params["characters"]["bytes"]).any()


@pytest.mark.slow
def test_it_serves_questions_and_whole_documents(elmo, tmp_path):
    questions = write_lookups(tmp_path / "a.json", 300, 0)
    result = finetune(elmo, questions, tmp_path / "qa", {"task": "squad", "vector_width": 0}, 100)
    assert evaluate(result["model"], write_lookups(tmp_path / "b.json", 40, 1))["exact_match"] > 90
    stories = write_stories(tmp_path / "stories.conll", 30)
    changes = {"task": "coref", "max_length": 32, "dropout": 0.0, "train.learning_rate": 5e-3}
    result = finetune(elmo, stories, tmp_path / "coref", changes, 200)
    assert result["f1"] > 90


@pytest.mark.slow
def test_the_cache_changes_nothing_keeps_to_its_size_and_is_never_stale(
    pretrained, finetuned, table, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("LMJAX_CACHE", str(tmp_path / "cache"))
    caplog.set_level(logging.INFO, "lmjax")

    def run(model, name, gigabytes):
        caplog.clear()
        changes = {"freeze": True, "cache_gb": gigabytes, "train.steps": 10}
        result = lmjax.run(tiny_finetuning(model, table, tmp_path / name, changes))
        return result, "Computing the frozen layers" in caplog.text, list(tmp_path.glob("cache/layers/*/layers.bin"))

    cached, computed, (file,) = run(pretrained, "a", 1.0)
    size = file.stat().st_size / 1e9
    assert computed and run(pretrained, "b", 1.0)[1:] == (False, [file])
    whole = file.read_bytes()
    file.write_bytes(whole[:4096] + bytes(4096) + whole[8192:])
    assert run(pretrained, "zeros", 1.0)[1:] == (True, [file]) and file.read_bytes() == whole
    plain, *_ = run(pretrained, "c", 0.9 * size)
    assert "each step computes its own" in caplog.text and len(plain["mix"]) == 2
    assert_close(lmjax.load(cached["model"]).weights, lmjax.load(plain["model"]).weights, 1e-5)
    _, computed, (other,) = run(finetuned, "d", 1.2 * size)
    assert computed and other != file


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lora": 4}, "`lora` is for a transformer, not an ELMo encoder"),
        ({"vectors": "runs/cbow"}, "`vectors` has its own"),
        ({"readout.kind": "none", "readout.hidden": None}, "Word vectors join ELMo in a readout"),
    ],
)
def test_a_mistake_in_fine_tuning_is_named(changes, message, elmo, table, tmp_path):
    with pytest.raises(UserError, match=message):
        finetune(elmo, table, tmp_path, TOPIC | changes)
