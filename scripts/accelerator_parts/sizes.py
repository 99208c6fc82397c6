"""How large the work is: in full on a GPU, and tiny on a CPU, where the point is only that all of it runs."""

from typing import Any, NamedTuple

import lmjax
from lmjax.pretraining.learning_rates import fill_learning_rates


class Sizes(NamedTuple):
    batch_tokens: int
    """The tokens of a pretraining step."""
    steps: int
    """The training steps in a turn."""
    texts: int
    """The texts that a turn embeds."""
    longest_text: int
    """The most words in one of those."""
    turns: int
    """The timed turns of each side."""
    dtype: str
    """The type of the products in what is timed."""


SIZES = {
    "cuda": Sizes(batch_tokens=16_384, steps=20, texts=12_288, longest_text=400, turns=5, dtype="bfloat16"),
    "cpu": Sizes(batch_tokens=512, steps=2, texts=16, longest_text=16, turns=1, dtype="float32"),
}

_TINY = {"model.layers": 1, "model.width": 16, "model.heads": 1, "model.feed_forward": 32, "tokenizer.vocab_size": 320}


def sized_preset(name: str, device: str, changes: dict[str, Any] | None = None) -> Any:
    """Returns a transformer's preset, shrunk if the device is a CPU."""
    shrunk = _TINY if device == "cpu" else {}
    return fill_learning_rates(lmjax.preset(name, {"workdir": None, **shrunk, **(changes or {})}))


def pretraining_config(preset: str, length: int, device: str) -> Any:
    """Returns the config that a pretraining benchmark times and plans."""
    changes = {
        "data.length": length,
        "data.final_length": None,
        "train.batch_size": SIZES[device].batch_tokens // length,
        "model.vector_start": 0.0,  # it takes long, and changes only the first weights
        "dtype": SIZES[device].dtype,
    }
    return sized_preset(preset, device, changes)
