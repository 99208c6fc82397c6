"""Runs checks and compiles side by side, and then times one side at a time while every other process is idle.

Each job has a process of its own. This process imports neither JAX nor PyTorch, so no fault of theirs can end it.
"""

import math
import pkgutil
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from benchmarks.turns import Turn, summarize, timed
from benchmarks.workers import Worker, WorkerError

from accelerator_parts.results import Results

# Shares of the whole run's time. What is still compiling when the preparation ends is stopped.
_PREPARATION_ENDS = 0.68
_SPARE_LIMIT = 0.06


class Call:
    """A function named as "module:function", with some keyword arguments. Only the process that calls it imports it."""

    def __init__(self, name: str, **keywords: Any) -> None:
        self.name = name
        self.keywords = keywords

    def __call__(self, *arguments: Any) -> Any:
        return pkgutil.resolve_name(self.name)(*arguments, **self.keywords)


@dataclass(eq=False)
class Job:
    """A check, whose `make` returns a dict of figures. The key "error" among them means that it failed."""

    part: str
    name: str
    make: Callable[[], Any]


@dataclass(eq=False)
class Side(Job):
    """One library's side of a benchmark. `make` returns its turn, which is a function that does the timed work once.

    The side's process then calls `prepare`, `measure` and `profile` on that turn.
    """

    prepare: Callable[[Turn], None] | None = None
    measure: Callable[[Turn], dict[str, Any]] = timed
    profile: Callable[[Turn], dict[str, Any]] | None = None


@dataclass
class Row:
    """A benchmark: lmjax's side, and the PyTorch side that it is compared with."""

    ours: Side
    peer: Side | None = None
    spare: Side | None = None
    """The peer to time if the first one cannot be prepared."""


@dataclass(eq=False)
class Queue:
    """Jobs of which at most `width` run at once, each for at most `limit` seconds."""

    jobs: Iterable[Job]
    width: int
    limit: float = math.inf
    waiting: deque[Job] = field(init=False)

    def __post_init__(self) -> None:
        self.waiting = deque(self.jobs)


def _identity(value: Any) -> Any:
    return value


def _do_nothing(turn: Turn) -> None:
    pass


class Schedule:
    """Runs the jobs within `seconds`, and gives `results` a record for each, whatever becomes of it."""

    def __init__(self, results: Results, scratch: Path, seconds: float, start_method: str = "spawn") -> None:
        self.results = results
        self.scratch = scratch
        self.seconds = seconds
        self.start_method = start_method
        self.began = time.monotonic()
        self.deadline = self.began + seconds
        self.workers: dict[Job, Worker] = {}
        self.prepared_in: dict[Job, float] = {}

    def run(self, checks: list[Queue], rows: list[Row], turns: int, sides_at_once: int) -> None:
        try:
            sides = Queue([side for row in rows for side in (row.ours, row.peer) if side], sides_at_once)
            self._run_queues([sides, *checks], self.began + _PREPARATION_ENDS * self.seconds)
            spares = Queue([row.spare for row in rows if row.spare and row.peer not in self.workers], sides_at_once)
            self._run_queues([spares], time.monotonic() + _SPARE_LIMIT * self.seconds)
            for number, row in enumerate(rows):
                now = time.monotonic()
                self._time_row(row, turns, until=now + (self.deadline - now) / (len(rows) - number))
            self._run_queues(checks, self.deadline)  # those that were not done when the timing began
            for queue in (sides, spares, *checks):
                for job in queue.waiting:
                    self.results.add(job.part, job.name, {"error": "No time was left for it."})
        finally:
            for job in list(self.workers):
                self._stop(job)

    def _run_queues(self, queues: list[Queue], until: float) -> None:
        """Returns when no job is running. A side that is prepared keeps its process."""
        running: dict[Job, tuple[Queue, float]] = {}
        while True:
            for queue in queues:
                free_slots = queue.width - [job_queue for job_queue, _ in running.values()].count(queue)
                while free_slots and queue.waiting and time.monotonic() < until:
                    job = queue.waiting.popleft()
                    self._start(job)
                    running[job] = (queue, time.monotonic())
                    free_slots -= 1
            if not running:
                return
            ready = wait([self.workers[job].pipe for job in running], timeout=0.2)
            for job, (queue, started) in list(running.items()):
                seconds = time.monotonic() - started
                if self.workers[job].pipe in ready or seconds > queue.limit:
                    del running[job]
                    self._collect(job, seconds)
                elif time.monotonic() > until:
                    del running[job]
                    self._interrupt(job, queue, seconds)

    def _interrupt(self, job: Job, queue: Queue, seconds: float) -> None:
        """A check that has to make way for the timing begins again after it."""
        if isinstance(job, Side) or time.monotonic() > self.deadline:
            self._collect(job, seconds)
        else:
            self._stop(job)
            queue.waiting.appendleft(job)

    def _start(self, job: Job) -> None:
        self.workers[job] = Worker(job.make, self._log_of(job), self.start_method)
        self.workers[job].request((job.prepare or _do_nothing) if isinstance(job, Side) else _identity)

    def _collect(self, job: Job, seconds: float) -> None:
        try:
            figures = self.workers[job].answer(timeout=0)
        except WorkerError as error:
            figures = {"error": str(error)}
        else:
            if isinstance(job, Side):
                self.prepared_in[job] = seconds
                return
        self.results.add(job.part, job.name, figures | {"seconds": seconds})
        self._stop(job)

    def _time_row(self, row: Row, turns: int, until: float) -> None:
        """The sides alternate, and the first turn of each is not counted."""
        figures_by_side: dict[Side, list[dict[str, Any]]] = {}
        for side in (row.ours, row.peer, row.spare):
            if side and side in self.workers:
                figures_by_side[side] = []
        halfway = (time.monotonic() + until) / 2
        for number in range(1 + turns):
            if number > 1 and time.monotonic() > halfway:
                break
            for side in list(figures_by_side):
                try:
                    # Half the time stays for the other side, should this one hang.
                    figures_by_side[side].append(self._ask(side, side.measure, (until - time.monotonic()) / 2))
                except WorkerError as error:
                    self.results.add(side.part, side.name, {"error": str(error)})
                    self._stop(side)
                    del figures_by_side[side]
        for side, figures in figures_by_side.items():
            self.results.add(side.part, side.name, summarize(figures[1:]) | {"prepared_in": self.prepared_in[side]})
        for side in figures_by_side:
            if side.profile:
                self._profile(side, side.profile, until)
            self._stop(side)

    def _profile(self, side: Side, profile: Callable[[Turn], dict[str, Any]], until: float) -> None:
        try:
            figures = self._ask(side, profile, until - time.monotonic())
        except WorkerError as error:
            figures = {"error": str(error)}
        self.results.add("profile", side.part, figures)

    def _ask(self, side: Side, function: Callable[[Turn], dict[str, Any]], timeout: float) -> dict[str, Any]:
        self.workers[side].request(function)
        return self.workers[side].answer(max(timeout, 0))

    def _stop(self, job: Job) -> None:
        self.workers.pop(job).stop()
        self.results.keep_log(f"{job.part}: {job.name}", self._log_of(job))

    def _log_of(self, job: Job) -> Path:
        return self.scratch / f"{id(job)}.log"
