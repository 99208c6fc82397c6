"""Reports a run's metrics: a progress bar, `metrics.jsonl`, TensorBoard events and `loss.png`."""

import json
import logging
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from lmjax.display.progress_bar import SECONDS_BETWEEN_UPDATES, ProgressBar
from lmjax.io.storage import atomic_write, write_text
from lmjax.training.progress import Progress
from lmjax.training.tensorboard import EventFile

logger = logging.getLogger(__name__)

METRICS_FILE = "metrics.jsonl"
TENSORBOARD_FOLDER = "tensorboard"
LOSS_PLOT_FILE = "loss.png"

_SECONDS_BETWEEN_LINES = 15
_SECONDS_BETWEEN_PLOTS = 60  # A plot takes as long as many steps of a small model.

Metrics = dict[str, float]


class Reporter:
    """Writes a run's metrics into its workdir. Records after `step`, which a killed run may have left, are dropped."""

    def __init__(self, workdir: Path, step: int) -> None:
        self._workdir = workdir
        self._metrics_path = workdir / METRICS_FILE
        earlier_records = _read_records(self._metrics_path, step)
        write_text(self._metrics_path, (json.dumps(record) + "\n" for record in earlier_records))
        self._records_at_resume = [record for record in earlier_records if record["step"] == step]
        self._tensorboard = EventFile(workdir / TENSORBOARD_FOLDER, step)
        self._last_step = step
        self._shown_at = -float("inf")
        self._drawn_at = time.monotonic()
        self._bar = ProgressBar("compiling")

    def is_status_due(self) -> bool:
        """Returns whether it is time to move the bar or, where no bar can be seen, to log another line."""
        interval = SECONDS_BETWEEN_UPDATES if self._bar.is_visible else _SECONDS_BETWEEN_LINES
        return time.monotonic() - self._shown_at >= interval

    def show_status(self, progress: Progress, total_steps: float, loss: float) -> None:
        """Moves the bar, or logs a line in its place, with the loss of the step that was just taken."""
        total_steps = max(total_steps, progress.step)
        speed = progress.speed()
        seconds_left = (total_steps / progress.step - 1) * progress.seconds
        parts = [
            f"step {progress.step:,}/{total_steps:,.0f}",
            f"loss {loss:.3f}",
            f"{speed['tokens_per_second']:,.0f} tokens/s",
        ]
        if "utilization" in speed:
            parts.append(f"{speed['utilization']:.0%} of peak FLOPs")
        parts.append(f"{timedelta(seconds=round(seconds_left))} left")
        status = "  ".join(parts)
        self._shown_at = time.monotonic()
        if self._bar.is_visible:
            self._bar.update(progress.step / total_steps, status)
        else:
            logger.info(status)

    def has_recorded(self, step: int, metrics: Metrics) -> bool:
        """Returns whether these metrics were already recorded at this step, before the run was resumed from it."""
        return any(record["step"] == step and metrics.keys() <= record.keys() for record in self._records_at_resume)

    def record(self, step: int, metrics: Metrics) -> None:
        """Appends a step's metrics to `metrics.jsonl` and to TensorBoard's file."""
        self._last_step = step
        with self._metrics_path.open("a") as file:
            file.write(json.dumps({"step": step} | metrics) + "\n")
        self._tensorboard.add(step, metrics)

    def draw(self, force: bool = False) -> None:
        """Plots the losses so far, but at most once a minute unless forced."""
        if not force and time.monotonic() - self._drawn_at < _SECONDS_BETWEEN_PLOTS:
            return
        self._drawn_at = time.monotonic()
        if records := _read_records(self._metrics_path, self._last_step):
            _plot_losses(records, self._workdir / LOSS_PLOT_FILE)

    def close(self) -> None:
        """Stops the bar, and draws the final plot."""
        self._bar.close()
        with suppress(OSError):  # A full disk has been reported already, or soon will be.
            self.draw(force=True)


def _read_records(path: Path, last_step: int) -> list[Metrics]:
    """Returns the records up to a step. A kill can leave later ones, and half a line."""
    if not path.exists():
        return []
    lines = path.read_text().splitlines(keepends=True)
    records = [json.loads(line) for line in lines if line.endswith("\n")]
    return [record for record in records if record["step"] <= last_step]


def _plot_losses(records: list[Metrics], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, label, marker in (("train_loss", "training", "."), ("eval_loss", "held out", "o")):
        steps = [record["step"] for record in records if name in record]
        losses = [record[name] for record in records if name in record]
        if steps:
            axes.plot(steps, losses, marker=marker, markersize=4, linewidth=1.2, label=label)
    axes.set(xlabel="step", ylabel="loss", title=path.resolve().parent.name, xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, dpi=120)
