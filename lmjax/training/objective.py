"""The base classes of objectives. An objective is all that the trainer knows of a model, its data and its loss.

Most models subclass `Objective`. The other base classes differ in how a step is taken: `GradientObjective` also lets a
recurrent model carry its state, `ContrastiveObjective` compares all the texts of a batch, and word vectors use
`SparseObjective` on devices or `KernelObjective` on a CPU.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from lmjax.common.arrays import Array, Batch, LossTerms, Params
from lmjax.nn.execution import ExecutionConfig


class BaseObjective(ABC):
    """What the training loop needs of every objective: initial weights, batches, and scores on held-out data."""

    shapes: Params
    """The shape and dtype of each parameter."""
    loss_weights: Mapping[str, float]
    """The weight of each named loss that is minimised, the main one first. Other losses are only logged."""
    steps_per_epoch: float
    rows_per_group: int = 1
    """Each group of this many adjacent rows of a batch stays on one device and in one micro-batch.

    A loss may then compare the rows of a group. `lmjax/data/batching/row_groups.py` packs such batches.
    """
    supports_remat: bool = False
    """Whether the model has blocks that `ExecutionConfig.remat` recomputes, to save memory."""
    supports_partial_batches: bool = False
    """Whether each host can make just its own rows of a batch.

    If so, the objective has a `batch_size`, and its `batch` takes the indices of the rows to make as a third argument.
    """

    @abstractmethod
    def init(self) -> Params:
        """Returns the initial weights. On devices this is traced, so what it makes with JAX is sharded at once."""

    @abstractmethod
    def batch(self, step: int, progress: float) -> Batch:
        """Returns a step's whole batch, as a pure function of the step and of the share of the run that is done.

        Every array's first axis is the row. The array "tokens" counts each row's tokens, without padding.
        """

    @abstractmethod
    def evaluate(self, params: Params) -> dict[str, float]:
        """Returns scores on held-out data."""

    def selection_metric(self, scores: Mapping[str, float]) -> float:
        """Returns the number that early stopping maximises."""
        return -scores["eval_loss"]


class GradientObjective(BaseObjective):
    """An objective that an optimizer, such as AdamW, trains on the gradient of all its parameters.

    A recurrent model subclasses this directly. Each row of its batch continues the same row of the previous batch,
    and the carry is the hidden state between the two. No gradient passes through the carry.
    """

    roles: Params
    """The `Role` of each parameter, which decides whether it is trained, decayed, or given to Muon."""
    learning_rate_scales: Mapping[str, float] = MappingProxyType({})
    """A multiple of the learning rate for some parameters, by their first key or two, as in "encoder/layer_0"."""
    couples_rows: bool = False
    """Whether a row's loss depends on rows outside its group. It forbids accumulation; see `ContrastiveObjective`."""

    def initial_carry(self) -> Any:
        """Returns the hidden state at the first step, as arrays `[row, ...]`. By default there is none."""
        return ()

    @abstractmethod
    def loss_and_carry(
        self, params: Params, batch: Batch, dropout_keys: Array | None, carry: Any, execution: ExecutionConfig
    ) -> tuple[LossTerms, Any]:
        """Returns each named loss as `(sum, weight)`, and the hidden state for these rows' next batch."""


class Objective(GradientObjective):
    """The usual objective, whose loss depends only on the weights and the batch."""

    @abstractmethod
    def loss(self, params: Params, batch: Batch, dropout_keys: Array | None, execution: ExecutionConfig) -> LossTerms:
        """Returns each named loss as a sum and the weight that divides it, such as the number of predicted tokens.

        The weights must not depend on `params`, and a row of zeros must add nothing. `dropout_keys` holds a uint32 for
        each row, or is None for no dropout.
        """

    def loss_and_carry(
        self, params: Params, batch: Batch, dropout_keys: Array | None, carry: Any, execution: ExecutionConfig
    ) -> tuple[LossTerms, Any]:
        return self.loss(params, batch, dropout_keys, execution), ()


class ContrastiveObjective(Objective):
    """An objective that encodes each row by itself, and whose loss then compares all rows, as with in-batch negatives.

    The loss sees the whole batch, however it is split over devices and micro-batches. Beside the arrays `[row, ...]`,
    a batch may have arrays of other lengths, which only `compare` may read. It gets them whole, but perhaps padded
    with zeros at their end.
    """

    @abstractmethod
    def encode(self, params: Params, batch: Batch, dropout_keys: Array | None, execution: ExecutionConfig) -> Array:
        """Returns a small output for each of some rows, such as the vectors `[row, text, width]`."""

    @abstractmethod
    def compare(self, outputs: Array, batch: Batch) -> LossTerms:
        """Returns each named loss as a sum and a weight, from the outputs of `encode` for all the batch's rows."""

    def loss(self, params: Params, batch: Batch, dropout_keys: Array | None, execution: ExecutionConfig) -> LossTerms:
        return self.compare(self.encode(params, batch, dropout_keys, execution), batch)


class SparseObjective(BaseObjective):
    """An objective whose loss reads a few vectors of large embedding tables, so that a step changes only those."""

    @abstractmethod
    def table_indices(self, batch: Batch) -> Params:
        """Returns, for each table, the indices of the vectors that the batch reads. Index 0 is padding."""

    @abstractmethod
    def sparse_loss(self, vectors: Params, batch: Batch) -> LossTerms:
        """Returns the named losses, given each table's vectors at `table_indices(batch)`."""


class KernelObjective(BaseObjective):
    """An objective whose compiled CPU code changes NumPy weights in place, from several threads and without locks."""

    @abstractmethod
    def update(self, params: Params, batch: Batch, rate: float) -> tuple[float, float]:
        """Trains on some of a batch's rows, perhaps none, with the GIL released. Returns the loss's sum and weight."""
