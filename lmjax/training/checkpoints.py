"""Checkpoints: `STEP/params`, `STEP/optimizer` and `STEP/progress`, written by Orbax in the background.

A run that stops early also keeps its best weights so far, as `STEP/best`; a recurrent one has `STEP/carry`.
"""

import errno
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from lmjax.common.arrays import Params
from lmjax.common.errors import RunError, require
from lmjax.io.buckets import Directory, is_remote
from lmjax.training import hosts
from lmjax.training.checkpoint_cleanup import KeepNewestAndUsersFiles, clear_unfinished_uploads
from lmjax.training.stepper import TrainState

logger = logging.getLogger(__name__)

_MODULUS = 2**32


@dataclass
class Progress:
    """How far a run has come. Batches, masks and dropout follow from the step alone."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    train_loss: float | None = None
    evaluated: int = 0
    """The step of the last evaluation."""
    best_step: int = 0
    best_merit: float | None = None
    waited: int = 0
    """Evaluations since the best."""
    peak_seconds: float | None = None
    """How long the steps so far would take at the chips' peak FLOPs. It is None where that peak is unknown."""
    out_of_time: bool = False
    """Whether a run by minutes has taken its last step."""
    total_steps: int | None = None
    """The length of the run, which for one by minutes is an estimate. It is for those who load an unfinished run."""


class Checkpoints:
    def __init__(self, folder: str, keep: int) -> None:
        self.folder = epath.Path(folder if is_remote(folder) else Path(folder).resolve())
        if is_remote(folder) and hosts.is_primary():
            clear_unfinished_uploads(folder)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=KeepNewestAndUsersFiles(self.folder, keep),
            cleanup_tmp_directories=not is_remote(folder),  # On a disk they have a suffix of Orbax's own.
        )
        self.manager = ocp.CheckpointManager(self.folder, options=options)
        self._failed = False

    @property
    def newest(self) -> int | None:
        return self.manager.latest_step()

    def save(self, state: TrainState, progress: Progress, best: Params | None = None) -> None:
        """Returns once the state is copied, so that training may go on and consume it."""
        self.check()
        parts = {name: part for name, part in {**state._asdict(), "best": best}.items() if part}
        record = {**asdict(progress), "checksum": sum(hosts.all_gather(_checksum(parts))) % _MODULUS}
        items = {name: ocp.args.StandardSave(part) for name, part in parts.items()}
        with self._saving():
            self.manager.save(
                progress.step, args=ocp.args.Composite(**items, progress=ocp.args.JsonSave(record)), force=True
            )

    def restore(self, like: TrainState) -> tuple[TrainState, Progress, Params | None]:
        """The newest checkpoint that is sound, laid out on the devices as `like` says. Newer ones are moved aside."""
        faults: dict[int, str] = {}
        for step in sorted(self.manager.all_steps(), reverse=True):
            for _ in range(2):  # a disk or a network may fail once
                try:
                    parts, record = self._read(step, like)
                    own: int | str = _checksum(parts)
                    break
                except Exception as error:  # Orbax and TensorStore raise many kinds
                    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
                        raise
                    own = _summary(error)
            found = hosts.all_gather(own)
            if fault := next((x for x in found if isinstance(x, str)), None):
                faults[step] = fault
            elif sum(found) % _MODULUS != record.pop("checksum"):
                faults[step] = "its checksum differs"
            else:
                self._set_aside(faults, step)
                best = parts.pop("best", None)
                return like._replace(**parts), Progress(**record), best
        raise RunError(
            f"No checkpoint in {self.folder} can be read (the newest: {faults[max(faults)]})."
            " Restore them from a copy, or give another `workdir`."
        )

    def _read(self, step: int, like: TrainState) -> tuple[dict[str, Any], dict[str, Any]]:
        """By Orbax's handlers, since its manager would leave the other hosts waiting for one that fails."""
        folder, handler = self.folder / str(step), ocp.StandardCheckpointHandler()
        record = json.loads((folder / "progress" / "metadata").read_bytes())
        record.setdefault("peak_seconds", None)  # not every checkpoint of version 1 has it
        record.setdefault("out_of_time", False)
        record.setdefault("total_steps", None)
        require(record.keys() == {*asdict(Progress()), "checksum"}, "its progress is incomplete")
        wanted = {**like._asdict(), "best": record["best_merit"] is not None and like.params}
        parts = {
            name: handler.restore(folder / name, args=ocp.args.StandardRestore(x)) for name, x in wanted.items() if x
        }
        return jax.block_until_ready(parts), record

    def _set_aside(self, faults: dict[int, str], sound: int) -> None:
        for step, fault in faults.items():
            logger.warning(
                f"The checkpoint of step {step:,} is damaged ({fault}), so the run goes on from step {sound:,}."
                f" It is moved to {self.folder.parent}/damaged."
            )
            if hosts.is_primary():
                Directory(str(self.folder.parent)).move_aside(f"{self.folder.name}/{step}", "damaged")
        if faults:
            hosts.all_gather(None)
            self.manager.reload()

    def check(self) -> None:
        """Raises if a background save has failed."""
        with self._saving():
            self.manager.check_for_errors()

    def close(self) -> None:
        """Waits for the save in progress."""
        with self._saving():
            if not (self._failed and hosts.is_multi_host()):
                self.manager.close()

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed = True
            raise RunError(
                f"Saving a checkpoint in {self.folder} failed ({_summary(error)}). Earlier checkpoints are intact."
            ) from error


def _checksum(tree: Any) -> int:
    """The sum of this host's share of the 32-bit words. The files' own checksums do not cover the arrays."""

    def shards(x: Any) -> list[Any]:
        return [part.data for part in x.addressable_shards if part.replica_id == 0] if isinstance(x, jax.Array) else [x]

    parts = (np.ascontiguousarray(part) for x in jax.tree.leaves(tree) for part in shards(x))
    return sum(int(part.view(np.uint32).sum(dtype=np.uint32)) for part in parts)


def _summary(error: Exception) -> str:
    full = os.strerror(errno.ENOSPC)
    return full if full in str(error) else f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
