"""Standard error, shared by log lines and progress bars so that neither garbles the other."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


def log_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Logs a table, with numbers to the right and scores to one decimal."""
    rows, table = list(rows), Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, name in enumerate(header):
        numeric = any(isinstance(row[index], int | float) for row in rows)
        table.add_column(name, justify="right" if numeric else "left")
    for row in rows:
        table.add_row(*(f"{x:,.1f}" if isinstance(x, float) else f"{x:,}" if isinstance(x, int) else x for x in row))
    plain = Console(width=max(console.width, 100), color_system=None, markup=False, emoji=False)
    with plain.capture() as drawn:
        plain.print(table)
    logging.getLogger("lmjax").info("\n".join(["", *map(str.rstrip, drawn.get().splitlines()), ""]))


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            console.print(f"warning: {record.getMessage()}", style="yellow")
        else:
            console.print(record.getMessage())


def show_log() -> None:
    """Prints the package's log, which a Python program otherwise routes as it likes."""
    logger = logging.getLogger("lmjax")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)
