"""Lets the hosts of a run agree, after every step, on when to save and when to stop."""

from typing import Any, NamedTuple

import jax
import numpy as np

from lmjax.training import hosts
from lmjax.training.mesh import make_mesh
from lmjax.training.sharding import replicated_sharding, row_sharding


class HostStatus(NamedTuple):
    """What each host observes for itself, but all hosts must act on alike."""

    stop_signal: float
    """The number of a signal, such as SIGTERM, that asked the run to stop. It is 0 if none has come."""
    elapsed_seconds: float
    """The time since this process began to train."""
    seconds_per_step: float


class HostStatusSync:
    """Finds the highest value of each field over the hosts. On one host it passes the status through."""

    def __init__(self, initial: HostStatus) -> None:
        self._previous: Any = initial
        self._is_multi_host = hosts.is_multi_host()
        if self._is_multi_host:
            mesh = make_mesh()
            self._sharding = row_sharding(mesh)
            self._maximum = jax.jit(lambda statuses: statuses.max(axis=0), out_shardings=replicated_sharding(mesh))

    def update(self, local: HostStatus) -> HostStatus:
        """Sends this host's status, and returns the agreed one. That is a step old, so that no host waits for it."""
        if not self._is_multi_host:
            return local
        per_device = np.tile(np.array(local, np.float32), (jax.local_device_count(), 1))
        agreed = self._previous
        self._previous = self._maximum(jax.make_array_from_process_local_data(self._sharding, per_device))
        return HostStatus(*np.asarray(agreed).tolist())
