"""Looking words up, and finding the nearest by cosine."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from lmjax.common.errors import UserError, require

Term = tuple[int, str]
"""A word of a sum, after its sign: 1 or -1."""

_MOST_SUGGESTED = 300_000  # words searched for a near spelling


class WordVectors:
    """Words, commonest first, and their vectors. A word is looked up as written, then in lower case."""

    __iter__ = None

    def __init__(self, words: Sequence[str], matrix: np.ndarray) -> None:
        self.words = words
        self.matrix = matrix
        """[word, width]"""

    def __repr__(self) -> str:
        return f"<lmjax.WordVectors: {len(self.words):,} words x {self.matrix.shape[1]}>"

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self._find(word) is not None

    def __getitem__(self, word: str) -> np.ndarray:
        return self.matrix[self._row(word)]

    def similarity(self, first: str, second: str) -> float:
        """The cosine of two words."""
        return float(normalize(self[first]) @ normalize(self[second]))

    def neighbors(self, word: str, top_k: int = 8) -> list[tuple[str, float]]:
        """The nearest other words with their cosines, nearest first."""
        return nearest_words(self, [(1, word)], top_k)

    def analogy(self, a: str, b: str, c: str, top_k: int = 8) -> list[tuple[str, float]]:
        """`a` is to `b` as `c` is to what? The other words nearest to b - a + c."""
        return nearest_words(self, [(1, b), (-1, a), (1, c)], top_k)

    @cached_property
    def _index(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}

    @cached_property
    def _lengths(self) -> np.ndarray:
        return _lengths(self.matrix)

    def _find(self, word: str) -> int | None:
        for cased in (word, word.lower()):
            for spelling in (cased, unicodedata.normalize("NFC", cased), unicodedata.normalize("NFD", cased)):
                if spelling in self._index:
                    return self._index[spelling]
        return None

    def _row(self, word: str) -> int:
        require(isinstance(word, str), f"Give one word, not {word!r:.60}.")
        if (row := self._find(word)) is None:
            near = _near_spellings(word, self.words[:_MOST_SUGGESTED])
            hint = f"Near spellings: {', '.join(near)}." if near else "None is spelled like it; try a commoner word."
            hint += " A sum needs a plus sign, as in king-man+woman." if "-" in word.strip("-") else ""
            raise UserError(f"{word!r} is not among the model's {len(self.words):,} words. {hint}")
        return row


def normalize(vectors: np.ndarray) -> np.ndarray:
    """Each vector scaled to length 1. Zeros stay zeros."""
    return vectors / _lengths(vectors)[..., None]


def query_vector(vectors: WordVectors, terms: Sequence[Term]) -> np.ndarray:
    """The sum of the words' unit vectors, as a unit vector."""
    return normalize(np.sum([sign * normalize(vectors[word]) for sign, word in terms], axis=0))


def nearest_words(
    vectors: WordVectors, terms: Sequence[Term], top_k: int, limit: int | None = None
) -> list[tuple[str, float]]:
    """The words nearest to a sum, among the first `limit`, leaving out those that were summed."""
    require(top_k > 0, f"top_k must be positive, not {top_k}.")
    cosines = vectors.matrix[:limit] @ query_vector(vectors, terms) / vectors._lengths[:limit]
    given = {vectors._row(word) for _, word in terms}
    best = np.argsort(-cosines, kind="stable")[: top_k + len(given)].tolist()
    return [(vectors.words[row], float(cosines[row])) for row in best if row not in given][:top_k]


def parse_sum(vectors: WordVectors, query: str) -> list[Term]:
    """The terms of `king-man+woman`, each the longest known word. A query without a plus sign is one word."""
    if query in vectors or "+" not in query.strip("+"):
        return [(1, query)]
    terms, sign, rest = [], 1, query
    while True:
        ends = [match.start() for match in re.finditer(r"(?<=.)[+-](?=.)|\Z", rest)]
        end = next((end for end in reversed(ends) if rest[:end].strip() in vectors), ends[0])
        terms.append((sign, rest[:end].strip()))
        if end == len(rest):
            return terms
        sign, rest = 1 if rest[end] == "+" else -1, rest[end + 1 :]


def _lengths(vectors: np.ndarray) -> np.ndarray:
    """Without a copy of the vectors, and with 1 in place of 0."""
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return np.where(lengths > 0, lengths, 1)


def _near_spellings(word: str, words: Sequence[str]) -> list[str]:
    alike = {other.lower(): other for other in reversed(words) if abs(len(other) - len(word)) <= 2}
    return [alike[match] for match in difflib.get_close_matches(word.lower(), alike, 5, cutoff=0.7)]
