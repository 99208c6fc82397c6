"""Joins several processes, one for each host, into one run, and passes small messages between them."""

import itertools
import json
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from lmjax.common.errors import RunError, UserError, require
from lmjax.training.config import TrainConfig

logger = logging.getLogger(__name__)

_HEARTBEAT_TIMEOUT_SECONDS = 30
_POLL_MILLISECONDS = 2000
_message_numbers = itertools.count()


def has_tpu() -> bool:
    """Returns whether this machine has a TPU and its library, without starting JAX's backend."""
    if not find_spec("libtpu"):
        return False
    return any(Path("/dev").glob("accel[0-9]*")) or any(Path("/dev/vfio").glob("[0-9]*"))


def initialize(config: TrainConfig) -> None:
    """Connects to the other hosts, if there are any. It must come before JAX first touches a device."""
    _connect(config)
    if is_multi_host():  # This is also true where the user's program has connected the hosts itself.
        _disable_compilation_cache()


def shutdown() -> None:
    """Waits a while for the other hosts to end too, since JAX aborts a host that outlives the primary one."""

    def shut_down_jax() -> None:
        with suppress(jax.errors.JaxRuntimeError):
            jax.distributed.shutdown()

    thread = threading.Thread(target=shut_down_jax, daemon=True)
    thread.start()
    thread.join(_HEARTBEAT_TIMEOUT_SECONDS)


def is_multi_host() -> bool:
    """Returns whether this process is one of several."""
    return jax.distributed.is_initialized() and jax.process_count() > 1


def is_primary() -> bool:
    """Returns whether this is host 0, which writes the run's files."""
    return not is_multi_host() or jax.process_index() == 0


def require_single_host(what: str) -> None:
    """Refuses to run the named work on several hosts."""
    require(not is_multi_host(), f"{what} runs on one host. Start it as one process.")


def all_gather(value: Any) -> list[Any]:
    """Returns every host's value, which must fit in JSON. It waits for the other hosts as long as they live."""
    if not is_multi_host():
        return [value]
    # One host may tokenize for hours while the others wait here. `multihost_utils.process_allgather` cannot do that: on
    # CPUs it fails when a host is 30 seconds late. Orbax gives access to the hosts' key-value store, which can wait.
    import orbax.checkpoint as ocp

    store = ocp.multihost.get_jax_distributed_client()
    prefix = f"lmjax/{next(_message_numbers)}"
    store.key_value_set(f"{prefix}/{jax.process_index()}", json.dumps(value))
    return [json.loads(_wait_for_key(store, f"{prefix}/{host}")) for host in range(jax.process_count())]


def lost_host_error(cause: Exception) -> RunError:
    """Returns the error that a user sees when another host has failed."""
    reason = str(cause).splitlines()[0][:200]
    return RunError(f"A host failed or was lost ({reason}). The same command on every host goes on.")


@contextmanager
def primary_host_first() -> Iterator[Callable[[], None]]:
    """Lets the primary host prepare a run's files before the other hosts enter the block.

    It yields a function that every host calls once it is ready. The primary host's call lets the others enter, and each
    call returns once all hosts have made theirs. Leaving the block counts as that call. Until then, an error on one
    host is raised on all.
    """
    barriers = _StartupBarriers()
    if not is_primary():
        logger.info("Waiting for the first host to prepare the run.")
        barriers.pass_next()
    try:
        yield barriers.pass_all
    except Exception as error:
        barriers.pass_all(error)
        raise
    barriers.pass_all()
    all_gather(None)


class _StartupBarriers:
    """Two barriers at which the hosts report errors: when the primary host is ready, and when all are."""

    def __init__(self) -> None:
        self._remaining = 2 if is_multi_host() else 0

    def pass_next(self, error: Exception | None = None) -> None:
        report = None
        if error is not None:
            report = {"message": str(error), "is_user_error": isinstance(error, UserError)}
        self._remaining -= 1
        for host, failure in enumerate(all_gather(report)):
            if failure is None:
                continue
            self._remaining = 0
            if error is not None:
                raise error
            error_class = UserError if failure["is_user_error"] else RunError
            raise error_class(f"On host {host}: {failure['message']}")

    def pass_all(self, error: Exception | None = None) -> None:
        while self._remaining:
            self.pass_next(error)


def _detect_cluster() -> str | None:
    """Returns JAX's name for this kind of cluster. JAX's own detection would ask a cloud's metadata server."""
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        return "slurm"
    if not has_tpu() or os.environ.get("JAX_PLATFORMS") == "cpu":
        return None
    worker_names = os.environ.get("TPU_WORKER_HOSTNAMES")  # Kubernetes and notebooks set this.
    if worker_names is None:
        return "gcetpu"
    if "," in worker_names:
        return "gketpu"
    return None


def _connect(config: TrainConfig) -> None:
    cluster = "deactivate" if config.hosts else _detect_cluster()  # "deactivate" turns JAX's own detection off.
    require(cluster or not config.coordinator, "`train.coordinator` needs `train.hosts` and `train.host`.")
    if cluster is None or config.hosts == 1 or jax.distributed.is_initialized():
        return
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM from the training loop.
    # After a failed save, Orbax may wait for the other hosts until it times out, and warn all the while.
    logging.getLogger("absl").setLevel(logging.ERROR)
    logger.info("Waiting for the other hosts.")
    try:
        jax.distributed.initialize(
            config.coordinator,
            config.hosts,
            config.host,
            cluster_detection_method=cluster,
            heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_SECONDS,
        )
    except (RuntimeError, ValueError) as error:
        if cluster == "gcetpu" and "must be called before" in str(error) and jax.process_count() == 1:
            logger.info("JAX is already running on this TPU, which has no other host.")
            return
        raise RunError(f"The hosts could not be joined: {str(error).splitlines()[0]}") from error
    logger.info(
        f"This is host {jax.process_index()} of {jax.process_count()}, with {jax.device_count()} devices in all."
    )


def _disable_compilation_cache() -> None:
    """Makes every host compile every program, since one host's cache hit beside another's miss can hang the run.

    GPU hosts divide a program's autotuning among them, and wait for each other's results. A host that finds the program
    in its cache never sends its share. That is the usual case on separate disks, as only the first host writes entries.
    """
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()  # JAX reads the setting once, at its first compilation.


def _wait_for_key(store: Any, key: str) -> str:
    """Polls with a short timeout, so that Python can handle Ctrl-C in between."""
    while True:
        try:
            return store.blocking_key_value_get(key, _POLL_MILLISECONDS)
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise lost_host_error(error) from error
