"""The training step of word vectors on a CPU: threads update shared weights without locks, as in Hogwild.

The kernel is the objective's `update` method, which runs compiled code outside JAX.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import jax
import numpy as np

from lmjax.common.arrays import Batch, Params
from lmjax.io.workers import core_count
from lmjax.training.config import TrainConfig
from lmjax.training.objective import KernelObjective
from lmjax.training.stepper import TrainState

_CHUNKS_PER_THREAD = 4  # With several chunks each, a thread that falls behind holds up little.
_CACHE_LINE_BYTES = 64


class KernelStepper:
    """Takes a `KernelObjective`'s steps, with the methods that the training loop calls on a `DeviceStepper`.

    The weights are NumPy arrays that change in place. On one thread a run is reproducible.
    """

    def __init__(self, objective: KernelObjective, config: TrainConfig) -> None:
        self.objective = objective
        self.config = config
        self._num_threads = config.threads or core_count()
        self._pool = ThreadPoolExecutor(self._num_threads)
        self._params: Params = {}

    def init(self) -> TrainState:
        """Returns the state of a new run."""
        return TrainState(self.objective.init(), optimizer=())

    @property
    def checkpoint_shapes(self) -> TrainState:
        """The shapes and the device to restore a checkpoint into."""
        sharding = jax.sharding.make_single_device_sharding(jax.devices()[0])
        return TrainState(jax.tree.map(lambda x: x.update(sharding=sharding), self.objective.shapes), optimizer=())

    def to_checkpoint(self, state: TrainState) -> TrainState:
        """Returns the state as it is, since nothing is padded."""
        return state

    def from_checkpoint(self, state: TrainState) -> TrainState:
        """Returns the state as it is, since nothing is padded."""
        return state

    def load_batch(self, step: int, progress: float) -> tuple[Batch, int]:
        """Returns a step's batch and its number of tokens."""
        batch = self.objective.batch(step, progress)
        return batch, int(batch["tokens"].sum())

    def compile(self, state: TrainState, batch: Batch) -> None:
        """On the first call, copies the weights, and has the kernel compiled by running it on no rows."""
        if not self._params:
            self._params = jax.tree.map(_aligned_copy, state.params)
            self.objective.update(self._params, _slice_rows(batch, 0, 0), 0.0)

    def __call__(
        self, state: TrainState, batch: Batch, learning_rate_factor: float
    ) -> tuple[TrainState, dict[str, tuple[float, float]]]:
        """Takes one step. Returns the new state, and the loss as a sum and a weight."""
        self.compile(state, batch)
        learning_rate = learning_rate_factor * (self.config.learning_rate or 0)
        num_chunks = self._num_threads * _CHUNKS_PER_THREAD
        bounds = np.linspace(0, len(batch["tokens"]), num_chunks + 1).astype(int)
        chunks = [_slice_rows(batch, start, end) for start, end in pairwise(bounds)]
        results = self._pool.map(lambda chunk: self.objective.update(self._params, chunk, learning_rate), chunks)
        loss_sum, weight = np.sum(list(results), axis=0)
        loss_name = next(iter(self.objective.loss_weights))
        return TrainState(self._params, optimizer=()), {loss_name: (loss_sum, weight)}


def _slice_rows(batch: Batch, start: int, end: int) -> Batch:
    return {name: array[start:end] for name, array in batch.items()}


def _aligned_copy(array: np.ndarray | jax.Array) -> np.ndarray:
    """Returns a writable copy that starts at a cache line."""
    buffer = np.empty(array.nbytes + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    copy = buffer[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
