"""Cuts a text that is longer than the model into overlapping windows."""

from itertools import pairwise
from typing import NamedTuple

from lmjax.common.errors import require

_MAX_DEFAULT_OVERLAP = 128


class TokenWindow(NamedTuple):
    """A run of a text's tokens that the model reads at once."""

    tokens: slice
    """The window's place among the text's tokens."""
    owned: slice
    """Within the window, the tokens that have more context here than in any other. Their predictions are used."""


def sliding_windows(length: int, size: int, overlap: int | None = None) -> list[TokenWindow]:
    """Returns windows of at most `size` tokens over a text of `length`. Exactly one window owns each token.

    By default neighbours overlap by a third of `size`, up to 128 tokens.
    """
    if length <= size:
        return [TokenWindow(slice(0, length), slice(0, length))]
    if overlap is None:
        overlap = min(size // 3, _MAX_DEFAULT_OVERLAP)
    require(
        overlap < size,
        f"`overlap={overlap}` leaves nothing new in a window of {size} tokens. Lower it, or raise `max_length`.",
    )
    starts = range(0, length - overlap, size - overlap)
    # Ownership passes from one window to the next in the middle of their overlap.
    boundaries = [0, *(start + overlap // 2 for start in starts[1:]), length]
    windows = []
    for start, (owned_start, owned_end) in zip(starts, pairwise(boundaries), strict=True):
        tokens = slice(start, min(start + size, length))
        windows.append(TokenWindow(tokens, owned=slice(owned_start - start, owned_end - start)))
    return windows
