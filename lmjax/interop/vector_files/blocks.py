"""What the readers of the text and binary formats have in common."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmjax.common.errors import require
from lmjax.io import limits

HEADER = r"[ \t]*(\d{1,30})[ \t]+(\d{1,30})[ \t\r]*"
"""The first line of a word2vec file, which gives the number of vectors and their width."""


class VectorBlock(NamedTuple):
    """Some consecutive entries of a file."""

    positions: Sequence[int]
    """The line or the byte at which each entry starts."""
    words: Sequence[str]
    vectors: np.ndarray


def check_header(where: str, count: int, width: int) -> None:
    """Refuses a header whose numbers are impossible or beyond the limits."""
    require(width, f"{where}: the header gives the vectors a width of 0. Correct it.")
    limits.check("vocabulary", count, where, "the header's count of vectors")
    limits.check("dimension", width, where, "the header's width")


def pluralize(count: int, noun: str) -> str:
    """Returns words such as "1 vector" or "2,000 vectors"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"
