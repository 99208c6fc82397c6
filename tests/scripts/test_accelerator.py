"""scripts/accelerator.py: the whole run at tiny sizes, what becomes of parts that go wrong, and its PyTorch peer."""

import json
import sys
from functools import partial

import jax
import numpy as np
import pytest

from tests.support import ROOT, isolated, start, tensors

SCRIPTS = ROOT / "scripts"
ABSENT = [
    "tyro",
    "docstring_parser",
    "chardet",
    "msgspec",
    "pydantic",
    "loky",
    "openpyxl",
    "gensim",
    "google_crc32c",
    "mwparserfromhell",
]
PRETRAINING = ["bert_base_128", "bert_base_512", "fast_base_128", "fast_base_512"]
ROWS = [*PRETRAINING, "embed", "finetune"]

FAULTY_PARTS = """
import os, signal, time

def passes():
    return {"value": 1}

def differs():
    return {"error": "It differs."}

def raises():
    raise MemoryError("no room")

def dies():
    os.kill(os.getpid(), signal.SIGKILL)

def hangs():
    time.sleep(600)

def side():
    return lambda: {"amount": 6, "seconds": 2}

def side_that_dies_in_a_turn():
    return dies
"""


def results_in(folder):
    records = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    return {(record["part"], record["name"]): record for record in records}


@pytest.mark.slow
def test_every_part_passes_on_a_cpu_without_a_network_or_the_packages_that_a_stock_image_lacks(tmp_path):
    # Each Python process imports sitecustomize, and a module that is None cannot be imported.
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({ABSENT}))")
    env = {"PYTHONPATH": str(tmp_path)}
    assert "ModuleNotFoundError" in start("-c", "import tyro", env=env).communicate()[1]

    output = tmp_path / "output"
    arguments = [f"--output={output}", "--device=cpu", "--seconds=1200"]
    process = isolated(SCRIPTS / "accelerator.py", *arguments, env=env, cwd=tmp_path)
    printed, errors = process.communicate()
    assert process.returncode == 0, printed + errors
    assert sorted(path.name for path in output.iterdir()) == ["log.txt", "results.jsonl", "summary.txt"]

    results = results_in(output)
    assert all(record["passed"] for record in results.values())
    assert results["kernels", "all at once"]["attention"] == "flash"
    assert 0 < results["precision", "bert_tiny"]["gradient_error"] < 0.05
    assert results["resume", "bert_tiny"]["resumed_from"] > 0
    assert results["resume", "bert_tiny"]["weight_error"] == 0
    for preset in [*(path.stem for path in (ROOT / "configs").glob("*_tiny.py")), "cbow", "skipgram"]:
        assert results["families", preset]["last_loss"] > 0
    assert results["families", "gpt_tiny"]["last_loss"] < results["families", "gpt_tiny"]["first_loss"] / 2
    for row in ROWS:
        ratio = results[row, "lmjax"]["speed"] / results[row, "PyTorch, compiled"]["speed"]
        assert [row, f"{ratio:.2f}x"] in [line.split()[:2] for line in printed.splitlines()]
        times = [kernel["milliseconds"] for kernel in results["profile", row]["kernels"]]
        assert len(times) == 20
        assert times == sorted(times, reverse=True)
    for row in PRETRAINING:
        assert results["plan", row]["bytes_per_device"] > 0


