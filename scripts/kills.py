"""Kills a run again and again, and checks that its final weights are bit for bit those of a run that was left alone.

    python scripts/kills.py --corpus=FOLDER [--kills=50] [--hosts=2 [--own-boot-ids]]

Each start gets SIGKILL at a random moment: after it begins, after it has written a shard of tokens, during a save, or
after a save. With several hosts only one is killed, and the others must end by themselves. With
`--own-boot-ids`, which needs Linux and root, JAX takes each host for a separate machine.
"""

import argparse
import collections
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import NamedTuple

import numpy as np

SMALL_RUN = {
    "config": "bert_tiny",
    "model.layers": 1,
    "model.width": 16,
    "model.heads": 2,
    "model.feed_forward": 32,
    "data.length": 32,
    "data.eval_rows": 16,
    "tokenizer.vocab_size": 500,
    "tokenizer.sample_mb": 1,
    "train.batch_size": 4,
    "train.checkpoint_every": 10,
}


class Moment(NamedTuple):
    """When to kill: once a new file matches `pattern`, and then after a random delay of up to `max_delay` seconds."""

    pattern: str | None
    max_delay: float


MOMENTS = {
    "start": Moment(None, 5.0),
    "prepare": Moment("cache/shards/*/*.npz", 0.5),
    "save": Moment("run/checkpoints/*tmp*", 0.05),
    "step": Moment("run/checkpoints/[0-9]*[0-9]", 0.3),
}


def with_own_boot_id(command: list[str], file: Path) -> list[str]:
    """Wraps a command in a mount namespace, where a new boot id in `file` hides the machine's."""
    file.write_text(f"{uuid.uuid4()}\n")
    mount = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'
    return ["unshare", "-m", "sh", "-c", mount, str(file), *command]


def start_hosts(folder: Path, options: argparse.Namespace) -> list[subprocess.Popen]:
    """Starts or resumes the run in `folder`, with one process for each host."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    settings = SMALL_RUN | {
        "data.train": options.corpus,
        "data.cache": folder / "cache",
        "workdir": folder / "run",
        "train.steps": options.steps,
        "train.hosts": options.hosts,
        "train.fsdp": options.hosts,
        "train.coordinator": f"127.0.0.1:{free_port}",
    }
    flags = [f"--{name}={value}" for name, value in settings.items()]
    env = os.environ | {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}
    processes = []
    with (folder / "log").open("a") as log:
        for host in range(options.hosts):
            command = [sys.executable, "-m", "lmjax.pretrain", *flags, f"--train.host={host}"]
            if options.own_boot_ids:
                command = with_own_boot_id(command, folder / f"boot_id{host}")
            processes.append(subprocess.Popen(command, env=env, stdout=log, stderr=log))
    return processes


def run_to_end(folder: Path, options: argparse.Namespace) -> None:
    """Runs until the last step, and exits this script if any host fails."""
    statuses = [process.wait() for process in start_hosts(folder, options)]
    if any(statuses):
        sys.exit(log_tail(folder))


def start_and_kill(folder: Path, options: argparse.Namespace, rng: random.Random) -> str:
    """Starts the run, kills one of its hosts at a random moment, and returns that moment's name."""
    moment = choose_moment(folder, options.hosts, rng)
    pattern, max_delay = MOMENTS[moment]
    files_before = set(folder.glob(pattern)) if pattern else set()
    processes = start_hosts(folder, options)
    victim = rng.choice(processes)
    while pattern and set(folder.glob(pattern)) <= files_before and victim.poll() is None:
        if moment == "prepare" and is_tokenized(folder):
            moment = "step"
            break
        time.sleep(0.005)
    time.sleep(rng.uniform(0, max_delay))
    if victim.poll() is not None:
        sys.exit(f"The run ended before it was killed. Raise --steps.\n{log_tail(folder)}")
    victim.kill()
    statuses = [process.wait(timeout=200) for process in processes]
    assert all(statuses)
    return moment


def choose_moment(folder: Path, num_hosts: int, rng: random.Random) -> str:
    """Returns the name of a random moment that is still to come."""
    if num_hosts > 1:  # A host notices another's death only once they have joined.
        return rng.choice(["save", "step"])
    if is_tokenized(folder):
        return rng.choice(["start", "save", "save", "step"])
    return rng.choice(["start", "prepare"])


def is_tokenized(folder: Path) -> bool:
    return any(folder.glob("cache/tokens/[!.]*/index.json"))


def log_tail(folder: Path) -> str:
    return (folder / "log").read_text()[-3000:]


def weight_bytes(workdir: Path) -> list[bytes]:
    """Returns the bytes of each tensor of a finished run's model."""
    import jax

    import lmjax

    return [np.asarray(tensor).tobytes() for tensor in jax.tree.leaves(lmjax.load(workdir).weights)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--hosts", type=int, default=1)
    parser.add_argument("--own-boot-ids", action="store_true")
    options = parser.parse_args()
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as undisturbed, tempfile.TemporaryDirectory() as killed:
        run_to_end(Path(undisturbed), options)
        moments = collections.Counter(start_and_kill(Path(killed), options, rng) for _ in range(options.kills))
        run_to_end(Path(killed), options)
        same_weights = weight_bytes(Path(undisturbed, "run")) == weight_bytes(Path(killed, "run"))
        resumed_from = json.loads(Path(killed, "run", "result.json").read_text())["resumed_from"]
    print(json.dumps({"same_weights": same_weights, "kills": moments, "resumed_from": resumed_from}))
    sys.exit(0 if same_weights else 1)


if __name__ == "__main__":
    main()
