"""Saves and restores checkpoints, which Orbax writes in the background.

A checkpoint is the folders `STEP/params`, `STEP/optimizer` and `STEP/progress`. With early stopping, `STEP/best` holds
the best weights so far, and with checkpoint averaging `STEP/average` their mean. A recurrent model's hidden state is in
`STEP/carry`.
"""

import errno
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from lmjax.common.arrays import Params
from lmjax.common.errors import RunError
from lmjax.io.buckets import Directory, is_remote
from lmjax.training import hosts
from lmjax.training.checkpoint_cleanup import KeepNewestAndUsersFiles, clear_unfinished_uploads
from lmjax.training.progress import Progress
from lmjax.training.stepper import TrainState

logger = logging.getLogger(__name__)

_CHECKSUM_MODULUS = 2**32
_READ_ATTEMPTS = 2  # A disk or a network may fail once.


class Restored(NamedTuple):
    """The content of a checkpoint."""

    state: TrainState
    progress: Progress
    best_params: Params | None
    mean_params: Params | None


class _DamagedCheckpointError(Exception):
    """Some host cannot read a checkpoint, or it is not what was saved. Every host raises this together."""


class Checkpoints:
    """A run's checkpoints, in a folder on a disk or in a bucket. Every host calls each method."""

    def __init__(self, folder: str, keep: int) -> None:
        in_bucket = is_remote(folder)
        self.folder = epath.Path(folder if in_bucket else Path(folder).resolve())
        if in_bucket and hosts.is_primary():
            clear_unfinished_uploads(folder)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=KeepNewestAndUsersFiles(self.folder, keep),
            cleanup_tmp_directories=not in_bucket,  # On a disk, unfinished ones have a suffix of Orbax's own.
        )
        self.manager = ocp.CheckpointManager(self.folder, options=options)
        self._save_failed = False

    @property
    def newest(self) -> int | None:
        """The step of the newest checkpoint, or None if there is none."""
        return self.manager.latest_step()

    def save(
        self,
        state: TrainState,
        progress: Progress,
        best_params: Params | None = None,
        mean_params: Params | None = None,
    ) -> None:
        """Starts a save. It returns once the state is copied, so that training may go on and overwrite it."""
        self.raise_if_save_failed()
        trees = _name_trees(state, best_params, mean_params)
        checksum = sum(hosts.all_gather(_local_checksum(trees))) % _CHECKSUM_MODULUS
        items: dict[str, Any] = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        items["progress"] = ocp.args.JsonSave(progress.to_json() | {"checksum": checksum})
        with self._explain_save_failure():
            self.manager.save(progress.step, args=ocp.args.Composite(**items), force=True)

    def restore(self, shapes: TrainState) -> Restored:
        """Returns the newest intact checkpoint, sharded as `shapes` says. Newer, damaged ones are moved aside."""
        damage_by_step: dict[int, str] = {}
        for step in sorted(self.manager.all_steps(), reverse=True):
            try:
                restored = self._read_and_verify(step, shapes)
            except _DamagedCheckpointError as error:
                damage_by_step[step] = str(error)
                continue
            self._move_aside(damage_by_step, intact_step=step)
            return restored
        raise RunError(
            f"No checkpoint in {self.folder} can be read (the newest: {damage_by_step[max(damage_by_step)]})."
            " Restore them from a copy, or give another `workdir`."
        )

    def raise_if_save_failed(self) -> None:
        """Raises if a background save has failed."""
        with self._explain_save_failure():
            self.manager.check_for_errors()

    def close(self) -> None:
        """Waits for the save in progress."""
        if self._save_failed and hosts.is_multi_host():  # Orbax would wait for hosts that may never come.
            return
        with self._explain_save_failure():
            self.manager.close()

    def _read_and_verify(self, step: int, shapes: TrainState) -> Restored:
        report: dict[str, Any] = {}
        for _ in range(_READ_ATTEMPTS):
            try:
                restored, saved_checksum = self._read(step, shapes)
                report = {"checksum": _local_checksum([restored.state, restored.best_params, restored.mean_params])}
                break
            except Exception as error:  # Orbax and TensorStore raise many kinds.
                if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
                    raise
                report = {"error": _summarize(error)}
        reports = hosts.all_gather(report)
        for report in reports:
            if "error" in report:
                raise _DamagedCheckpointError(report["error"])
        if sum(report["checksum"] for report in reports) % _CHECKSUM_MODULUS != saved_checksum:
            raise _DamagedCheckpointError("its checksum differs")
        return restored

    def _read(self, step: int, shapes: TrainState) -> tuple[Restored, int]:
        """Returns a checkpoint and the checksum that was saved with it."""
        folder = self.folder / str(step)
        stored = json.loads((folder / "progress" / "metadata").read_bytes())
        checksum = stored.pop("checksum", None)
        progress = Progress.from_json(stored)
        best_shapes = None if progress.best_metric is None else shapes.params
        mean_shapes = shapes.params if progress.num_averaged else None
        # Orbax's manager would leave the other hosts waiting for one that fails, so its handler is called directly.
        handler = ocp.StandardCheckpointHandler()
        # A subset of the token embeddings may have been saved with less padding, which Orbax then adds if it is not
        # strict. Were it to cut off any weight, the checksum would tell.
        trees = {
            name: handler.restore(folder / name, args=ocp.args.StandardRestore(tree, strict=False))
            for name, tree in _name_trees(shapes, best_shapes, mean_shapes).items()
        }
        jax.block_until_ready(trees)
        best_params = trees.pop("best", None)
        mean_params = trees.pop("average", None)
        return Restored(shapes._replace(**trees), progress, best_params, mean_params), checksum

    def _move_aside(self, damage_by_step: dict[int, str], intact_step: int) -> None:
        if not damage_by_step:
            return
        for step, damage in damage_by_step.items():
            logger.warning(
                f"The checkpoint of step {step:,} is damaged ({damage}), so the run goes on from step {intact_step:,}."
                f" It is moved to {self.folder.parent}/damaged."
            )
            if hosts.is_primary():
                Directory(str(self.folder.parent)).move_aside(f"{self.folder.name}/{step}", "damaged")
        hosts.all_gather(None)  # The other hosts wait for the move.
        self.manager.reload()

    @contextmanager
    def _explain_save_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._save_failed = True
            raise RunError(
                f"Saving a checkpoint in {self.folder} failed ({_summarize(error)}). Earlier checkpoints are intact."
            ) from error


def _name_trees(state: TrainState, best_params: Params | None, mean_params: Params | None) -> dict[str, Any]:
    """Returns each tree of arrays that is not empty, by the name of its folder in a checkpoint."""
    trees = {**state._asdict(), "best": best_params, "average": mean_params}
    return {name: tree for name, tree in trees.items() if tree}


def _local_checksum(tree: Any) -> int:
    """Sums the 32-bit words of this host's share of the arrays. The files' own checksums do not cover the arrays."""
    checksum = 0
    for array in jax.tree.leaves(tree):
        for shard in _local_shards(array):
            checksum += int(np.ascontiguousarray(shard).view(np.uint32).sum(dtype=np.uint32))
    return checksum


def _local_shards(array: Any) -> list[Any]:
    if not isinstance(array, jax.Array):
        return [array]
    return [shard.data for shard in array.addressable_shards if shard.replica_id == 0]


def _summarize(error: Exception) -> str:
    disk_full = os.strerror(errno.ENOSPC)
    if disk_full in str(error):
        return disk_full
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
