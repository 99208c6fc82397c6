"""Random numbers as pure functions of where they are used, so that any row of any step can be made alone."""

import zlib

import numpy as np
from numpy.typing import ArrayLike


def bits(*key: ArrayLike | str) -> np.ndarray:
    """64 random bits for each element of the key's broadcast integers and names (chained SplitMix64)."""
    x = np.zeros(1, np.uint64)
    for part in key:
        number = np.asarray(zlib.crc32(part.encode()) if isinstance(part, str) else part)
        x = x + (number.astype(np.uint64, copy=False).reshape(number.shape or 1) + 1) * 0x9E3779B97F4A7C15
        x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
        x = (x ^ (x >> 27)) * 0x94D049BB133111EB
        x ^= x >> 31
    return x


def uniform(*key: ArrayLike | str) -> np.ndarray:
    """Floats from 0 to under 1."""
    return (bits(*key) >> 11) * 2.0**-53


def shuffled(indices: np.ndarray, size: int, keys: np.ndarray) -> np.ndarray:
    """Where indices land in a permutation of `range(size)`, one for each key, without building the permutation.

    A Feistel network permutes a range of at most four times the size; what lands outside goes round again.
    """
    half = max(1, ((size - 1).bit_length() + 1) // 2)
    mask = (1 << half) - 1
    x, keys = indices.astype(np.uint64), np.broadcast_to(keys, indices.shape)
    outside = np.ones(x.shape, bool)
    while outside.any():
        left, right = x[outside] >> half, x[outside] & mask
        for turn in range(4):
            left, right = right, left ^ (bits(keys[outside], turn, right) & mask)
        x[outside] = (left << half) | right
        outside = x >= size
    return x.astype(np.int64)
