"""One step of a CPU kernel: threads share the weights, and update them without locks (Recht et al. 2011)."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import jax
import numpy as np

from lmjax.common.arrays import Batch, Params
from lmjax.io.workers import core_count
from lmjax.training.config import TrainConfig
from lmjax.training.objective import KernelObjective
from lmjax.training.stepper import TrainState

_PARTS_PER_THREAD = 4  # so that a thread which falls behind holds up little
_CACHE_LINE = 64


def _own(tensor: np.ndarray | jax.Array) -> np.ndarray:
    """A writable copy that starts at a cache line."""
    buffer = np.empty(tensor.nbytes + _CACHE_LINE, np.uint8)
    copy = buffer[-buffer.ctypes.data % _CACHE_LINE :][: tensor.nbytes].view(tensor.dtype).reshape(tensor.shape)
    copy[...] = tensor
    return copy


class KernelStepper:
    """What `DeviceStepper` is to an objective on the devices. On one thread a run is reproducible."""

    def __init__(self, objective: KernelObjective, config: TrainConfig) -> None:
        self.objective, self.config, self.threads = objective, config, config.threads or core_count()
        self._pool = ThreadPoolExecutor(self.threads)
        self._params: Params | None = None

    def init(self) -> TrainState:
        return TrainState(self.objective.init(), ())

    @property
    def checkpoint_shapes(self) -> TrainState:
        cpu = jax.sharding.make_single_device_sharding(jax.devices()[0])
        return TrainState(jax.tree.map(lambda x: x.update(sharding=cpu), self.objective.shapes), ())

    def to_checkpoint(self, state: TrainState) -> TrainState:
        return state

    from_checkpoint = to_checkpoint

    def load_batch(self, step: int, progress: float) -> tuple[Batch, int]:
        batch = self.objective.batch(step, progress)
        return batch, int(batch["tokens"].sum())

    def compile(self, state: TrainState, batch: Batch) -> None:
        """On the first batch, takes over the weights and runs the kernel on no rows."""
        if self._params is None:
            self._params = jax.tree.map(_own, state.params)
            self.objective.update(self._params, {name: x[:0] for name, x in batch.items()}, 0.0)

    def __call__(
        self, state: TrainState, batch: Batch, rate_share: float
    ) -> tuple[TrainState, dict[str, tuple[float, float]]]:
        self.compile(state, batch)
        params, rate = self._params or {}, rate_share * (self.config.learning_rate or 0)
        borders = np.linspace(0, len(batch["tokens"]), self.threads * _PARTS_PER_THREAD + 1).astype(int)
        parts = [{name: x[start:end] for name, x in batch.items()} for start, end in pairwise(borders)]
        loss, weight = np.sum(list(self._pool.map(lambda part: self.objective.update(params, part, rate), parts)), 0)
        return TrainState(params, ()), {next(iter(self.objective.loss_weights)): (loss, weight)}
