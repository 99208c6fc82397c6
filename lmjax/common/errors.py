"""The errors that the commands print without a traceback."""

from lmjax.common.control_codes import escape_control_codes


class _PrintableError(Exception):
    """An error whose message may quote a user's text, and is safe to show in a terminal."""

    def __str__(self) -> str:
        return escape_control_codes(super().__str__())


class UserError(_PrintableError, ValueError):
    """A mistake in the files or settings. The message names the cause and the remedy; commands exit with status 2."""


class RunError(_PrintableError, RuntimeError):
    """A run that could not go on, such as one that diverged or failed to save. Commands exit with status 1."""


class Stopped(RunError):
    """A run that a signal stopped, after it saved a checkpoint. Commands exit with 128 plus the signal's number."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def require(condition: object, message: str) -> None:
    """Raises a `UserError` with the message unless the condition holds."""
    if not condition:
        raise UserError(message)
