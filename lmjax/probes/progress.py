"""A line now and then, while a probe runs."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

logger = logging.getLogger(__name__)

T = TypeVar("T")

_SECONDS = 15


def with_progress(items: Iterable[T], total: int, noun: str) -> Iterator[T]:
    last = time.monotonic()
    for done, item in enumerate(items, 1):
        if time.monotonic() - last > _SECONDS:
            last = time.monotonic()
            logger.info(f"{done:,} of {total:,} {noun}")
        yield item
