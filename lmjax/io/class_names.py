"""Reads the names of integer classes, which Hugging Face's `datasets` stores in an Arrow schema's metadata."""

import json
from typing import Any


def stored_class_names(schema: Any, column: str) -> tuple[str, ...]:
    """Returns the names of a column's classes. There are none unless it is a `ClassLabel`, or a list of them."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return _class_names(features[column])
    except (KeyError, TypeError, ValueError, RecursionError):
        return ()


def _class_names(feature: Any) -> tuple[str, ...]:
    """Returns the names of a `ClassLabel` feature, which may be wrapped in sequences."""
    match feature:
        case {"names": list(names)}:
            return tuple(map(str, names))
        case {"feature": inner} | [inner]:
            return _class_names(inner)
    return ()
