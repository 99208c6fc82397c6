"""What a run shows of itself: a progress bar, `metrics.jsonl`, TensorBoard events and `loss.png`."""

import json
import logging
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from rich.progress import BarColumn, Progress, TextColumn

from lmjax.display.console import console
from lmjax.io.storage import atomic_write, write_text
from lmjax.training.tensorboard import EventFile

logger = logging.getLogger(__name__)

Record = dict[str, float]
METRICS_FILE, TENSORBOARD_FOLDER, LOSS_PLOT_FILE = "metrics.jsonl", "tensorboard", "loss.png"
_SECONDS_BETWEEN_BAR_UPDATES = 1
_SECONDS_BETWEEN_LINES = 15


def _read_records(path: Path, last_step: int) -> list[Record]:
    """The records up to a step. A kill can leave later ones, and half a line."""
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [record for line in lines if line.endswith("\n") and (record := json.loads(line))["step"] <= last_step]


def draw_curve(records: list[Record], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, label, marker in (("train_loss", "training", "."), ("eval_loss", "held out", "o")):
        if points := [(record["step"], record[name]) for record in records if name in record]:
            axes.plot(*zip(*points, strict=True), marker=marker, markersize=4, linewidth=1.2, label=label)
    axes.set(xlabel="step", ylabel="loss", title=path.resolve().parent.name, xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic_write(path) as draft:
        figure.savefig(draft, dpi=120)


class Reporter:
    def __init__(self, workdir: Path, step: int) -> None:
        self.workdir, self.metrics = workdir, workdir / METRICS_FILE
        earlier = _read_records(self.metrics, step)
        write_text(self.metrics, (json.dumps(record) + "\n" for record in earlier))
        self._resumed_records = [record for record in earlier if record["step"] == step]
        self.board = EventFile(workdir / TENSORBOARD_FOLDER, step)
        self.bar = Progress(
            BarColumn(20), TextColumn("{task.description}"), console=console, disable=not console.is_terminal
        )
        self.task = self.bar.add_task("compiling", total=1.0)
        self.shown_at = -float("inf")
        self.step, self.drawn = step, time.monotonic()
        self.bar.start()

    def wants_status(self) -> bool:
        """Whether it is time to move the bar or, where standard error is no terminal, to log another line."""
        interval = _SECONDS_BETWEEN_LINES if self.bar.disable else _SECONDS_BETWEEN_BAR_UPDATES
        return time.monotonic() - self.shown_at >= interval

    def show(self, step: int, total: float, loss: float, speed: str, seconds_left: float) -> None:
        """Moves the bar, or logs a line in its place."""
        status = f"step {step:,}/{total:,.0f}  loss {loss:.3f}  {speed}  {timedelta(seconds=round(seconds_left))} left"
        self.shown_at = time.monotonic()
        if self.bar.disable:
            logger.info(status)
        else:
            self.bar.update(self.task, completed=step / total, description=status)

    def has_recorded(self, step: int, values: Record) -> bool:
        """Whether these metrics were recorded at this step before a resume, as for a run that stopped at its end."""
        return any(record["step"] == step and values.keys() <= record.keys() for record in self._resumed_records)

    def record(self, step: int, values: Record) -> None:
        self.step = step
        with self.metrics.open("a") as file:
            file.write(json.dumps({"step": step} | values) + "\n")
        self.board.add(step, values)

    def draw(self, at_once: bool = False) -> None:
        """At most once a minute, since a plot takes as long as many steps of a small model."""
        if not at_once and time.monotonic() - self.drawn < 60:
            return
        self.drawn = time.monotonic()
        if records := _read_records(self.metrics, self.step):
            draw_curve(records, self.workdir / LOSS_PLOT_FILE)

    def close(self) -> None:
        with suppress(OSError):  # The terminal may have closed.
            self.bar.stop()
        with suppress(OSError):  # a full disk has been reported already, or soon will be
            self.draw(at_once=True)
