"""Prints the log and tables to standard error, through one console that progress bars share."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from lmjax.common.control_codes import escape_control_codes

console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


def log_table(header: Sequence[str], rows: Iterable[Sequence[Any]], max_rows: int | None = None) -> None:
    """Logs a table, with numbers to the right and scores to one decimal. Rows past `max_rows` are only counted."""
    all_rows = list(rows)
    rows = all_rows[:max_rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, name in enumerate(header):
        numeric = any(isinstance(row[index], int | float) for row in rows)
        table.add_column(escape_control_codes(name), justify="right" if numeric else "left")
    for row in rows:
        table.add_row(*map(_cell_text, row))
    # In a notebook, rich would add an empty output to the cell for what it captures.
    plain = Console(width=max(console.width, 100), color_system=None, markup=False, emoji=False, force_jupyter=False)
    with plain.capture() as capture:
        plain.print(table)
        if len(rows) < len(all_rows):
            plain.print(f" and {len(all_rows) - len(rows):,} more")
    logging.getLogger("lmjax").info("\n".join(["", *map(str.rstrip, capture.get().splitlines()), ""]))


def _cell_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:,.1f}"
    if isinstance(value, int):
        return f"{value:,}"
    return escape_control_codes(str(value))


class _ConsoleHandler(logging.Handler):
    def __init__(self, rewrite: Callable[[str], str]) -> None:
        super().__init__()
        self.rewrite = rewrite

    def emit(self, record: logging.LogRecord) -> None:
        message = escape_control_codes(self.rewrite(record.getMessage()))
        with suppress(OSError):  # A run whose terminal has closed must still get to save.
            if record.levelno >= logging.WARNING:
                console.print(f"warning: {message}", style="yellow")
            else:
                console.print(message)


def show_log(rewrite: Callable[[str], str] = str) -> None:
    """Prints lmjax's log to standard error, with `rewrite` applied to each message. Only the command line calls it."""
    logger = logging.getLogger("lmjax")
    logger.handlers = [_ConsoleHandler(rewrite)]
    logger.propagate = False
    logger.setLevel(logging.INFO)
