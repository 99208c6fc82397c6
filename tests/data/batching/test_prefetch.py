import contextvars
import threading

import pytest

from lmjax.data.batching.prefetch import look_ahead, prefetch_on_thread


def test_the_next_item_is_made_meanwhile_in_the_callers_context():
    name = contextvars.ContextVar("name")
    name.set("caller")
    made = threading.Event()

    def items():
        yield "first"
        made.set()
        yield name.get(), threading.current_thread()

    found = prefetch_on_thread(items())
    assert next(found) == "first" and made.wait(60)
    ((seen, thread),) = found
    assert seen == "caller" and thread is not threading.current_thread()


@pytest.mark.parametrize("ahead", [prefetch_on_thread, lambda items: look_ahead(items, 2)])
def test_an_error_comes_after_the_items_before_it(ahead):
    found = []
    with pytest.raises(ZeroDivisionError):
        for item in ahead(6 // number for number in (3, 2, 1, 0, 6)):
            found.append(item)
    assert found == [2, 3, 6]


def test_stopping_early_closes_the_source_and_leaves_no_thread():
    events = []

    def items():
        try:
            for number in range(100):
                events.append(number)
                yield number
        finally:
            events.append("closed")

    found = prefetch_on_thread(items())
    next(found)
    found.close()
    assert events == [0, 1, "closed"]
    assert "lmjax-prefetch" not in [thread.name for thread in threading.enumerate()]
