"""Contenders that take turns, each in a process of its own, so that a busy moment slows them alike."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.workers import Worker, WorkerError

Turn = Callable[[], dict[str, Any]]
"""Does the work once, and gives its `amount`. It may give its own `seconds` and `peak_mb`, and a `score`."""

_OUTRUN = 1.3  # a peer that is this much slower than another in the trial takes no more turns


def timed(turn: Turn) -> dict[str, Any]:
    """Takes the turn, and adds its seconds and the process's peak memory to its figures."""
    start = time.perf_counter()
    found = turn()
    return {"seconds": time.perf_counter() - start, "peak_mb": _peak_mb()} | found


def summarize(turns: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The median speed of some timed turns with its range, and the largest value of each other figure."""
    speeds = sorted(turn["amount"] / turn["seconds"] for turn in turns)
    others = [name for name in turns[0] if name not in ("amount", "seconds")]
    return {
        "speed": statistics.median(speeds),
        "range": [speeds[0], speeds[-1]],
        "turns": len(turns),
        **{name: max(turn[name] for turn in turns) for name in others},
    }


def _peak_mb() -> float:
    """Of the tensors on a GPU, and else of the process."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 2**20
    if os.environ["JAX_PLATFORMS"].startswith("cuda"):
        return sys.modules["jax"].devices()[0].memory_stats()["peak_bytes_in_use"] / 2**20
    # `getrusage` would give the peak of the process that started this one, if that is higher.
    kilobytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(kilobytes) / 2**10


def command(*arguments: Any) -> tuple[str, dict[str, float]]:
    """Runs Python. Gives the last line that it printed, and its `seconds` and `peak_mb`."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    assert process.stdout
    *_, last = "", *process.stdout
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(map(str, arguments))} failed.")
    return last, {"seconds": time.perf_counter() - start, "peak_mb": usage.ru_maxrss / 2**10}


def _with_our_allocator(make: Callable[[], Turn]) -> Turn:
    """Every side gets the allocator settings of lmjax's commands."""
    from lmjax.commands.process import keep_freed_memory

    keep_freed_memory()
    return make()


class _Contender:
    def __init__(self, name: str, make: Callable[[], Turn]) -> None:
        self.name = name
        self.turns: list[dict[str, Any]] = []
        self.worker = Worker(partial(_with_our_allocator, make))

    def turn(self) -> None:
        self.worker.request(timed)
        try:
            self.turns.append(self.worker.answer())
        except WorkerError as error:
            sys.exit(f"The side '{self.name}' failed. {error}\nAll sides hold their memory at once; see --peers.")
        print(f"{self.name}: {self.turns[-1]['seconds']:.2f} s", file=sys.stderr)

    def finish(self, count: int) -> dict[str, Any]:
        self.worker.stop()
        turns = self.turns[-count:]
        compile_seconds = max(self.turns[0]["seconds"] - statistics.median(turn["seconds"] for turn in turns), 0)
        return {"name": self.name, "compile_seconds": compile_seconds, **summarize(turns)}


def contest(sides: dict[str, Callable[[], Turn]], turns: int, untimed: int = 2) -> list[dict[str, Any]]:
    """Each side's figures: lmjax's, which is given first, and then the peers' from the fastest.

    The untimed turns compile, and the last of them is the trial.
    """
    everyone = [_Contender(name, make) for name, make in sides.items()]
    try:
        return _take_turns(everyone, turns, untimed)
    finally:
        for contender in everyone:  # if one fails, the others would wait for good
            contender.worker.stop()


def _take_turns(everyone: list[_Contender], turns: int, untimed: int) -> list[dict[str, Any]]:
    ours, *peers = everyone
    for _ in range(untimed):
        for contender in everyone:
            contender.turn()
    outrun = _outrun(peers) if untimed else []
    figures = [peer.finish(1) for peer in outrun]
    peers = [peer for peer in peers if peer not in outrun]
    for _ in range(turns):
        for contender in [ours, *peers]:
            contender.turn()
    return [ours.finish(turns), *sorted([peer.finish(turns) for peer in peers] + figures, key=lambda x: -x["speed"])]


def _outrun(peers: Sequence[_Contender]) -> list[_Contender]:
    best = min((peer.turns[-1]["seconds"] for peer in peers), default=0)
    return [peer for peer in peers if peer.turns[-1]["seconds"] > _OUTRUN * best]
