"""Makes an iterator's items before they are asked for. An error is still raised after the items before it."""

import contextvars
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_END = object()
_JOIN_SECONDS = 5  # A thread that is blocked, such as on a pipe, is abandoned after this long.


def prefetch_on_thread(items: Iterable[T], is_last: Callable[[T], bool] | None = None) -> Generator[T, None, None]:
    """Yields the items, and makes each next one on a thread while the caller works on the one before.

    The thread sees the caller's context variables. If the caller stops early, it waits a few seconds for the thread.
    No thread is started after an item of which `is_last` is true.
    """
    iterator = iter(items)
    context = contextvars.copy_context()
    outcomes: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def make_next() -> None:
        try:
            outcomes.put((context.run(next, iterator, _END), None))
        except BaseException as error:
            outcomes.put((None, error))

    # Nothing can overlap with the first item, and on this thread Ctrl-C interrupts it.
    item: Any = context.run(next, iterator, _END)
    while item is not _END:
        if is_last and is_last(item):
            yield item
            item = context.run(next, iterator, _END)  # An error may still follow.
            continue
        thread = threading.Thread(target=make_next, name="lmjax-prefetch", daemon=True)
        thread.start()
        try:
            yield item
        except GeneratorExit:
            if thread is not threading.current_thread():  # The garbage collector may close this on any thread.
                thread.join(_JOIN_SECONDS)
            raise
        item, error = outcomes.get()
        thread.join()
        if error is not None:
            raise error


def look_ahead(items: Iterable[T], count: int) -> Iterator[T]:
    """Yields each item only once `count` more have been made, or there are no more."""
    waiting: deque[T] = deque()
    try:
        for item in items:
            waiting.append(item)
            if len(waiting) > count:
                yield waiting.popleft()
    except Exception:
        yield from waiting
        raise
    yield from waiting
