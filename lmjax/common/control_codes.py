"""Showing a user's text in a terminal, which would otherwise obey the control codes in it."""

import re

# The C0 and C1 controls but for tab and line feed, Unicode's line separators, and the characters that embed, override
# or isolate a direction of writing.
_CONTROL_CODE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escape_control_codes(text: str) -> str:
    r"""Spells out each control code as Python would, so that an escape character becomes `\x1b`."""
    return _CONTROL_CODE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
