"""How soon fine-tuning by lmjax's defaults reaches the dev score that transformers' usual recipe ends with."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.commands import RUNS, as_flags, one_turn_each, peer_commands
from benchmarks.turns import summarize
from lmjax.interop.hf.hub import download

USUAL_RECIPE = {"epochs": 3, "learning_rate": 5e-5}
"""The defaults of transformers' `Trainer`. The batches have 32 examples, as in its GLUE example."""


def _first_score_of(target: float, arguments: list[str], score: str) -> dict[str, float]:
    """Runs lmjax until one of its own evaluations reaches the target, or else to its end."""
    with tempfile.TemporaryDirectory() as workdir:
        start = time.perf_counter()
        command = [sys.executable, "-m", "lmjax.finetune", *arguments, f"--workdir={workdir}"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        best = 0.0
        is_running = True
        while is_running and best < target:
            time.sleep(0.1)
            is_running = process.poll() is None
            best = max(_logged_scores(Path(workdir, "metrics.jsonl"), score), default=0.0)
        seconds = time.perf_counter() - start
        process.kill()
        process.wait()
    if best < target:
        print(f"lmjax ended with {best:.1f}, and never reached the peer's {target:.1f}.", file=sys.stderr)
    return {"amount": 1, "seconds": seconds, "score": best, "peak_mb": 0}


def _logged_scores(metrics: Path, score: str) -> list[float]:
    if not metrics.exists():
        return []
    *whole_lines, _ = metrics.read_text().split("\n")
    return [record[score] for record in map(json.loads, whole_lines) if score in record]


def time_to_score(task: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    name, data, score, _, _ = RUNS[task]
    model = download(name, ["*.json", "vocab.txt", "model.safetensors"])
    shared = as_flags({"model": model, "task": task, "data": Path(options.data, data)})
    peer = ["-m", "benchmarks.torch_finetune", *shared, *as_flags(USUAL_RECIPE)]
    peers = peer_commands("transformers", peer, options)
    theirs = sorted(one_turn_each(peers, score, options), key=lambda side: -side["speed"])
    ours = summarize([_first_score_of(theirs[0]["score"], shared, score)])
    return [{"name": "lmjax", "compile_seconds": 0, **ours}, *theirs]
