"""Parses the JSON in users' files. Invalid JSON raises `JSONDecodeError`, and JSON nested too deeply `UserError`."""

import json
from typing import Any

from lmjax.io import limits

_DECODER = json.JSONDecoder(strict=False)


def parse_json(text: str, where: object) -> Any:
    """Returns the one JSON value that a text holds. `where` names the file in errors."""
    start = len(text) - len(text.lstrip())
    value, end = json_value(text, start, where)
    trailing_text = text[end:].lstrip()
    if trailing_text:
        raise json.JSONDecodeError("Extra data", text, len(text) - len(trailing_text))
    return value


def json_value(text: str, start: int, where: object, decoder: json.JSONDecoder = _DECODER) -> tuple[Any, int]:
    """Returns the JSON value that begins at the index `start`, and the index after that value."""
    try:
        value, end = decoder.raw_decode(text, start)
    except RecursionError:
        raise limits.limit_error("nesting", where, "the JSON's nesting") from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise json.JSONDecodeError("A number has thousands of digits", text, start) from None
    # Counting brackets is much faster than walking the value, and bounds its depth.
    num_brackets = text.count("[", start, end) + text.count("{", start, end)
    if num_brackets > limits.current().nesting:
        limits.check("nesting", _nesting_depth(value), where, "the JSON's nesting")
    return value, end


def _nesting_depth(value: Any) -> int:
    depth = 0
    items = [value]
    while True:
        containers = [item for item in items if type(item) is dict or type(item) is list]
        if not containers:
            return depth
        depth += 1
        items = []
        for container in containers:
            items.extend(container.values() if type(container) is dict else container)