def test_a_part_that_fails_dies_or_hangs_is_recorded_and_the_rest_go_on(tmp_path, monkeypatch):
    (tmp_path / "faulty_parts.py").write_text(FAULTY_PARTS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(SCRIPTS)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", None, raising=False)  # else each child imports pytest
    monkeypatch.delattr(sys.modules["__main__"], "__file__", raising=False)
    from accelerator_parts.results import Results
    from accelerator_parts.schedule import Call, Job, Queue, Row, Schedule, Side

    def job(name):
        return Job("checks", name, Call(f"faulty_parts:{name}"))

    def side(row, name, function):
        return Side(row, name, Call(f"faulty_parts:{function}"))

    checks = Queue(map(job, ["differs", "raises", "dies", "passes"]), width=1)
    hanging = Queue([job("hangs")], width=1, limit=3)
    rows = [
        Row(side("first", "lmjax", "side_that_dies_in_a_turn"), side("first", "peer", "side")),
        Row(side("second", "lmjax", "side"), side("second", "peer", "raises"), side("second", "spare", "side")),
    ]
    results = Results(tmp_path / "output")
    Schedule(results, tmp_path, seconds=500).run([checks, hanging], rows, turns=2, sides_at_once=2)

    found = results_in(tmp_path / "output")
    assert not results.passed
    assert {name: record.get("error") for name, record in found.items()} == {
        ("checks", "differs"): "It differs.",
        ("checks", "raises"): "MemoryError: no room",
        ("checks", "dies"): "Its process was killed, likely for memory.",
        ("checks", "hangs"): "It ran out of time.",
        ("checks", "passes"): None,
        ("first", "lmjax"): "Its process was killed, likely for memory.",
        ("first", "peer"): None,
        ("second", "lmjax"): None,
        ("second", "peer"): "MemoryError: no room",
        ("second", "spare"): None,
    }
    assert found["second", "spare"]["speed"] == 3
    assert "in raises" in (tmp_path / "output" / "log.txt").read_text()
    assert "FAILED checks: hangs" in (tmp_path / "output" / "summary.txt").read_text()


def test_a_run_without_time_for_its_parts_names_each_and_fails(tmp_path):
    process = start(
        SCRIPTS / "accelerator.py", f"--output={tmp_path}", "resume", "embed", "--device=cpu", "--seconds=1e-9"
    )
    process.communicate()
    assert process.returncode == 1
    assert {part for part, _ in results_in(tmp_path)} == {"machine", "resume", "embed"}


@pytest.mark.parametrize("preset", ["bert_base", "fast_base"])
def test_the_pytorch_peer_has_the_parameters_and_the_loss_of_the_preset(preset, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    import torch
    from accelerator_parts.sizes import sized_preset
    from accelerator_parts.torch_sides import pretraining_arrays
    from benchmarks.steps import random_batches
    from benchmarks.torch_encoder import Pretraining

    config = sized_preset(preset, "cpu", {"model.layers": 2, "model.heads": 2, "data.length": 16})
    objective, (batch,) = random_batches(config, "float32", 1)
    random = np.random.default_rng(0)
    params = jax.tree.map(lambda like: random.normal(0, 0.5, like.shape).astype(np.float32), objective.shapes)
    terms = jax.jit(partial(objective.loss, dropout_keys=None))(params, batch)
    expected = sum(scale * terms[name][0] / terms[name][1] for name, scale in objective.loss_weights.items())

    peer = Pretraining(config).eval()
    weights = tensors(params)
    for name, param in peer.named_parameters():
        param.data = torch.tensor(take_from_lmjax(weights, name, config.model.gated)).reshape(param.shape)
    assert not weights
    loss = peer({name: torch.tensor(array, dtype=torch.long) for name, array in pretraining_arrays(batch).items()})
    assert loss.item() == pytest.approx(float(expected), rel=1e-5)


def take_from_lmjax(weights, name, gated):
    """Removes the tensors that make up one of the peer's parameters, and gives them in PyTorch's layout."""
    folders = {
        "encoder.blocks.": "encoder/layer_",
        "encoder.embedding_norm": "encoder/embeddings/norm",
        "encoder.to": "encoder/embeddings/to",
        "encoder.positions": "encoder/embeddings/positions",
        "transform": "masked_lm/transform",
        "norm": "masked_lm/norm",
        "bias": "masked_lm/bias",
        "next_sentence.pooler": "pooler",
        "next_sentence.scores": "next_sentence",
    }
    for theirs, ours in folders.items():
        if name.startswith(theirs):
            name = ours + name.removeprefix(theirs)
    name = name.replace(".", "/").replace("norm/weight", "norm/scale")
    name = name.replace("weight", "kernel").replace("matrices", "kernel")
    names = [name]
    if "query_key_value" in name:
        names = [name.replace("query_key_value", part) for part in ("query", "key", "value")]
    elif "/up/" in name and gated:
        names.append(name.replace("/up/", "/gate/"))
    return np.stack([weights.pop(each).T if each.endswith("kernel") else weights.pop(each) for each in names])
