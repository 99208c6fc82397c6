"""Several processes as one run: joining them, and what they must agree on."""

import itertools
import json
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src.distributed import global_state  # its key-value store has no public name
from jax._src.xla_bridge import backends_are_initialized
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh

from lmjax.common.errors import RunError, UserError, require
from lmjax.training.config import TrainConfig
from lmjax.training.mesh import make_mesh
from lmjax.training.sharding import replicated_sharding, row_sharding

logger = logging.getLogger(__name__)

_SILENCE = 30  # seconds after which a host counts as lost
_rounds = itertools.count()


def has_tpu() -> bool:
    return bool(find_spec("libtpu")) and any([*Path("/dev").glob("accel[0-9]*"), *Path("/dev/vfio").glob("[0-9]*")])


def _cluster() -> str | None:
    """JAX's own search asks a cloud's metadata server, so it is told where to look."""
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        return "slurm"
    if not has_tpu() or os.environ.get("JAX_PLATFORMS") == "cpu":
        return None
    if "TPU_WORKER_HOSTNAMES" in os.environ:  # as on Kubernetes, and in notebooks
        return "gketpu" if "," in os.environ["TPU_WORKER_HOSTNAMES"] else None
    return "gcetpu"


def initialize(config: TrainConfig) -> None:
    """Connects to the other hosts, if there are any. It must come before JAX first touches a device."""
    _connect(config)
    if is_multi_host():  # also where the user's program has connected them itself
        _disable_compilation_cache()


def _disable_compilation_cache() -> None:
    """Makes every host compile every program, since one host's cache hit beside another's miss can hang the run.

    GPU hosts divide a program's autotuning among them, and wait for each other's results. A host that finds the program
    in its cache never sends its share. That is the usual case on separate disks, as only the first host writes entries.
    """
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()  # JAX reads the setting once, at its first compilation.


def _connect(config: TrainConfig) -> None:
    method = "deactivate" if config.hosts else _cluster()
    require(method or not config.coordinator, "`train.coordinator` needs `train.hosts` and `train.host`.")
    if method is None or config.hosts == 1 or jax.distributed.is_initialized():
        return
    if method == "gcetpu" and backends_are_initialized() and jax.process_count() == 1:  # a program has used its one TPU
        return
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM from the training loop
    logging.getLogger("absl").setLevel(
        logging.ERROR
    )  # after a failed save, Orbax may wait for the others until it times out
    logger.info("Waiting for the other hosts.")
    try:
        jax.distributed.initialize(
            config.coordinator,
            config.hosts,
            config.host,
            cluster_detection_method=method,
            heartbeat_timeout_seconds=_SILENCE,
        )
    except (RuntimeError, ValueError) as error:
        raise RunError(f"The hosts could not be joined: {str(error).splitlines()[0]}") from error
    logger.info(
        f"This is host {jax.process_index()} of {jax.process_count()}, with {jax.device_count()} devices in all."
    )


def shutdown() -> None:
    """Waits a while for the others to end too. JAX aborts a host that outlives the first, even in mid-message."""

    def shut_down() -> None:
        with suppress(jax.errors.JaxRuntimeError):
            jax.distributed.shutdown()

    waiting = threading.Thread(target=shut_down, daemon=True)
    waiting.start()
    waiting.join(_SILENCE)


def is_multi_host() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1


def is_primary() -> bool:
    return not is_multi_host() or jax.process_index() == 0


def require_single_host(what: str) -> None:
    require(not is_multi_host(), f"{what} runs on one host. Start it as one process.")


def all_gather(value: Any) -> list[Any]:
    """Every host's value, which is JSON. It waits for them as long as they live."""
    if not is_multi_host():
        return [value]
    client: Any = global_state.client
    name = f"lmjax/{next(_rounds)}"
    client.key_value_set(f"{name}/{jax.process_index()}", json.dumps(value))

    def wait(host: int) -> Any:
        while True:  # in short waits, between which Ctrl-C is heard
            try:
                return json.loads(client.blocking_key_value_get(f"{name}/{host}", 2000))
            except jax.errors.JaxRuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise lost_host_error(error) from error

    return [wait(host) for host in range(jax.process_count())]


def lost_host_error(error: Exception) -> RunError:
    reason = str(error).splitlines()[0][:200]
    return RunError(f"A host failed or was lost ({reason}). The same command on every host goes on.")


@contextmanager
def primary_host_first() -> Iterator[Callable[[], None]]:
    """The others enter once the first has called what this gives, or has left. The call returns once all have made it.

    Until then, one host's error is every host's.
    """
    meetings = 2 if is_multi_host() else 0

    def meet(error: Exception | None = None, until: int = 0) -> None:
        nonlocal meetings
        while meetings > until:
            meetings -= 1
            for host, (message, is_users) in enumerate(
                all_gather([error and str(error), isinstance(error, UserError)])
            ):
                if message is not None:
                    meetings = 0
                    raise error or (UserError if is_users else RunError)(f"On host {host}: {message}")

    if not is_primary():
        logger.info("Waiting for the first host to prepare the run.")
        meet(until=1)
    try:
        yield meet
    except Exception as error:
        meet(error)
        raise
    meet()
    all_gather(None)


class Clock(NamedTuple):
    """What each host sees for itself, and all must act on alike."""

    signal: float
    seconds: float
    """Since this start."""
    pace: float
    """The seconds of training in a step."""


class SharedClock:
    """The highest of the hosts' readings. With several it is those of one step ago, so that none waits for it."""

    def __init__(self, start: Clock) -> None:
        self._pending: Any = start
        self._mesh: Mesh | None = make_mesh() if is_multi_host() else None
        if self._mesh:
            self._highest = jax.jit(lambda readings: readings.max(0), out_shardings=replicated_sharding(self._mesh))

    def __call__(self, own: Clock) -> Clock:
        if self._mesh is None:
            return own
        readings = np.tile(np.array(own, np.float32), (jax.local_device_count(), 1))
        before = self._pending
        self._pending = self._highest(jax.make_array_from_process_local_data(row_sharding(self._mesh), readings))
        return Clock(*np.asarray(before).tolist())
