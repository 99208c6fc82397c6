"""Batch shapes that similar data sets have in common, such as the folds of a cross-validation.

A shape that fits the fullest of random batches depends on chance. Once the batches are evened out, it depends only on
the mean length of the texts, which varies little. The padding that this saves pays for a coarse choice of shapes.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from lmjax.data.batching.packing import BatchShape, round_up

_SHORTEST_ROW = 96
_SIZES_PER_DOUBLING = 6
_TOLERANCE = 1.02
"""A batch may hold this many times the mean number of tokens, so that most batches stay as they were drawn."""
_ROOM_FOR_PACKING = 1.04
_TOKENS_PER_SLOT = 4


def steady_shapes(text_lengths: np.ndarray, batch_size: int, row_multiple: int) -> Iterator[BatchShape]:
    """Yields ever larger shapes from a fixed series, starting with the first that can hold an average batch."""
    shortest_row = _SHORTEST_ROW
    if text_lengths.max() > _SHORTEST_ROW:
        shortest_row = round_up(int(text_lengths.max()), 64)
    needed_tokens = _ROOM_FOR_PACKING * min(batch_size, len(text_lengths)) * text_lengths.mean()
    for index in count():
        tokens = round(_SHORTEST_ROW * 2 ** (index / _SIZES_PER_DOUBLING))
        if tokens < shortest_row:
            continue
        rows = min(tokens // shortest_row, batch_size)
        length = round_up(-(-tokens // rows), 8)
        if row_multiple > 8:  # A fused kernel's rows are too coarse to be fitted to the batch, so their number is.
            length = round_up(shortest_row, row_multiple)
            rows = min(-(-tokens // length), batch_size)
        slots = max(length // _TOKENS_PER_SLOT, -(-batch_size // rows))
        if rows * length >= needed_tokens or rows == batch_size:  # A row for each text is always enough.
            yield BatchShape(rows, length, min(slots, batch_size))


def even_out(batches: list[np.ndarray], text_lengths: np.ndarray) -> None:
    """Swaps texts between the fullest batch and the emptiest, until all hold about the same number of tokens.

    Each batch has the indices of its texts. A last batch of fewer texts may give tokens away, but takes none.
    """
    totals = np.array([text_lengths[batch].sum() for batch in batches])
    num_whole_batches = sum(len(batch) == len(batches[0]) for batch in batches)
    limit = _TOLERANCE * totals[:num_whole_batches].mean()
    while totals.max() > limit:
        fullest = totals.argmax()
        emptiest = totals[:num_whole_batches].argmin()
        gap = totals[fullest] - totals[emptiest]
        moved_tokens = text_lengths[batches[fullest]][:, None] - text_lengths[batches[emptiest]]
        new_gaps = np.abs(gap - 2 * moved_tokens)
        if new_gaps.min() >= gap:
            return
        given, taken = np.unravel_index(new_gaps.argmin(), new_gaps.shape)
        batches[fullest][given], batches[emptiest][taken] = batches[emptiest][taken], batches[fullest][given]
        totals[fullest] -= moved_tokens[given, taken]
        totals[emptiest] += moved_tokens[given, taken]
