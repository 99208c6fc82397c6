"""The errors that the commands print without a traceback."""


class UserError(ValueError):
    """A mistake in the files or settings. The message names the cause and the remedy; commands exit with status 2."""


class RunError(RuntimeError):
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
