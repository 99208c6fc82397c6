"""training.json: what a run leaves in its saved model for the model's card. It holds no text and no path."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lmjax.config.validation import dataclass_from_json
from lmjax.inference.model_location import find_description_folder
from lmjax.inference.saved_model import RECORD_FILE
from lmjax.interop.hf.hub import hub_repository
from lmjax.io.model_files import read_json

_VERSION = 1
_NOT_SCORES = (
    "train_loss",
    "tokens_per_second",
    "gamma",
    "minutes",
    "max_loss",
    "teacher_texts_per_second",
    "teacher_choosing_score",
)
"""The other floats in a run's result are its held-out scores."""


@dataclass(frozen=True)
class Score:
    """One key of a run's result, such as "accuracy", with its value."""

    name: str
    value: float


@dataclass(frozen=True)
class TrainingRecord:
    """Where a model came from, and what its last run measured."""

    base_model: str | None = None
    """The hub's repository whose weights the first of the model's runs started from, if any."""
    teacher_base_model: str | None = None
    """The base model of the model that this one was distilled from."""
    train_examples: int | None = None
    steps: int | None = None
    scores: tuple[Score, ...] = ()
    score_name: str | None = None
    """After distillation, what `teacher_score` and `student_score` measure."""
    scored_examples: int | None = None
    is_out_of_fold: bool = False
    """Whether the scores are from cross-validation, and not of this very model."""

    def to_json(self) -> dict[str, Any]:
        """Returns the content of training.json."""
        return {"version": _VERSION, **asdict(self)}


def record_of_run(settings: Mapping[str, Any], result: Mapping[str, Any]) -> TrainingRecord:
    """Returns the record of a finished run, from its settings by dotted name and its result."""
    start = settings.get("model") or settings.get("init")
    teacher = None
    if "student" in settings:
        teacher = _base_model(start)
        if settings["student"] not in (None, "static"):
            start = settings["student"]
    if settings.get("scratch"):
        start = None
    names = [name for name, value in result.items() if isinstance(value, float) and name not in _NOT_SCORES]
    return TrainingRecord(
        base_model=_base_model(start),
        teacher_base_model=teacher,
        train_examples=result.get("train_examples"),
        steps=result.get("step"),
        scores=tuple(Score(name, result[name]) for name in names if math.isfinite(result[name])),
        score_name=result.get("score_name"),
        scored_examples=result.get("examples"),
        is_out_of_fold=bool(result.get("out_of_fold")),
    )


def find_record(model_name: str) -> TrainingRecord:
    """Returns the record of a model that `load` takes. It is empty for a local model that no run has finished."""
    repository = hub_repository(model_name)
    if repository:
        return TrainingRecord(base_model=repository)
    folder = find_description_folder(Path(model_name).expanduser())
    if not (folder and (folder / RECORD_FILE).exists()):
        return TrainingRecord()
    content = read_json(folder / RECORD_FILE, _VERSION)
    del content["version"]
    return dataclass_from_json(TrainingRecord, content, str(folder / RECORD_FILE))


def _base_model(model_name: str | None) -> str | None:
    if not model_name:
        return None
    return find_record(model_name).base_model
