"""Runs jobs on several cores, in worker processes that end when their parent does.

The pool is loky's, because `multiprocessing` would either run the user's script again in each worker, or fork a
process that has JAX's threads.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, wait
from contextlib import suppress
from dataclasses import asdict
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from lmjax.common.errors import RunError
from lmjax.io import limits

_POLL_SECONDS = 0.1


class _WorkerState(NamedTuple):
    work: Callable[[Any], Iterator[Any]]
    file_limits: limits.Limits
    messages: Any
    """The queue that takes what `work` yields to the parent."""


_worker_state: _WorkerState
"""Set once in each worker process, so that `work` and its tokenizer are not sent again with every job."""


def core_count() -> int:
    """Returns the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def run_in_workers(work: Callable[[Any], Iterator[Any]], jobs: Sequence[Any], count: int) -> Iterator[Any]:
    """Runs the generator `work` on each job in `count` processes, and yields its progress messages as they come.

    A job's error is raised here. When this generator ends or is closed, no worker is left.
    """
    import loky

    context = loky.backend.get_context("loky")
    messages = context.SimpleQueue()
    workers_end, parents_end = context.Pipe(duplex=False)  # Nothing is sent. A worker ends when the pipe closes.
    pool = loky.ProcessPoolExecutor(
        max_workers=max(1, min(count, len(jobs))),
        initializer=_start_worker,
        initargs=(_WorkerState(work, limits.current(), messages), workers_end),
        env={"TOKENIZERS_PARALLELISM": "false"},
    )
    try:
        with pool, parents_end:  # The pipe is closed first, so that the pool does not wait for unfinished jobs.
            running = {pool.submit(_run_job, job) for job in jobs}
            while running:
                finished, running = wait(running, timeout=_POLL_SECONDS)
                while not messages.empty():
                    yield messages.get()
                for future in finished:
                    future.result()
            pool.shutdown()
    except BrokenExecutor as error:
        raise RunError("A worker process was killed. If memory ran out, lower `train.threads`.") from error


def _start_worker(state: _WorkerState, pipe_from_parent: Connection) -> None:
    global _worker_state
    _worker_state = state
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the parent decides.
    threading.Thread(target=_terminate_when_closed, args=(pipe_from_parent,), daemon=True).start()


def _terminate_when_closed(pipe_from_parent: Connection) -> None:
    """Ends this worker once its parent has closed the pipe or died. On SIGTERM, a worker removes its partial files."""
    with suppress(EOFError):
        pipe_from_parent.recv()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _run_job(job: Any) -> None:
    with limits.limited(**asdict(_worker_state.file_limits)):
        for message in _worker_state.work(job):
            _worker_state.messages.put(message)
