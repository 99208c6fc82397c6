"""Runs each tutorial's commands and code, at a small size."""

import re
import shlex
from pathlib import Path

import pytest

import lmjax
from tests.promises.interface import assert_has_pinned_keys
from tests.support import ROOT, TOPICS, flags, read_rows

SHAPE = {"model.layers": 1, "model.width": 16, "model.heads": 2, "model.feed_forward": 16, "data.length": 32}
SHORT = {"train.steps": 2, "train.batch_size": 8}
SMALLER = {
    "pretrain --config=skipgram": {"train.epochs": 1},
    "pretrain --config=elmo_tiny": SHORT | {"model.filters": 8, "model.filter_widths": 2, "model.cells": 8},
    "pretrain --config=bert_tiny": {"train.epochs": 0.2, "data.length": 24},
    "pretrain": SHAPE | SHORT | {"tokenizer.vocab_size": 100},
    "plan": SHAPE | SHORT | {"tokenizer.vocab_size": 100},
    "finetune": SHORT,
}


@pytest.fixture
def follow(cli, capsys, monkeypatch):
    """Gives the commands' results. The demo's articles are short ones."""
    articles = [
        (topic, [f"In the war over water number {n}, the {words[n % 6]} met the {words[n % 5]}." for n in range(60)])
        for topic, words in TOPICS.items()
    ]
    monkeypatch.setattr("lmjax.commands.demo._find_dump", lambda: None)
    monkeypatch.setattr("lmjax.commands.demo.read_articles", lambda _: articles)
    monkeypatch.setattr("lmjax.training.planning.topologies.find_spec", lambda _: None)

    def command(line):
        smaller = next((changes for start, changes in SMALLER.items() if line.startswith(start)), {})
        status, (result,), err = cli(shlex.split(line) + flags(smaller))
        assert status == 0, err
        assert_has_pinned_keys(line.split()[0] + " --data_only" * ("--data_only" in line), result)
        return result

    def page(name, hub_model=""):
        text, results = (ROOT / "docs/tutorials" / name).read_text(), []
        for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
            if language == "sh":
                lines = re.sub(r"google/\S+", hub_model, block.replace("\\\n", "")).splitlines()
                results += [command(line.removeprefix("lmjax ")) for line in lines]
            elif file := re.match(r"# (\w+\.py)\n", block):
                Path(file[1]).write_text(block)
            else:
                exec(block, {})
                results.append(capsys.readouterr().out)
        return results

    return page


@pytest.mark.slow
def test_the_student_compares_three_encoders_and_looks_inside(follow):
    *results, printed = follow("student.md")
    assert [x["examples"] for x in results if "accuracy" in x] == [36] * 4
    (tokens,) = lmjax.load("runs/bert").tokenizer.encode(["The river bank."])
    assert "<html" in Path("attention.html").read_text() and printed.endswith(f"(2, {len(tokens.ids) + 2}, 16)\n")


@pytest.mark.slow
def test_the_engineer_gets_the_same_answers_from_transformers(follow, hub):
    pytest.importorskip("transformers")
    results = follow("engineer.md", str(hub("google/bert_uncased_L-2_H-128_A-2", weights=True, required=False)))
    assert results[2]["labels"] == dict.fromkeys(TOPICS, 32)
    _, *routed = read_rows(Path("routed.csv"))  # The sheet has an empty row before each of its two parts.
    assert [bool(row[3]) for row in routed] == [bool(row[1]) for row in routed] and len(routed) == 96 + 2
    (ours,), (theirs,) = lmjax.load("runs/tickets").predict(["The crew landed on the Moon."]), eval(results[-1])
    assert theirs == pytest.approx(ours, abs=1e-4)


@pytest.mark.slow
def test_the_researcher_adds_an_objective_and_a_task(follow):
    _, _, plan, tuned, scored = follow("researcher.md")
    assert plan["fits"] and plan["devices"] == 8
    assert (scored["accuracy"], scored["worst_recall"]) == (tuned["accuracy"], tuned["worst_recall"])
