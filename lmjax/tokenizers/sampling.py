"""Draws a sample of bounded size from all over a stream of texts, in one pass."""

import heapq
import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_MIN_BLOCKS = 1024
_MAX_BLOCK_SIZE = 1 << 14


class _Block(NamedTuple):
    """Some neighbouring items of the stream. Blocks compare by their priority."""

    priority: float
    position: int
    size: int
    pickled_items: bytes
    """Pickled, a block of short lines takes a fraction of the memory of its objects."""


def sample_stream(items: Iterable[T], size_of: Callable[[T], int], budget: int) -> Iterator[T]:
    """Yields items whose sizes add up to at most `budget`, in their order. A stream that fits is yielded whole.

    Short blocks of neighbouring items get a random priority from a fixed seed, and the highest priorities are kept.
    So every part of the stream has the same chance, and the same stream always gives the same sample.
    """
    rng = random.Random(0)
    heap: list[_Block] = []
    total_size = 0
    min_priority = 0.0
    block_size = min(budget // _MIN_BLOCKS, _MAX_BLOCK_SIZE)
    for position, (block_items, size) in enumerate(_group_into_blocks(items, size_of, block_size)):
        priority = rng.random()
        if priority < min_priority:
            continue
        heapq.heappush(heap, _Block(priority, position, size, pickle.dumps(block_items)))
        total_size += size
        while total_size > budget and len(heap) > 1:
            dropped = heapq.heappop(heap)
            min_priority = dropped.priority
            total_size -= dropped.size
    # Blocks are popped from the end, so that each one's memory is freed as its items are used.
    heap.sort(key=lambda block: block.position, reverse=True)
    while heap:
        yield from pickle.loads(heap.pop().pickled_items)


def utf8_size(text: str) -> int:
    """Returns the number of bytes that a text takes as UTF-8."""
    return len(text.encode(errors="replace"))


def _group_into_blocks(items: Iterable[T], size_of: Callable[[T], int], min_size: int) -> Iterator[tuple[list[T], int]]:
    block: list[T] = []
    size = 0
    for item in items:
        block.append(item)
        size += size_of(item)
        if size >= min_size:
            yield block, size
            block = []
            size = 0
    if block:
        yield block, size
