"""Jobs on all cores, in fresh processes that end when this one does.

`multiprocessing` would import the user's script again in each worker, or fork JAX's threads.
"""

import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import IO, Any

from lmjax.common.errors import RunError
from lmjax.io import limits

_SECONDS_TO_END = 5


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_in_workers(work: Callable[[Any], Iterator[Any]], jobs: Sequence[Any], count: int) -> Iterator[Any]:
    """All that `work` yields for each job, as it comes. That is never None. An error in a job is raised here."""
    waiting, messages = iter(jobs), queue.SimpleQueue[Any]()

    def feed(worker: Any) -> None:
        try:
            _send(worker.stdin, (work, limits.current()))
            for job in waiting:
                _send(worker.stdin, job)
                while (message := pickle.load(worker.stdout)) is not None:
                    messages.put(message)
        except (EOFError, BrokenPipeError):
            messages.put(
                RunError(f"A worker ended with status {worker.wait()}. If memory ran out, lower `train.threads`.")
            )
        except Exception as error:
            messages.put(error)
        messages.put(None)

    command = [sys.executable, "-c", "from lmjax.io.workers import _serve; _serve()"]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TOKENIZERS_PARALLELISM": "false"}
    with ExitStack() as stack:
        running = min(count, len(jobs))
        pool = stack.enter_context(ThreadPoolExecutor(max(running, 1)))
        for _ in range(running):
            worker = subprocess.Popen(command, stdin=-1, stdout=-1, env=env, start_new_session=True)
            stack.callback(_end, worker)
            pool.submit(feed, worker)
        while running:
            if isinstance(message := messages.get(), Exception):
                raise message
            if message is None:
                running -= 1
            else:
                yield message


def _end(worker: subprocess.Popen) -> None:
    """Ends a worker with SIGTERM, on which it removes what it was writing, and waits for that."""
    with suppress(BrokenPipeError), worker:
        worker.terminate()
        with suppress(subprocess.TimeoutExpired):
            worker.wait(_SECONDS_TO_END)
        worker.kill()


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _serve() -> None:
    """Once the parent is gone, the next message to it ends this process."""
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), os.fdopen(os.dup(1), "wb") as parent:
        os.dup2(2, 1)
        work, inherited = pickle.load(sys.stdin.buffer)
        while True:
            job = pickle.load(sys.stdin.buffer)
            try:
                with limits.limited(**asdict(inherited)):
                    for message in work(job):
                        _send(parent, message)
            except Exception as error:
                _send(parent, error)
            _send(parent, None)
