"""Turns the fields that a message names into the flags that set them.

The library writes a setting as its field in backticks, such as `max_length=128`. The command line shows
--max_length=128 in its place.
"""

import dataclasses
import re

_FIELD = re.compile(r"`(?P<setting>(?P<section>\w+)(\.(\w+|\*))*(=[^`]*)?)`")
_SECTIONS_OF_EVERY_COMMAND = ("config", "limits")


def spell_flags(message: str, config_class: type) -> str:
    """Rewrites each field of a command's config as its flag. Any other text in backticks stays as it is."""
    sections = {field.name for field in dataclasses.fields(config_class)}.union(_SECTIONS_OF_EVERY_COMMAND)

    def respell(match: re.Match[str]) -> str:
        if match["section"] in sections:
            return f"--{match['setting']}"
        return match[0]

    return _FIELD.sub(respell, message)
