"""Checkpoints: `STEP/params`, `STEP/optimizer` and `STEP/progress`, written by Orbax in the background.

A run that stops early also keeps its best weights so far, as `STEP/best`; a recurrent one has `STEP/carry`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import jax
import orbax.checkpoint as ocp

from lmjax.arrays import Params
from lmjax.errors import RunError
from lmjax.training.step import State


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


class Checkpoints:
    def __init__(self, folder: Path, keep: int) -> None:
        self.folder = folder
        options = ocp.CheckpointManagerOptions(max_to_keep=keep, cleanup_tmp_directories=True)
        self.manager = ocp.CheckpointManager(folder.resolve(), options=options)

    @property
    def newest(self) -> int | None:
        return self.manager.latest_step()

    def save(self, state: State, progress: Progress, best: Params | None = None) -> None:
        """Returns once the state is copied, so that training may go on and consume it."""
        items = ocp.args.Composite(
            **{name: ocp.args.StandardSave(part) for name, part in state._asdict().items() if part},
            progress=ocp.args.JsonSave(asdict(progress)),
            **({} if best is None else {"best": ocp.args.StandardSave(best)}),
        )
        with self._saving():
            self.manager.save(progress.step, args=items, force=True)

    def restore(self, like: State) -> tuple[State, Progress, Params | None]:
        """The newest checkpoint, laid out on the devices as the abstract state `like` says."""
        has_best = (self.folder / str(self.newest) / "best").is_dir()
        items = ocp.args.Composite(
            **{name: ocp.args.StandardRestore(part) for name, part in like._asdict().items() if part},
            progress=ocp.args.JsonRestore(),
            **({"best": ocp.args.StandardRestore(like.params)} if has_best else {}),
        )
        try:
            found = self.manager.restore(self.newest, args=items)
        except Exception as error:
            raise RunError(
                f"The checkpoint {self.folder / str(self.newest)} cannot be read ({_summary(error)})."
                " Move it away to go on from the one before."
            ) from error
        state = jax.block_until_ready(
            like._replace(**{name: found[name] for name, part in like._asdict().items() if part})
        )
        return state, Progress(**found["progress"]), found["best"] if has_best else None

    def check(self) -> None:
        """Raises if a background save has failed."""
        with self._saving():
            self.manager.check_for_errors()

    def close(self) -> None:
        """Waits for the save in progress."""
        with self._saving():
            self.manager.close()

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise RunError(
                f"Saving a checkpoint in {self.folder} failed ({_summary(error)}). Earlier checkpoints are intact."
            ) from error


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
