"""Handles SIGINT, SIGTERM and SIGHUP. Each handler lasts for one `with` block, and only in the main thread."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_TERMINATING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _SignalCollector:
    """A handler that only takes note of each signal. A second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self.received: list[int] = []

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received.append(number)


class _CleanUpHandler:
    """A handler that calls a function, and then lets the signal end the process as it would have without one."""

    def __init__(self, clean_up: Callable[[], None]) -> None:
        self.clean_up = clean_up

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.clean_up()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


@contextmanager
def collect_stop_signals() -> Iterator[list[int]]:
    """Collects SIGINT, SIGTERM and SIGHUP in a list, so that the block can stop at a point of its own choosing.

    A block inside another gets the same list. SIGHUP stays ignored under `nohup`.
    """
    handler = signal.getsignal(signal.SIGTERM)
    if not isinstance(handler, _SignalCollector) or not _is_main_thread():
        handler = _SignalCollector()
    numbers = {signal.SIGINT, signal.SIGTERM}
    numbers.update(number for number in _TERMINATING if signal.getsignal(number) is not signal.SIG_IGN)
    with _use_handler(numbers, handler):
        yield handler.received


@contextmanager
def defer_signals() -> Iterator[None]:
    """Holds back SIGINT, SIGTERM and SIGHUP until the end of the block, which must be short."""
    received: list[int] = []
    try:
        with _use_handler([signal.SIGINT, *_TERMINATING], lambda number, frame: received.append(number)):
            yield
    finally:
        for number in received:
            signal.raise_signal(number)


@contextmanager
def before_termination(clean_up: Callable[[], None]) -> Iterator[None]:
    """Calls `clean_up` if SIGTERM or SIGHUP ends the process within the block. A program's own handlers are kept."""
    numbers = [number for number in _TERMINATING if signal.getsignal(number) is signal.SIG_DFL]
    with _use_handler(numbers, _CleanUpHandler(clean_up)):
        yield


@contextmanager
def immediate_termination() -> Iterator[None]:
    """Suspends `before_termination` around a long call to compiled code, during which Python could run no handler."""
    numbers = [number for number in _TERMINATING if isinstance(signal.getsignal(number), _CleanUpHandler)]
    with _use_handler(numbers, signal.SIG_DFL):
        yield


@contextmanager
def _use_handler(numbers: Iterable[int], handler: Any) -> Iterator[None]:
    """Installs a handler for the block. In any thread but the main one, where Python forbids that, it does nothing."""
    before = {}
    if _is_main_thread():
        before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous_handler in before.items():
            signal.signal(number, previous_handler)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
