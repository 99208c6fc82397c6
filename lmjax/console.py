"""Standard error, shared by log lines and progress bars so that neither garbles the other."""

import logging

from rich.console import Console

console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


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
