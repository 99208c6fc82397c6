"""One HTML file that draws a sentence's attention."""

import base64
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

from lmjax.io.storage import write_text


def write_page(path: Path, sentence: str, tokens: Sequence[str], weights: np.ndarray) -> None:
    """`weights` is `[layer, head, query, key]`, of which the page keeps a byte each."""
    packed = base64.b64encode(np.rint(weights * 255).astype(np.uint8).tobytes()).decode()
    data = {
        "sentence": sentence,
        "tokens": tokens,
        "layers": len(weights),
        "heads": weights.shape[1],
        "weights": packed,
    }
    before, after = files(__package__).joinpath("page.html").read_text(encoding="utf-8").split("DATA")
    # Only a "<" can end the element that holds the data.
    write_text(path, [before, json.dumps(data).replace("<", r"\u003c"), after])
