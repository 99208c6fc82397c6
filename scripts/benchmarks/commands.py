"""Whole commands, from start to end. Fine-tuning starts with an empty cache, so it includes compiling."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.settings import PEERS, torch_settings
from benchmarks.turns import Turn, command, contest

TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_EMBEDDER_PAIRS = 6400
# Each row's model, data, score, epochs and learning rate.
RUNS = {
    "sst2": (TINY, "glue/SST-2", "accuracy", 1, 2e-4),
    "ner": (TINY, "conll2003", "f1", 4, 6e-4),
    "mrpc": (MINILM, "glue/MRPC", "accuracy", 1, 9e-5),
}


def as_flags(settings: dict[str, Any]) -> list[str]:
    return [f"--{name}={value}" for name, value in settings.items()]


def _finetuner(arguments: list[str], score: str, device: str) -> Turn:
    def turn() -> dict[str, float]:
        os.environ["JAX_PLATFORMS"] = device
        with tempfile.TemporaryDirectory() as workdir:
            result, figures = command(*arguments, f"--workdir={workdir}")
        os.environ["JAX_PLATFORMS"] = "cpu"
        return figures | {"amount": 1, "score": json.loads(result)[score]}

    return turn


def finetuning(task: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    from lmjax.interop.hf.hub import download

    name, data, score, epochs, rate = RUNS[task]
    model = str(download(name, ["*.json", "vocab.txt", "model.safetensors"]))
    shared = as_flags({"model": model, "task": task, "data": Path(options.data, data)})
    epochs = options.epochs or epochs
    ours = {"train.epochs": epochs, "train.learning_rate": rate, "train.eval_every": 10**6}
    sides = {"lmjax": ["-m", "lmjax.finetune", *shared, *as_flags(ours)]}
    recipe = {"epochs": epochs, "learning_rate": rate}
    sides |= peer_commands("transformers", ["-m", "benchmarks.torch_finetune", *shared, *as_flags(recipe)], options)
    return one_turn_each(sides, score, options)


def embedder(options: argparse.Namespace) -> list[dict[str, Any]]:
    """Trains a MiniLM that is no embedder on premises and what they entail, and scores it on STS-B's dev set."""
    from lmjax.data.files import find_files
    from lmjax.data.tables.reader import read_table
    from lmjax.data.tables.writers import write_table
    from lmjax.interop.hf.hub import download

    model = str(download(MINILM_RERANKER, ["*.json", "vocab.txt", "model.safetensors"]))
    (nli_file,) = find_files(f"{options.data}/nli/train*", "data")
    (sts_file,) = find_files(f"{options.data}/glue/STS-B/dev*", "data")
    nli_rows = read_table(nli_file, ["premise", "hypothesis", "label"])
    pairs = [row.cells[:2] for row in nli_rows if row.cells[2] == "entailment"][:_EMBEDDER_PAIRS]
    sts_columns = ["sentence1", "sentence2", "score"]
    with tempfile.TemporaryDirectory() as folder:
        files = {"data": Path(folder, "pairs.csv"), "eval_data": Path(folder, "scored.csv")}
        write_table(files["data"], "csv", ["anchor", "positive"], pairs)
        write_table(files["eval_data"], "csv", sts_columns, [row.cells for row in read_table(sts_file, sts_columns)])
        shared = as_flags({"model": model, **files})
        recipe = {"epochs": options.epochs or 1, "batch_size": 64, "learning_rate": 1e-4}
        ours = {f"train.{name}": value for name, value in recipe.items()}
        ours |= {"task": "embedding", "hard_negatives": 0, "dimensions": 384}
        sides = {"lmjax": ["-m", "lmjax.finetune", *shared, *as_flags(ours)]}
        peer = ["-m", "benchmarks.torch_embedder", *shared, *as_flags(recipe)]
        sides |= peer_commands("sentence-transformers", peer, options)
        return one_turn_each(sides, "spearman", options)


def few_shot(options: argparse.Namespace) -> list[dict[str, Any]]:
    """Trains MiniLM on ten rows of each of Banking77's intents about transfers, with each side's default settings.

    SetFit trains on every pair of rows, which for all 77 intents would take it hours.
    """
    from lmjax.data.files import find_files
    from lmjax.data.tables.reader import read_table
    from lmjax.data.tables.writers import write_table

    with tempfile.TemporaryDirectory() as folder:
        files = {"data": Path(folder, "shots10.csv"), "eval_data": Path(folder, "test.csv")}
        for file in files.values():
            (source,) = find_files(f"{options.data}/banking77/{file.stem}*", "data")
            rows = [row.cells for row in read_table(source, ["text", "label"]) if "transfer" in row.cells[1]]
            write_table(file, "csv", ["text", "label"], rows)
        shared = as_flags({"model": MINILM, **files})
        sides = {
            "lmjax": ["-m", "lmjax.finetune", "--task=classify", *shared],
            "SetFit, fp32": ["-m", "benchmarks.torch_setfit", f"--device={options.device}", *shared],
        }
        return one_turn_each(sides, "accuracy", options)


def peer_commands(library: str, arguments: list[str], options: argparse.Namespace) -> dict[str, list[str]]:
    """Returns the peer's command for each of PyTorch's settings."""
    commands = {}
    for how in torch_settings(options):
        if how.compiled and not options.peers:  # A run of a few minutes does not earn back torch.compile's time.
            continue
        peer = next(name for name, settings in PEERS.items() if settings == how[1:])
        commands[f"{library}, {how}"] = [*arguments, *as_flags({"device": how.device, "peer": peer})]
    return commands


def one_turn_each(commands: dict[str, list[str]], score: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    makers = {side: partial(_finetuner, arguments, score, options.device) for side, arguments in commands.items()}
    return contest(makers, turns=1, untimed=0)


def _helper() -> Turn:
    """Its peak memory would be that of the process which starts it."""
    return lambda: command("-m", "lmjax", "--help")[1] | {"amount": 1, "peak_mb": 0}


def usage(options: argparse.Namespace) -> list[dict[str, Any]]:
    return contest({"lmjax": _helper}, options.turns, untimed=1)


def _starter(corpus: Path) -> Turn:
    def turn() -> dict[str, float]:
        with tempfile.TemporaryDirectory() as workdir:
            flags, start = {"config": "bert_tiny", "data.train": corpus, "workdir": workdir}, time.perf_counter()
            process = subprocess.Popen([sys.executable, "-m", "lmjax.pretrain", *as_flags(flags)], stderr=-1, text=True)
            next(line for line in process.stderr or () if line.startswith("step 1/"))
            seconds = time.perf_counter() - start
            process.kill()
            return {"amount": 1, "seconds": seconds, "peak_mb": os.wait4(process.pid, 0)[2].ru_maxrss / 2**10}

    return turn


def first_step(options: argparse.Namespace) -> list[dict[str, Any]]:
    """Until a new run has logged its first step. The untimed turn fills the cache."""
    return contest({"lmjax": partial(_starter, Path(options.data, "wikipedia"))}, options.turns, untimed=1)
