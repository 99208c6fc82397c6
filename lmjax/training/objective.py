"""All that the trainer knows of a model and its data. The kinds differ only in how a step is taken."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from lmjax.common.arrays import Array, Batch, LossTerms, Params
from lmjax.nn.execution import ExecutionConfig


class BaseObjective(Protocol):
    @property
    def loss_weights(self) -> Mapping[str, float]:
        """The terms of the loss that are minimised, the main one first. Other terms are only logged."""

    @property
    def shapes(self) -> Params:
        """The shape and type of each parameter."""

    @property
    def steps_per_epoch(self) -> float: ...

    def init(self) -> Params:
        """The weights to start from. On devices it is traced, so what it makes with JAX is made already sharded."""

    def batch(self, step: int, progress: float) -> Batch:
        """The global batch, a pure function of its arguments. `tokens` counts each row's tokens, without padding."""

    def evaluate(self, params: Params) -> dict[str, float]:
        """Scores on held-out data."""

    def selection_metric(self, scores: Mapping[str, float]) -> float:
        """The one number that early stopping wants high."""


@runtime_checkable
class Divisible(Protocol):
    """One that can make some of a batch's rows alone, so that each host reads only its own."""

    batch_size: int

    def batch(self, step: int, progress: float, rows: np.ndarray | None = None) -> Batch: ...


@runtime_checkable
class MayCoupleRows(Protocol):
    """An objective whose loss on a row may depend on the batch's other rows, as a contrastive loss does."""

    couples_rows: bool


class GradientObjective(BaseObjective, Protocol):
    """A loss of all the parameters, which an optimizer minimises."""

    @property
    def learning_rate_scales(self) -> Mapping[str, float]:
        """The parts of the parameters that learn at a multiple of the rate."""

    @property
    def roles(self) -> Params:
        """The `Role` of each parameter."""


class Objective(GradientObjective, Protocol):
    def loss(self, params: Params, batch: Batch, keys: Array | None, execution: ExecutionConfig) -> LossTerms:
        """`keys` holds a uint32 for each row, for dropout. A term's weight must depend on the batch alone."""


@runtime_checkable
class RecurrentObjective(GradientObjective, Protocol):
    """Each row goes on from the same row of the batch before. No gradient passes from one to the other."""

    def initial_carry(self) -> Any:
        """What the rows begin with, as arrays `[row, ...]`."""

    def recurrent_loss(
        self, params: Params, batch: Batch, keys: Array | None, carry: Any, execution: ExecutionConfig
    ) -> tuple[LossTerms, Any]:
        """As `Objective.loss`, with what these rows carry on to their next batch."""


@runtime_checkable
class SparseObjective(BaseObjective, Protocol):
    """A loss of a few rows of large tables. Gradient descent on its sum changes those rows alone."""

    def table_indices(self, batch: Batch) -> Params:
        """For each table, the rows that the batch reads. Row 0 is padding."""

    def sparse_loss(self, rows: Params, batch: Batch) -> LossTerms:
        """Given each table's vectors at `rows(batch)`."""


@runtime_checkable
class KernelObjective(BaseObjective, Protocol):
    """Compiled CPU code that changes NumPy weights in place, from several threads at once and without locks."""

    def update(self, params: Params, batch: Batch, rate: float) -> tuple[float, float]:
        """Learns from some of a batch's rows, perhaps none, and gives the loss's sum and weight. It frees the GIL."""
