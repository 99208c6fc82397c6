"""Compares a run that is killed and resumed with one that is left alone."""

import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
from benchmarks.settings import start_jax

import lmjax
from accelerator_parts.comparison import check_limits, relative_error
from accelerator_parts.families import short_run

# A GPU adds up the embeddings' gradients in no fixed order, so two runs there differ by rounding.
_LIMITS = {"cuda": 1e-4, "cpu": 0.0}


def check(device: str) -> dict[str, Any]:
    """Returns the step that the killed run resumed from, and the error of its final weights."""
    with tempfile.TemporaryDirectory() as folder:
        config = short_run("bert_tiny", device, Path(folder))
        undisturbed = lmjax.override(config, {"train.checkpoint_every": 10, "dtype": "float32"})
        killed = lmjax.override(undisturbed, {"workdir": f"{folder}/killed"})
        _run(undisturbed, device)
        _kill_at_first_checkpoint(killed, device)
        resumed_from = lmjax.run(killed)["resumed_from"]
        error = relative_error(lmjax.load(killed.workdir).weights, lmjax.load(undisturbed.workdir).weights)
    result = {"resumed_from": resumed_from} | check_limits({"weight_error": error}, {"weight_error": _LIMITS[device]})
    if not 0 < resumed_from < undisturbed.train.steps:
        result["error"] = f"The run went on from step {resumed_from}, and not from its middle."
    return result


def _run(config: Any, device: str) -> None:
    start_jax(device)
    jax.config.update("jax_enable_compilation_cache", True)  # as the command does, so the step is compiled once
    jax.config.update("jax_default_matmul_precision", "highest")  # coarser products would magnify the rounding
    lmjax.run(config)


def _kill_at_first_checkpoint(config: Any, device: str) -> None:
    process = multiprocessing.get_context("spawn").Process(target=_run, args=(config, device))
    process.start()
    checkpoints = Path(config.workdir, "checkpoints")
    while not any(path.name.isdecimal() for path in checkpoints.glob("*")):
        if not process.is_alive():
            raise RuntimeError(f"The run ended with status {process.exitcode} before its first checkpoint.")
        time.sleep(0.005)
    process.kill()
    process.join()
