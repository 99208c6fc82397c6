"""Checks that a run is the same on 1 device, on 8 with or without sharding, and on 2 processes of 4.

    python scripts/layouts.py --corpus=FILE --table=FILE [--runs bert elmo ...] [--layouts sharded ...]

Each run takes 20 steps of a small model in fp32, on simulated devices. Its second half is then taken again, in the next
layout, from the checkpoint. The table has a `sentence` and a `label` column, as SST-2's. It prints the largest
difference of any logged loss from the one-device run's.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

STEPS = {"train.steps": 20, "train.log_every": 1, "train.checkpoint_every": 10, "train.batch_size": 16}
SMALL = {"model.width": 32, "model.heads": 2, "model.feed_forward": 64, "model.layers": 4, "model.dropout": 0.1}
SMALL |= {"data.length": 32, "data.final_length": None, "tokenizer.vocab_size": 301}
RUNS = {
    "bert": ("bert_tiny", SMALL | {"train.learning_rate": 1e-3}),
    "fast": ("fast_tiny", SMALL),
    "electra": ("electra_tiny", SMALL | {"model.embedding_width": 16}),
    "gpt": ("gpt_tiny", SMALL),
    "t5": ("t5_tiny", SMALL | {"model.decoder_layers": 2}),
    "elmo": ("elmo_small", {"model.filters": (8, 8), "model.filter_widths": (1, 3), "model.projection": 12}),
    "cbow": ("cbow", {"objective.backend": "flax", "model.width": 12, "train.batch_size": 12}),
    "skipgram": ("skipgram", {"objective.backend": "flax", "model.width": 12}),
    "finetune": (None, {"train.learning_rate": 1e-3}),
}
RUNS["elmo"][1].update({"model.cells": 24, "data.length": 8, "objective.samples": 16, "data.eval_rows": 64})


class Layout(NamedTuple):
    hosts: int
    devices_per_host: int
    settings: dict[str, Any]


LAYOUTS = {
    "one": Layout(1, 1, {}),
    "parallel": Layout(1, 8, {"train.fsdp": 1}),
    "sharded": Layout(1, 8, {"train.fsdp": 8, "train.scan": True, "train.remat": True}),
    "hosts": Layout(2, 4, {"train.fsdp": 4}),
}


def run_worker(options: argparse.Namespace) -> None:
    """Trains each of a layout's runs, as one of its hosts."""
    import lmjax
    from lmjax.commands.process import set_up

    set_up()
    folder, layout_settings, workdirs = json.loads(options.worker)
    for name, workdir in workdirs:
        preset, run_settings = RUNS[name]
        settings = STEPS | layout_settings | {"workdir": workdir, "dtype": "float32"} | run_settings
        if name in ("cbow", "skipgram"):
            settings = {key: value for key, value in settings.items() if key not in ("train.scan", "train.remat")}
        if preset:
            config = lmjax.preset(preset, settings | {"data.train": options.corpus, "data.eval": options.corpus})
        else:
            task = {"task": "classify", "data": options.table, "text": options.text, "label": options.label}
            config = lmjax.override(lmjax.FinetuneConfig(model=f"{folder}/one/bert", **task), settings)
        lmjax.run(config)


def launch(name: str, folder: str, workdirs: list[tuple[str, str]]) -> None:
    """Starts this script again for each of a layout's hosts, and waits for them."""
    layout = LAYOUTS[name]
    with socket.create_server(("127.0.0.1", 0)) as free_port:
        coordinator = f"127.0.0.1:{free_port.getsockname()[1]}"
    env = os.environ | {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}
    env["JAX_NUM_CPU_DEVICES"] = str(layout.devices_per_host)
    processes = []
    for host in range(layout.hosts):
        settings = dict(layout.settings)
        if layout.hosts > 1:
            settings |= {"train.hosts": layout.hosts, "train.host": host, "train.coordinator": coordinator}
        job = json.dumps([folder, settings, workdirs])
        processes.append(subprocess.Popen([sys.executable, *sys.argv, f"--worker={job}"], env=env))
    statuses = [process.wait() for process in processes]
    if any(statuses):
        sys.exit(f"The layout {name} failed.")


def read_losses(workdir: Path) -> dict[tuple[int, str], float]:
    """Returns every logged loss, by its step and name."""
    losses = {}
    for line in (workdir / "metrics.jsonl").read_text().splitlines():
        record = json.loads(line)
        losses |= {(record["step"], name): value for name, value in record.items() if name.endswith("loss")}
    return losses


def largest_difference(workdir: Path, reference: Path, resumed_from: int) -> float:
    """Compares a run's losses with the reference's, after checking the step at which the run began."""
    assert json.loads((workdir / "result.json").read_text())["resumed_from"] == resumed_from
    losses = read_losses(workdir)
    difference = max(abs(losses[key] - expected) for key, expected in read_losses(reference).items())
    return float(f"{difference:.1e}")


def compare_layouts(runs: list[str], layouts: list[str], folder: str) -> dict[str, dict[str, float]]:
    """Trains each run in each layout, from the start and from the previous layout's checkpoint."""
    launch("one", folder, [(run, f"{folder}/one/{run}") for run in runs])
    differences: dict[str, dict[str, float]] = {run: {} for run in runs}
    for previous, layout in pairwise(["one", *layouts]):
        resumed = f"{previous}-{layout}"
        for run in runs:
            second_half = shutil.ignore_patterns("model", "20")
            shutil.copytree(Path(folder, previous, run), Path(folder, resumed, run), ignore=second_half)
        first_steps = {layout: 0, resumed: 10}
        launch(layout, folder, [(run, f"{folder}/{variant}/{run}") for run, variant in product(runs, first_steps)])
        for run, variant in product(runs, first_steps):
            workdir = Path(folder, variant, run)
            differences[run][variant] = largest_difference(workdir, Path(folder, "one", run), first_steps[variant])
    return differences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--table", required=True)
    parser.add_argument("--text", default="sentence")
    parser.add_argument("--label", default="label")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS), help="finetune starts from bert's model")
    parser.add_argument("--layouts", nargs="+", choices=[*LAYOUTS][1:], default=[*LAYOUTS][1:])
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        run_worker(options)
        return
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(compare_layouts(options.runs, options.layouts, folder)))


if __name__ == "__main__":
    main()
