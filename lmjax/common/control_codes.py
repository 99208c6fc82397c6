"""Makes a user's text safe to show in a terminal, which would otherwise obey the control codes in it."""

import logging
import re

# The C0 and C1 controls except tab and line feed, Unicode's line separators, and the characters that embed, override
# or isolate a direction of writing.
_CONTROL_CODE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escape_control_codes(text: str) -> str:
    r"""Spells out each control code as Python would, so that an escape character becomes `\x1b`."""
    return _CONTROL_CODE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def escape_log() -> None:
    """Makes lmjax's log records show control codes as text, wherever a Python program sends them."""
    logging.getLogger("lmjax").handlers.insert(0, _EscapingHandler())


class _EscapingHandler(logging.Handler):
    """Escapes the control codes in each record, for the handlers after it.

    A filter cannot do this, because a logger's filter does not see the records of the logger's children.
    """

    def emit(self, record: logging.LogRecord) -> None:
        record.msg = escape_control_codes(record.getMessage())
        record.args = ()
        # Python prints a warning that no handler gets, and this handler must not count as one.
        if logging.lastResort and record.levelno >= logging.lastResort.level and not self._has_other_handler(record):
            logging.lastResort.handle(record)

    def _has_other_handler(self, record: logging.LogRecord) -> bool:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            if any(handler is not self for handler in logger.handlers):
                return True
            if not logger.propagate:
                return False
            logger = logger.parent
        return False
