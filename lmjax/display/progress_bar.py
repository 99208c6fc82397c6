"""A line that shows how far some work has come, in a terminal or in a notebook."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import ClassVar

import rich.progress

from lmjax.common.errors import UserError
from lmjax.display.console import console

_BAR_WIDTH = 20
_SECONDS_BEFORE_COUNTING = 3
SECONDS_BETWEEN_UPDATES = 1


class ProgressBar:
    """A bar with a status beside it. Where standard error is a file or a pipe, it shows nothing."""

    def __init__(self, status: str) -> None:
        self.is_visible = console.is_terminal or console.is_jupyter
        self._notebook_line = _NotebookLine()
        columns = [rich.progress.BarColumn(_BAR_WIDTH), rich.progress.TextColumn("{task.description}")]
        self._bar = rich.progress.Progress(*columns, console=console, disable=not console.is_terminal)
        self._task = self._bar.add_task(status, total=1.0)
        self._bar.start()
        self._notebook_line.take_over()
        self.update(0.0, status)

    def update(self, share_done: float, status: str) -> None:
        """Moves the bar, and replaces the status."""
        self._bar.update(self._task, completed=share_done, description=status)
        filled = "━" * round(share_done * _BAR_WIDTH)
        self._notebook_line.show(f"{filled:·<{_BAR_WIDTH}} {status}")

    def close(self) -> None:
        """Leaves the bar as it stands."""
        with suppress(OSError):  # The terminal may have closed.
            self._bar.stop()
        self._notebook_line.close()


class TextCounter:
    """Counts the texts that a model has read, once it has been at work for some seconds.

    The count is shown in a notebook, and under `texts_progress_bar` also in a terminal.
    """

    count_all: ClassVar[Callable[[], int | None] | None] = None
    """It is set while a command wants a bar in the terminal."""

    def __init__(self) -> None:
        self._line = _NotebookLine()
        self._bar: _TextsBar | None = None
        self._count = 0.0
        self._started_at = time.monotonic()
        self._next_update = self._started_at + _SECONDS_BEFORE_COUNTING

    def add(self, num_texts: float) -> None:
        """Counts more texts as done. A text of several windows may be done in part."""
        self._count += num_texts
        if time.monotonic() < self._next_update:
            return
        self._next_update = time.monotonic() + SECONDS_BETWEEN_UPDATES
        if TextCounter.count_all and console.is_terminal and not self._bar:
            self._bar = _TextsBar(TextCounter.count_all)
        self._show()

    def close(self) -> None:
        """Leaves the final count, if any was shown."""
        if self._line.is_open or self._bar:
            self._show()
        self._line.close()
        if self._bar:
            self._bar.close()

    def _show(self) -> None:
        seconds = time.monotonic() - self._started_at
        status = f"{self._count:,.0f} texts done  {self._count / seconds:,.0f} texts/s"
        self._line.show(status)
        if self._bar:
            self._bar.update(round(self._count), status)


@contextmanager
def texts_progress_bar(count_all: Callable[[], int | None]) -> Iterator[None]:
    """Shows a bar in the terminal while a model reads texts. `count_all` gives their number, or None if it cannot."""
    TextCounter.count_all = count_all
    try:
        yield
    finally:
        TextCounter.count_all = None


class _TextsBar:
    """A terminal's bar with the time that is left. It pulses until a thread has counted all the texts."""

    def __init__(self, count_all: Callable[[], int | None]) -> None:
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(_BAR_WIDTH),
            rich.progress.TaskProgressColumn(),
            rich.progress.TextColumn("{task.description}"),
            rich.progress.TimeRemainingColumn(),
            console=console,
            refresh_per_second=2,
            redirect_stdout=False,  # It would send the answers to standard error.
        )
        self._task = self._bar.add_task("", total=None)
        self._bar.start()
        threading.Thread(target=self._set_total, args=[count_all], name="lmjax-count", daemon=True).start()

    def update(self, num_done: int, status: str) -> None:
        self._bar.update(self._task, completed=num_done, description=status)

    def close(self) -> None:
        with suppress(OSError):  # The terminal may have closed.
            self._bar.stop()

    def _set_total(self, count_all: Callable[[], int | None]) -> None:
        with suppress(UserError, OSError):  # The command reports a bad row when it comes to it.
            self._bar.update(self._task, total=count_all())


class _NotebookLine:
    """A line of a cell's output, which is rewritten after a carriage return. rich's own bar would need ipywidgets."""

    _open_line: ClassVar["_NotebookLine | None"] = None
    """While one line is open, no other is shown. So a run's evaluations do not write over its bar."""

    def __init__(self) -> None:
        self._length = 0

    @property
    def is_open(self) -> bool:
        return _NotebookLine._open_line is self

    def take_over(self) -> None:
        """Ends any open line, such as that of a stream of answers which was left unread."""
        if _NotebookLine._open_line:
            _NotebookLine._open_line.close()

    def show(self, text: str) -> None:
        if console.is_jupyter and _NotebookLine._open_line in (None, self):
            _NotebookLine._open_line = self
            self._length = max(self._length, len(text) + 1)
            print(f"\r{text:<{self._length}}", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self.is_open:
            _NotebookLine._open_line = None
            print(file=sys.stderr, flush=True)
