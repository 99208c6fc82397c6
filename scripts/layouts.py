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
from pathlib import Path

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
# Processes, the devices of each, and settings.
LAYOUTS = {
    "one": (1, 1, {}),
    "parallel": (1, 8, {"train.fsdp": 1}),
    "sharded": (1, 8, {"train.fsdp": 8, "train.scan": True, "train.remat": True}),
    "hosts": (2, 4, {"train.fsdp": 4}),
}


def work(options: argparse.Namespace) -> None:
    import lmjax
    from lmjax.commands.process import set_up

    set_up()
    folder, changes, workdirs = json.loads(options.worker)
    for name, workdir in workdirs:
        (preset, own), shared = RUNS[name], STEPS | changes | {"workdir": workdir, "dtype": "float32"}
        if name in ("cbow", "skipgram"):
            shared = {key: value for key, value in shared.items() if key not in ("train.scan", "train.remat")}
        if preset:
            config = lmjax.preset(preset, shared | own | {"data.train": options.corpus, "data.eval": options.corpus})
        else:
            task = {"task": "classify", "data": options.table, "text": options.text, "label": options.label}
            config = lmjax.override(lmjax.FinetuneConfig(model=f"{folder}/one/bert", **task), shared | own)
        lmjax.run(config)


def launch(layout: str, folder: str, workdirs: list[tuple[str, str]]) -> None:
    hosts, devices, changes = LAYOUTS[layout]
    with socket.create_server(("127.0.0.1", 0)) as free:
        coordinator = f"127.0.0.1:{free.getsockname()[1]}"
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), "TPU_SKIP_MDS_QUERY": "1"}
    processes = []
    for host in range(hosts):
        place = {"train.hosts": hosts, "train.host": host, "train.coordinator": coordinator} if hosts > 1 else {}
        job = json.dumps([folder, changes | place, workdirs])
        processes.append(subprocess.Popen([sys.executable, *sys.argv, f"--worker={job}"], env=env))
    if any([process.wait() for process in processes]):  # noqa: C419
        sys.exit(f"The layout {layout} failed.")


def losses(workdir: Path) -> dict[tuple[int, str], float]:
    records = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return {(x["step"], name): value for x in records for name, value in x.items() if name.endswith("loss")}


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
        return work(options)
    with tempfile.TemporaryDirectory() as folder:
        found, before = {name: {} for name in options.runs}, None
        for layout in ["one", *options.layouts]:
            places = [layout, f"{before}-{layout}"] if before else [layout]
            for name in options.runs if before else ():
                finished = shutil.ignore_patterns("model", "20")
                shutil.copytree(Path(folder, before, name), Path(folder, places[1], name), ignore=finished)
            launch(layout, folder, [(name, f"{folder}/{place}/{name}") for name in options.runs for place in places])
            for name, place in ((name, place) for name in options.runs for place in places if before):
                expected, got = losses(Path(folder, "one", name)), losses(Path(folder, place, name))
                assert json.loads(Path(folder, place, name, "result.json").read_text())["resumed_from"] == 10 * (
                    "-" in place
                )
                found[name][place] = float(f"{max(abs(got[key] - value) for key, value in expected.items()):.1e}")
            before = layout
    print(json.dumps(found))


if __name__ == "__main__":
    main()
