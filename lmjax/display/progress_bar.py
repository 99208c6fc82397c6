"""A line that shows how far some work has come, in a terminal or in a notebook."""

import sys
import time
from contextlib import suppress
from typing import ClassVar

import rich.progress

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
    """Counts the texts that a model has read, in a notebook, once it has been at work for some seconds."""

    def __init__(self) -> None:
        self._line = _NotebookLine()
        self._count = 0
        self._started_at = time.monotonic()
        self._next_update = self._started_at + _SECONDS_BEFORE_COUNTING

    def add(self, num_texts: int) -> None:
        """Counts more texts as done."""
        self._count += num_texts
        if time.monotonic() >= self._next_update:
            self._next_update = time.monotonic() + SECONDS_BETWEEN_UPDATES
            self._show()

    def close(self) -> None:
        """Leaves the final count, if any was shown."""
        if self._line.is_open:
            self._show()
        self._line.close()

    def _show(self) -> None:
        seconds = time.monotonic() - self._started_at
        self._line.show(f"{self._count:,} texts done  {self._count / seconds:,.0f} texts/s")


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
