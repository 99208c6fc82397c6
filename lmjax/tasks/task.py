"""What a task must provide. It knows nothing of the encoder beneath its head."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import flax.linen as nn
import numpy as np

from lmjax.arrays import AnyArray, Array
from lmjax.data.tables import TableOptions
from lmjax.text.tokenizer import Framed, Tokenizer

Prediction = dict[str, Any]


@dataclass(frozen=True)
class ReadOptions(TableOptions):
    """Where a task finds its inputs in a table."""

    text: str | None = None
    """The column that holds the text; by default the task's or the model's own, else `text`."""
    text_pair: str | None = None
    """The column that holds a second text, for tasks on pairs."""
    label: str | None = None
    """The column that holds the label or the number; by default the task's or the model's own, else `label`."""


class Task(Protocol):
    """A frozen dataclass of plain values, which a saved model stores."""

    @property
    def name(self) -> str: ...

    def with_options(self, options: ReadOptions) -> Self:
        """The task with the columns that the user named."""

    def read(self, path: Path, options: ReadOptions) -> Iterator[Any]:
        """A file's labelled examples."""

    def read_inputs(self, path: Path, options: ReadOptions) -> Iterator[Any]:
        """A file's inputs to predict from, as `example` takes them."""

    def example(self, given: Any) -> Any:
        """An unlabelled example from what a user passes to `predict`."""

    def fitted(self, examples: Sequence[Any]) -> Self:
        """The task with what it learns before training, such as the set of labels."""

    def through(self, trained: "Task") -> Self | None:
        """This task as the head of an already trained one answers it, or None if that head cannot."""

    def head(self) -> nn.Module: ...

    def featurize(self, examples: Sequence[Any], tokenizer: Tokenizer, max_length: int) -> list[Framed]: ...

    def targets(self, examples: Sequence[Any]) -> np.ndarray:
        """What the head should give. Refuses a label that it cannot give."""

    def loss(self, outputs: AnyArray, targets: AnyArray, smoothing: float = 0.0) -> Array:
        """The loss of each example."""

    def decode(self, outputs: np.ndarray) -> list[Prediction]: ...

    def score(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]: ...
