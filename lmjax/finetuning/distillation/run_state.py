"""What a run has done so far, as its workdir keeps it, so that the same command carries on from the last round."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from lmjax.finetuning.distillation.shape_search import shortfall
from lmjax.finetuning.distillation.student import Student, student_of
from lmjax.inference.loading import load
from lmjax.inference.model import Model
from lmjax.io.model_files import read_json
from lmjax.io.storage import atomic_write, remove, write_json
from lmjax.io.workdir_names import CHECKPOINTS

_MIN_SPEEDUP = 1.1
_STATE_FOLDER = "0"
"""The state's folder is named like a checkpoint's step, because that is how `Workdir` sees that work was saved."""
_RECORD_FILE = "rounds.json"
_VERSION = 1


@dataclass(frozen=True)
class Round:
    """One training of one student."""

    number: int
    name: str
    shape_index: int | None
    """The index of the student's shape in `SearchSpace.shapes`, or None for a static table."""
    parameters: int
    score: float
    """The score on the half of the held-out data that chooses."""
    texts_per_second: float
    overhead: float
    """The seconds that went to anything but the training steps: pruning, compiling, scoring and timing."""

    @property
    def folder(self) -> str:
        """Where the student is saved, within the workdir."""
        return f"{CHECKPOINTS}/round_{self.number}"


@dataclass
class RunRecord:
    """The teacher's measurements, and the rounds."""

    texts_per_second: float
    """The teacher's speed."""
    held_out_texts: int
    """The most texts that scoring may read."""
    choosing_score: float
    reporting_score: float
    overhead: float
    """The seconds that it took to time and score the teacher, which is a guess at a round's overhead."""
    seconds: float = 0.0
    """The wall time that has been spent, by this process and by earlier ones."""
    rounds: list[Round] = field(default_factory=list)

    def faster_rounds(self) -> list[Round]:
        """Returns the candidates that are faster than the teacher by more than a timing's noise."""
        needed = _MIN_SPEEDUP * self.texts_per_second
        return [each for each in best_of_each_shape(self.rounds) if each.texts_per_second > needed]

    def good_rounds(self, max_loss: float) -> list[Round]:
        """Returns the candidates that are faster than the teacher, and lose no more than `max_loss` points."""
        return [each for each in self.faster_rounds() if shortfall(each.score, self.choosing_score, max_loss) <= 0]


class RunState:
    """Keeps a run's clock, and stores its record, the teacher's vectors and the students in the workdir."""

    def __init__(self, workdir: Path, started_at: float) -> None:
        """`started_at` is the `time.monotonic` at which this process began the run."""
        self._workdir = workdir
        self._folder = workdir / CHECKPOINTS / _STATE_FOLDER
        self.targets_file = self._folder / "targets.npz"
        self.stored_record = self._read_record()
        """The record of a resumed run, or None."""
        self._started_at = started_at
        if self.stored_record:
            self._started_at -= self.stored_record.seconds

    @property
    def seconds(self) -> float:
        """The wall time so far, without that of a round which was interrupted."""
        return time.monotonic() - self._started_at

    def write(self, record: RunRecord) -> None:
        """Stores the record with the time so far."""
        record.seconds = self.seconds
        write_json(self._folder / _RECORD_FILE, {"version": _VERSION} | asdict(record))

    def add_round(self, record: RunRecord, new: Round, model: Model, student: Student) -> None:
        """Saves a round's student. Of each shape, only the student that scored best is kept."""
        assert student.projection is not None
        remove(self._workdir / new.folder)  # A run that was killed may have saved it, and not recorded it.
        model.save(self._workdir / new.folder)
        with atomic_write(self._projection_file(new)) as draft, draft.open("wb") as file:
            np.savez(file, **student.projection)
        record.rounds.append(new)
        self.write(record)
        kept = best_of_each_shape(record.rounds)
        for old in record.rounds:
            if old not in kept:
                remove(self._workdir / old.folder)

    def model(self, saved: Round) -> Model:
        """Returns a round's student as it was saved."""
        return load(self._workdir / saved.folder)

    def student(self, saved: Round) -> Student:
        """Returns a round's transformer, to be trained further."""
        with np.load(self._projection_file(saved)) as projection:
            return student_of(self.model(saved), dict(projection))

    def discard_training_state(self) -> None:
        """Removes the teacher's vectors and the projections, which only further rounds would need."""
        for file in self._folder.glob("*.npz"):
            remove(file)

    def _projection_file(self, saved: Round) -> Path:
        return self._folder / f"projection_{saved.number}.npz"

    def _read_record(self) -> RunRecord | None:
        if not (self._folder / _RECORD_FILE).exists():
            return None
        stored = read_json(self._folder / _RECORD_FILE, _VERSION)
        del stored["version"]
        stored["rounds"] = [Round(**fields) for fields in stored["rounds"]]
        return RunRecord(**stored)


def best_of_each_shape(rounds: list[Round]) -> list[Round]:
    """Returns the candidates: for each shape, the round that scored best, or the latest of those."""
    best: dict[int | None, Round] = {}
    for each in rounds:
        if each.shape_index not in best or each.score >= best[each.shape_index].score:
            best[each.shape_index] = each
    return list(best.values())
