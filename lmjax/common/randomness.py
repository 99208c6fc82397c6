"""Random numbers that are pure functions of a key, such as `(seed, "mask", row_number)`.

No generator state is kept, so any row of any step can be made alone, on any host, and again after a resume.
"""

import zlib
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

_FEISTEL_ROUNDS = 4

Item = TypeVar("Item")


def bits(*key: ArrayLike | str) -> np.ndarray:
    """Returns 64 random bits for each element of the key's integers, which broadcast. Strings name a use.

    Each part of the key is mixed in by one round of SplitMix64.
    """
    state = np.zeros(1, np.uint64)
    for part in key:
        if isinstance(part, str):
            part = zlib.crc32(part.encode())
        numbers = np.atleast_1d(part).astype(np.uint64, copy=False)
        state = state + (numbers + 1) * 0x9E3779B97F4A7C15
        state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
        state = (state ^ (state >> 27)) * 0x94D049BB133111EB
        state ^= state >> 31
    return state


def uniform(*key: ArrayLike | str) -> np.ndarray:
    """Returns a random float from 0 to under 1 for each element of the key's integers."""
    return (bits(*key) >> 11) * 2.0**-53


def reservoir_sample(items: Iterable[Item], size: int) -> list[Item]:
    """Returns all the items, or a uniform sample of `size` of them that is the same every time."""
    random = np.random.default_rng(0)
    sample: list[Item] = []
    for count, item in enumerate(items, start=1):
        if count <= size:
            sample.append(item)
        elif (place := random.integers(count)) < size:
            sample[place] = item
    return sample


def permute_indices(indices: np.ndarray, size: int, keys: np.ndarray) -> np.ndarray:
    """Returns where each index lands in the random permutation of `range(size)` that its key selects.

    The permutation is never built. A Feistel network permutes a range of at most four times the size, and is applied
    again to every result that lies outside `range(size)`.
    """
    half_bits = max(1, ((size - 1).bit_length() + 1) // 2)
    half_mask = (1 << half_bits) - 1
    permuted = indices.astype(np.uint64)
    keys = np.broadcast_to(keys, indices.shape)
    pending = np.ones(permuted.shape, bool)
    while pending.any():
        left = permuted[pending] >> half_bits
        right = permuted[pending] & half_mask
        for round_number in range(_FEISTEL_ROUNDS):
            left, right = right, left ^ (bits(keys[pending], round_number, right) & half_mask)
        permuted[pending] = (left << half_bits) | right
        pending = permuted >= size
    return permuted.astype(np.int64)
