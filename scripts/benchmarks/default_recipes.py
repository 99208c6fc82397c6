"""How soon fine-tuning by lmjax's defaults reaches the dev score that transformers' usual recipe ends with."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.commands import RUNS, as_flags, one_turn_each, peer_commands
from benchmarks.turns import summarize
from lmjax.interop.hf.hub import download

USUAL_RECIPE = {"epochs": 3, "learning_rate": 5e-5}
"""The defaults of transformers' `Trainer`. The batches have 32 examples, as in its GLUE example."""
_EVAL_EVERY = {"sst2": 800, "ner": 160, "mrpc": 40}
"""The steps between evaluations, which are about a tenth of each run.

Each is a multiple of `train.log_every`, so that a record of the loss marks the start of every evaluation.
"""


def _first_score_of(target: float, arguments: list[str], score: str) -> dict[str, float]:
    """Runs lmjax until one of its own evaluations reaches the target, or else to its end.

    The peer evaluates once, so the time of lmjax's evaluations is subtracted, except that of the first, which compiles.
    """
    best = 0.0
    evaluation_seconds = []
    with tempfile.TemporaryDirectory() as workdir:
        previous_record_at = start = time.perf_counter()
        command = [sys.executable, "-m", "lmjax.finetune", *arguments, f"--workdir={workdir}"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        previous_step = 0
        for record in _follow(Path(workdir, "metrics.jsonl"), process):
            now = time.perf_counter()
            if score in record:
                best = max(best, record[score])
                if record["step"] == previous_step:  # That record of the loss marks the evaluation's start.
                    evaluation_seconds.append(now - previous_record_at)
            if best >= target:
                break
            previous_record_at = now
            previous_step = record["step"]
        seconds = time.perf_counter() - start - sum(evaluation_seconds[1:])
        process.kill()
        process.wait()
    if best < target:
        print(f"lmjax ended with {best:.1f}, and never reached the peer's {target:.1f}.", file=sys.stderr)
    return {"amount": 1, "seconds": seconds, "score": best, "peak_mb": 0}


def _follow(metrics: Path, process: subprocess.Popen) -> Iterator[dict[str, Any]]:
    """Yields each record as soon as the process has written it."""
    num_read = 0
    is_running = True
    while is_running:
        time.sleep(0.1)
        is_running = process.poll() is None
        if metrics.exists():
            *whole_lines, _ = metrics.read_text().split("\n")
            yield from map(json.loads, whole_lines[num_read:])
            num_read = len(whole_lines)


def time_to_score(task: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    name, data, score, _, _ = RUNS[task]
    model = download(name, ["*.json", "vocab.txt", "model.safetensors"])
    shared = as_flags({"model": model, "task": task, "data": Path(options.data, data)})
    peer = ["-m", "benchmarks.torch_finetune", *shared, *as_flags(USUAL_RECIPE)]
    peers = peer_commands("transformers", peer, options)
    theirs = sorted(one_turn_each(peers, score, options), key=lambda side: -side["speed"])
    arguments = [*shared, f"--train.eval_every={_EVAL_EVERY[task]}"]
    ours = summarize([_first_score_of(theirs[0]["score"], arguments, score)])
    return [{"name": "lmjax", "compile_seconds": 0, **ours}, *theirs]
