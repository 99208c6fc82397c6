"""Trains a model that is only a means to another, such as that of a cross-validation fold. Nothing of it is saved."""

import math
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from lmjax.common.arrays import Params
from lmjax.common.errors import Stopped
from lmjax.io.signals import collect_stop_signals
from lmjax.training import hosts
from lmjax.training.checkpoints import Checkpoints
from lmjax.training.config import TrainConfig
from lmjax.training.loop import Trainer, explain_failures
from lmjax.training.objective import BaseObjective
from lmjax.training.reporting import Reporter


class _NoCheckpoints(Checkpoints):
    """Stands in for a folder of checkpoints, and stays empty."""

    def __init__(self) -> None:
        pass

    @property
    def newest(self) -> None:
        return None

    def save(self, *state: Any, **more_state: Any) -> None:
        pass

    def raise_if_save_failed(self) -> None:
        pass


def fit_without_saving(objective: BaseObjective, config: TrainConfig, max_steps: float = math.inf) -> Params:
    """Trains as `fit` does, and returns the weights. It shows its progress, and leaves no file.

    A budget in minutes is cut short at `max_steps`.
    """
    with ExitStack() as stack:
        stack.enter_context(explain_failures())
        stop_signals = stack.enter_context(collect_stop_signals())
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        reporter = stack.enter_context(closing(Reporter(scratch, step=0)))
        trainer = Trainer(objective, config, _NoCheckpoints(), upload_metrics=lambda: None, max_steps=max_steps)
        trainer.train(reporter, stop_signals)
        signal_number = max(hosts.all_gather(max(stop_signals, default=0)))
        if signal_number:
            raise Stopped(
                "Stopped in a fold or a teacher, which is not saved. The same command starts it again.", signal_number
            )
        params, _ = trainer.conclude(reporter)
    return params
