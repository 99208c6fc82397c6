"""Parses the JSON in users' files. Text that is no JSON raises `JSONDecodeError`, and one past a limit `UserError`."""

import json
from typing import Any

from lmjax.io import limits

_DECODER = json.JSONDecoder(strict=False)


def parse_json(text: str, where: object) -> Any:
    value, end = json_value(text, len(text) - len(text.lstrip()), where)
    if rest := text[end:].lstrip():
        raise json.JSONDecodeError("Extra data", text, len(text) - len(rest))
    return value


def json_value(text: str, start: int, where: object, decoder: json.JSONDecoder = _DECODER) -> tuple[Any, int]:
    """The value that starts at an index, and the index after it."""
    most = limits.current().nesting
    try:
        value, end = decoder.raw_decode(text, start)
        if text.count("[", start, end) + text.count("{", start, end) <= most or _depth(value) <= most:
            return value, end
    except RecursionError:
        pass
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise json.JSONDecodeError("A number has thousands of digits", text, start) from None
    raise limits.limit_error("nesting", where, "the JSON's nesting")


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [x for x in level if type(x) is dict or type(x) is list]:
        depth, level = depth + 1, [x for outer in level for x in (outer.values() if type(outer) is dict else outer)]
    return depth
