"""The counters of a training run, which every checkpoint stores."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from lmjax.common.errors import require

# These fields have other names in a checkpoint's JSON.
_STORED_NAMES = {"last_eval_step": "evaluated", "best_metric": "best_merit", "evals_since_best": "waited"}
# Not every checkpoint of the first release has these.
_OPTIONAL_KEYS = {"peak_seconds": None, "out_of_time": False, "total_steps": None, "num_averaged": 0}


@dataclass
class Progress:
    """How far a run has come. It needs no position in the data, since a batch is a function of the step."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    """The time spent in steps, without compilation, evaluation and saving."""
    train_loss: float | None = None
    last_eval_step: int = 0
    best_step: int = 0
    best_metric: float | None = None
    """With early stopping, the best held-out score so far. Higher is better."""
    evals_since_best: int = 0
    peak_seconds: float | None = None
    """How long the steps so far would take at the chips' peak FLOPs. It is None where that peak is unknown."""
    out_of_time: bool = False
    """Whether a run with a budget in minutes has taken its last step."""
    total_steps: int | None = None
    """The length of the run, for messages about an unfinished one. With a budget in minutes it is an estimate."""
    num_averaged: int = 0
    """With checkpoint averaging, the number of weights in the mean so far."""

    def to_json(self) -> dict[str, Any]:
        """Returns the counters as a checkpoint stores them."""
        return {_STORED_NAMES.get(name, name): value for name, value in asdict(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Progress":
        """Reads what `to_json` returned, in this release or an earlier one."""
        stored = _OPTIONAL_KEYS | stored
        names = {_STORED_NAMES.get(field.name, field.name): field.name for field in fields(cls)}
        # The message becomes the reason in "The checkpoint of step N is damaged (...)".
        require(stored.keys() == names.keys(), "its progress is incomplete")
        return cls(**{names[key]: value for key, value in stored.items()})

    def add_peak_seconds(self, step_seconds: float | None) -> None:
        """Counts the time that the coming step would take at the chips' peak, which is None for an unknown chip."""
        if not step_seconds:
            self.peak_seconds = None
            return
        if self.peak_seconds is None:
            # A checkpoint may have no count for its steps. Each is then taken to have cost as much as this one.
            self.peak_seconds = self.step * step_seconds
        self.peak_seconds += step_seconds

    def speed(self) -> dict[str, float]:
        """Returns the tokens a second and, on a known chip, the share of its peak FLOPs, over all steps so far."""
        speed = {"tokens_per_second": self.tokens / self.seconds}
        if self.peak_seconds:
            speed["utilization"] = self.peak_seconds / self.seconds
        return speed
