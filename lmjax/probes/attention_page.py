"""Writing one self-contained HTML file that draws a sentence's attention."""

import base64
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
from jaxtyping import Float

from lmjax.io.storage import write_text


def write_page(
    path: Path, sentence: str, tokens: Sequence[str], weights: Float[np.ndarray, "layer head query key"]
) -> None:
    """Writes the page, with each attention weight rounded to one byte."""
    weight_bytes = np.rint(weights * 255).astype(np.uint8).tobytes()
    data = {
        "sentence": sentence,
        "tokens": tokens,
        "layers": weights.shape[0],
        "heads": weights.shape[1],
        "weights": base64.b64encode(weight_bytes).decode(),
    }
    escaped = json.dumps(data).replace("<", r"\u003c")  # Only a "<" can end the element that holds the data.
    template = files(__package__).joinpath("attention_page.html").read_text(encoding="utf-8")
    before, after = template.split("DATA")
    write_text(path, [before, escaped, after])
