"""Contenders that take turns, each in a process of its own, so that a busy moment slows them alike."""

import multiprocessing
import os
import resource
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

Turn = Callable[[], dict[str, float]]
"""Does the work once, and gives its `amount`. It may give its own `seconds` and `peak_mb`, and a `score`."""

_OUTRUN = 1.3  # a peer that is this much slower than another in the trial takes no more turns


def _serve(make: Callable[[], Turn], pipe: Connection) -> None:
    from lmjax.cli.process import keep_freed_memory

    keep_freed_memory()
    turn = None
    while pipe.recv():
        turn = turn or make()
        start = time.perf_counter()
        found = turn()
        pipe.send({"seconds": time.perf_counter() - start, "peak_mb": _peak_mb()} | found)


def _peak_mb() -> float:
    """Of the tensors on a GPU, and else of the process."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 2**20
    if os.environ["JAX_PLATFORMS"] == "cuda":
        return sys.modules["jax"].devices()[0].memory_stats()["peak_bytes_in_use"] / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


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


class _Contender:
    def __init__(self, name: str, make: Callable[[], Turn]) -> None:
        self.name, self.turns = name, list[dict[str, float]]()
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(make, theirs))
        self.process.start()
        theirs.close()

    def turn(self) -> None:
        try:
            self.pipe.send(True)
            self.turns.append(self.pipe.recv())
        except (EOFError, ConnectionError):
            self.process.join()
            killed = self.process.exitcode == -signal.SIGKILL
            cause = "was killed, likely for memory, which all sides hold at once. Name fewer --peers"
            sys.exit(f"The side '{self.name}' {cause if killed else 'failed'}.")
        print(f"{self.name}: {self.turns[-1]['seconds']:.2f} s", file=sys.stderr)

    def finish(self, timed: int) -> dict[str, Any]:
        self.pipe.send(False)
        self.process.join()
        turns = self.turns[-timed:]
        speeds, seconds = sorted(x["amount"] / x["seconds"] for x in turns), [x["seconds"] for x in turns]
        return {
            "name": self.name,
            "speed": statistics.median(speeds),
            "range": [speeds[0], speeds[-1]],
            "turns": len(turns),
            "compile_seconds": max(self.turns[0]["seconds"] - statistics.median(seconds), 0),
            **{name: max(x[name] for x in turns) for name in turns[0] if name not in ("amount", "seconds")},
        }


def contest(sides: dict[str, Callable[[], Turn]], turns: int, untimed: int = 2) -> list[dict[str, Any]]:
    """Each side's figures: lmjax's, which is given first, and then the peers' from the fastest.

    The untimed turns compile, and the last of them is the trial.
    """
    everyone = [_Contender(name, make) for name, make in sides.items()]
    try:
        return _take_turns(everyone, turns, untimed)
    finally:
        for contender in everyone:  # if one fails, the others would wait for good
            contender.process.kill()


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
