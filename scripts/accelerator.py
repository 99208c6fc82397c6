"""Checks that lmjax is right on a GPU, and measures its speed there beside PyTorch's, in under eight minutes.

    python scripts/accelerator.py --output=FOLDER [PART ...] [--device=cpu]

It runs from a checkout, with no network and no data, on an image that has JAX, Flax, optax, Orbax, PyTorch and
tokenizers. The folder gets results.jsonl, summary.txt and log.txt. The exit status is 1 if a check failed or a part
could not run; missing a speed target is no failure.

A part is a check, such as `kernels`, or a benchmark, such as `embed`. A benchmark is also called a row, as in the
table of results, and has two sides: lmjax and PyTorch.

All parts compile at once, which is sized for 80 GB of GPU memory and 16 cores. With less, name fewer parts at a time.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

SCRIPTS = Path(__file__).resolve().parent
sys.path.insert(1, str(SCRIPTS.parent))

from accelerator_parts import catalog, msgspec_stand_in, summary  # noqa: E402, F401
from accelerator_parts.results import Results  # noqa: E402
from accelerator_parts.schedule import Queue, Schedule  # noqa: E402
from accelerator_parts.sizes import SIZES  # noqa: E402


class Processes(NamedTuple):
    """How processes are started, and how many of each kind work at once."""

    start_method: str
    sides: int
    plans: int
    checks: int


# While they compile, PyTorch's six sides should need some 35 GB of a GPU, lmjax's 25, and the plans and checks 8.
# CUDA does not survive a fork. On a CPU, forking saves each process its imports, which take longer than its work.
PROCESSES = {
    "cuda": Processes("spawn", sides=12, plans=4, checks=6),
    "cpu": Processes("forkserver", sides=2, plans=1, checks=2),
}
_PRELOADED = [
    "accelerator_parts.msgspec_stand_in",
    "lmjax.commands.finetune",
    "lmjax.commands.pretrain",
    "orbax.checkpoint",
    "matplotlib.figure",
    "numba",
    "torch._dynamo",
]


def set_environment(device: str, scratch: str) -> None:
    """The child processes inherit it. Each leaves the GPU alone until it asks for it."""
    path = [str(SCRIPTS), str(SCRIPTS.parent), os.environ.get("PYTHONPATH")]
    os.environ.update(
        PYTHONPATH=os.pathsep.join(filter(None, path)),
        PYTHONUNBUFFERED="1",
        JAX_PLATFORMS="cpu",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
        TORCHINDUCTOR_COMPILE_THREADS="4",
        TORCHINDUCTOR_CACHE_DIR=f"{scratch}/torch",
        LMJAX_CACHE=f"{scratch}/lmjax",
        TMPDIR=scratch,  # a process that is killed leaves its temporary files behind
    )
    if device == "cpu":
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
        os.environ["OMP_NUM_THREADS"] = "1"
        multiprocessing.set_forkserver_preload(_PRELOADED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default all: {', '.join(catalog.PARTS)}")
    parser.add_argument("--output", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--device", choices=list(PROCESSES), default="cuda", help="cpu runs every part at tiny sizes")
    parser.add_argument("--seconds", type=float, default=460, help="the time for the whole run (default: %(default)s)")
    options = parser.parse_intermixed_args()
    if unknown := [part for part in options.parts if part not in catalog.PARTS]:
        parser.error(f"there is no part {unknown[0]}; the parts are {', '.join(catalog.PARTS)}")
    if not options.seconds > 0:
        parser.error("--seconds must be positive")
    try:
        results = Results(options.output)
    except OSError as error:
        parser.error(f"--output cannot be written: {error}")

    parts = options.parts or catalog.PARTS
    device = options.device
    processes = PROCESSES[device]
    checks = Queue(catalog.checks(parts, device), processes.checks, limit=0.4 * options.seconds)
    plans = Queue(catalog.plans(parts, device), processes.plans)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the child processes are ended too
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        set_environment(device, scratch)
        schedule = Schedule(results, Path(scratch), options.seconds, processes.start_method)
        schedule.run([plans, checks], catalog.rows(parts, device), SIZES[device].turns, processes.sides)
    print(f"\n{summary.short(results.records)}")
    sys.exit(0 if results.passed else 1)


if __name__ == "__main__":
    main()
