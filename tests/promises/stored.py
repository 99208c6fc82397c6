"""Makes a tiny model of each kind and four unfinished runs: python -m tests.promises.stored NEW_FOLDER"""

import contextlib
import json
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import lmjax
from tests.support import TOPICS, sentence, tiny_elmo, tiny_finetuning, tiny_pretraining, write_corpus, write_table

RUNS = {"pretraining": "fast_hour", "elmo_run": "elmo_tiny", "vectors_run": "cbow", "finetuning": None}
"""Those that are left unfinished, with a preset whose sections are of their kinds."""
TEXTS = ["The goat and the barn.", "A Whale, the anchor?"]
SMALL = {
    "model.width": 8,
    "model.feed_forward": 8,
    "model.max_length": 24,
    "data.length": 24,
    "data.final_length": None,
}


def outputs(model):
    """What a release must go on giving."""
    found, head = {"embed": model.embed(TEXTS).tolist()}, model.description.head
    if head:
        found["predict"] = model.predict([("goat", text) for text in TEXTS] if head.task.name == "squad" else TEXTS)
    elif getattr(model.config, "is_generative", False):
        found["generate"] = model.generate(TEXTS, max_tokens=3)
    elif "masked_lm" in model.weights:
        found["fill_mask"] = model.fill_mask("The [MASK] and the barn.", top_k=2)
    return found


def write_data():
    write_corpus(Path("corpus.txt"), documents=12)
    write_table(Path("table.csv"), rows=30)
    rng = random.Random(0)
    texts = [sentence(rng, topic) for topic in rng.choices(list(TOPICS), k=20)]
    tagged = ("".join(f"{x} {'B-FARM' if x in TOPICS['farm'] else 'O'}\n" for x in text[:-1].split()) for text in texts)
    Path("tags.conll").write_text("\n".join(tagged))
    paragraphs = [
        {"context": text, "qas": [{"id": n, "question": "goat", "answers": [{"text": "The", "answer_start": 0}]}]}
        for n, text in enumerate(texts)
    ]
    Path("squad.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))


def configs():
    def transformer(name, preset, size):
        return tiny_pretraining("corpus.txt", name, SMALL | {"tokenizer.vocab_size": size}, preset)

    train = lmjax.TrainConfig(steps=40, learning_rate=0.02)
    short = {"train.steps": 12, "train.checkpoint_every": 4}
    words = {"data.train": "corpus.txt", "model.width": 4, "tokenizer.min_count": 1, "workdir": "vectors"}
    elmo = {"model.filters": (2, 2), "model.projection": 2, "model.cells": 4}
    readout = lmjax.ReadoutConfig(hidden=2, characters=2)
    return [
        transformer("bert", "bert_tiny", 80),
        transformer("gpt", "gpt_tiny", 270),
        transformer("t5", "t5_tiny", 50),
        transformer("pretraining", "fast_hour", 80),
        lmjax.preset("cbow", words),
        lmjax.preset("cbow", words | short | {"train.threads": 1, "workdir": "vectors_run"}),
        tiny_elmo("corpus.txt", "elmo", elmo | {"train.steps": 4}),
        tiny_elmo("corpus.txt", "elmo_run", elmo | short),
        tiny_finetuning("bert/model", "table.csv", "finetuning", short | {"train.learning_rate": None}),
        lmjax.FinetuneConfig(model="bert", task="squad", data="squad.json", train=train, workdir="squad"),
        lmjax.FinetuneConfig(
            model="vectors", task="ner", data="tags.conll", crf=True, readout=readout, train=train, workdir="tagger"
        ),
    ]


def make(folder):
    folder.mkdir()
    write_data()
    expected = {}
    for config in configs():
        name = config.workdir
        model = lmjax.run(config)["model"]
        expected[name] = outputs(lmjax.load(model))
        if name not in RUNS:
            shutil.copytree(model, folder / name / "model")
            continue
        # As if it had been killed after step 8.
        left_out = shutil.ignore_patterns("model", "result.json", "4", "12", "tensorboard", "report", "*.png", ".lock")
        shutil.copytree(name, folder / name, ignore=left_out)
        for mark in (folder / name).rglob("commit_success.txt"):  # Orbax never reads the path that it puts there
            mark.write_text("")
    for name in ("corpus.txt", "table.csv"):
        shutil.copy(name, folder)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["LMJAX_CACHE"] = scratch
        make(target)
