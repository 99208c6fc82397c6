"""All that the trainer knows of a model and its data."""

from collections.abc import Mapping
from typing import Protocol

from lmjax.arrays import Array, Batch, Params, Terms


class Objective(Protocol):
    @property
    def coefficients(self) -> Mapping[str, float]:
        """The terms of `loss` that are minimised, the main one first. Other terms are only logged."""

    @property
    def paces(self) -> Mapping[str, float]:
        """The parts of the parameters that learn at a multiple of the rate."""

    @property
    def shapes(self) -> Params:
        """The shape and type of each parameter."""

    @property
    def roles(self) -> Params:
        """The `Role` of each parameter."""

    @property
    def steps_per_epoch(self) -> float: ...

    def init(self) -> Params:
        """The weights to start from."""

    def batch(self, step: int, progress: float) -> Batch:
        """The global batch, a pure function of its arguments. `tokens` counts each row's tokens, without padding."""

    def loss(self, params: Params, batch: Batch, keys: Array | None) -> Terms:
        """`keys` holds a uint32 for each row, for dropout. A term's weight must depend on the batch alone."""

    def evaluate(self, params: Params) -> dict[str, float]:
        """Scores on held-out data."""

    def merit(self, scores: Mapping[str, float]) -> float:
        """The one number that early stopping wants high."""
