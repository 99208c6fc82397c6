"""Sliding windows over a text that is longer than the model."""

from itertools import pairwise
from typing import NamedTuple

from lmjax.common.errors import require


class TokenWindow(NamedTuple):
    tokens: slice
    owned: slice
    """Of the window's tokens, those that have more context here than in any other window."""


def sliding_windows(length: int, size: int, overlap: int | None = None) -> list[TokenWindow]:
    """Windows of at most `size` tokens that own each token once. By default a third overlaps, up to 128 tokens."""
    overlap = min(size // 3, 128) if overlap is None else overlap
    require(
        length <= size or overlap < size,
        f"`overlap={overlap}` leaves nothing new in a window of {size} tokens. Lower it, or raise `max_length`.",
    )
    starts = [0] if length <= size else list(range(0, length - overlap, size - overlap))
    borders = [0, *(start + overlap // 2 for start in starts[1:]), length]
    return [
        TokenWindow(slice(start, min(start + size, length)), slice(low - start, high - start))
        for start, (low, high) in zip(starts, pairwise(borders), strict=True)
    ]
