"""Draws a sample of bounded size from all over a stream of texts, in one pass."""

import heapq
import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_FEWEST_BLOCKS = 1024
_LARGEST_BLOCK = 1 << 14


def sample_stream(items: Iterable[T], size_of: Callable[[T], int], budget: int) -> Iterator[T]:
    """Gives items whose sizes add up to at most `budget`, in their order. A stream that fits is given whole.

    Short blocks of neighbouring items get a random priority from a fixed seed, and the highest priorities are kept.
    So every part of the stream has the same chance, and the same stream always gives the same sample.
    """
    priorities = random.Random(0)
    kept: list[tuple[float, int, int, bytes]] = []  # a heap of each block's priority, position, size and items
    total = 0
    lowest_priority = 0.0
    block_size = min(budget // _FEWEST_BLOCKS, _LARGEST_BLOCK)
    for position, (block, size) in enumerate(_blocks(items, size_of, block_size)):
        priority = priorities.random()
        if priority < lowest_priority:
            continue
        # Pickled, a block of short lines takes a fraction of the memory of its objects.
        heapq.heappush(kept, (priority, position, size, pickle.dumps(block)))
        total += size
        while total > budget and len(kept) > 1:
            lowest_priority, _, dropped_size, _ = heapq.heappop(kept)
            total -= dropped_size
    kept.sort(key=lambda entry: entry[1], reverse=True)
    while kept:
        yield from pickle.loads(kept.pop()[-1])


def utf8_size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _blocks(items: Iterable[T], size_of: Callable[[T], int], least_size: int) -> Iterator[tuple[list[T], int]]:
    block: list[T] = []
    size = 0
    for item in items:
        block.append(item)
        size += size_of(item)
        if size >= least_size:
            yield block, size
            block = []
            size = 0
    if block:
        yield block, size
