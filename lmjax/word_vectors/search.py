"""Looking up word vectors, and finding the nearest words by cosine."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from jaxtyping import Float

from lmjax.common.errors import UserError, require

Term = tuple[int, str]
"""One term of a sum of words, such as king-man+woman: its sign, 1 or -1, and its word."""

_MAX_SPELLING_CANDIDATES = 300_000
_OPERATOR_OR_END = re.compile(r"(?<=.)[+-](?=.)|\Z")


class WordVectors:
    """Words, commonest first, and their vectors. A word is looked up as written, then in lower case."""

    __iter__ = None

    def __init__(self, words: Sequence[str], matrix: Float[np.ndarray, "word width"]) -> None:
        self.words = words
        self.matrix = matrix

    def __repr__(self) -> str:
        return f"<lmjax.WordVectors: {len(self.words):,} words x {self.matrix.shape[1]}>"

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self._find_row(word) is not None

    def __getitem__(self, word: str) -> np.ndarray:
        return self.matrix[self._require_row(word)]

    def similarity(self, first: str, second: str) -> float:
        """Returns the cosine of two words' vectors."""
        return float(normalize(self[first]) @ normalize(self[second]))

    def neighbors(self, word: str, top_k: int = 8) -> list[tuple[str, float]]:
        """Returns the nearest other words with their cosines, nearest first."""
        return nearest_words(self, [(1, word)], top_k)

    def analogy(self, a: str, b: str, c: str, top_k: int = 8) -> list[tuple[str, float]]:
        """Answers "`a` is to `b` as `c` is to what?" with the other words nearest to b - a + c."""
        return nearest_words(self, [(1, b), (-1, a), (1, c)], top_k)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}

    @cached_property
    def _norms(self) -> np.ndarray:
        return _safe_norms(self.matrix)

    def _find_row(self, word: str) -> int | None:
        for cased in (word, word.lower()):
            for spelling in (cased, unicodedata.normalize("NFC", cased), unicodedata.normalize("NFD", cased)):
                if spelling in self._rows:
                    return self._rows[spelling]
        return None

    def _require_row(self, word: str) -> int:
        require(isinstance(word, str), f"Give one word, not {word!r:.60}.")
        row = self._find_row(word)
        if row is None:
            hint = _unknown_word_hint(word, self.words[:_MAX_SPELLING_CANDIDATES])
            raise UserError(f"{word!r} is not among the model's {len(self.words):,} words. {hint}")
        return row


def normalize(vectors: Float[np.ndarray, "*batch width"]) -> Float[np.ndarray, "*batch width"]:
    """Scales each vector to length 1. A vector of zeros stays zeros."""
    return vectors / _safe_norms(vectors)[..., None]


def query_vector(vectors: WordVectors, terms: Sequence[Term]) -> Float[np.ndarray, " width"]:
    """Returns the signed sum of the words' unit vectors, scaled to length 1."""
    return normalize(np.sum([sign * normalize(vectors[word]) for sign, word in terms], axis=0))


def nearest_words(
    vectors: WordVectors, terms: Sequence[Term], top_k: int, limit: int | None = None
) -> list[tuple[str, float]]:
    """Returns the words nearest to a sum, with their cosines, among the first `limit`. It omits the sum's own words."""
    require(top_k > 0, f"top_k must be positive, not {top_k}.")
    cosines = vectors.matrix[:limit] @ query_vector(vectors, terms) / vectors._norms[:limit]
    query_rows = {vectors._require_row(word) for _, word in terms}
    best_rows = np.argsort(-cosines, kind="stable")[: top_k + len(query_rows)].tolist()
    return [(vectors.words[row], float(cosines[row])) for row in best_rows if row not in query_rows][:top_k]


def parse_sum(vectors: WordVectors, query: str) -> list[Term]:
    """Returns the terms of a query such as king-man+woman. A query without a plus sign is one word."""
    if query in vectors or "+" not in query.strip("+"):
        return [(1, query)]
    terms = []
    sign = 1
    rest = query
    while True:
        # A word may itself hold a hyphen, so each term is the longest known word.
        ends = [match.start() for match in _OPERATOR_OR_END.finditer(rest)]
        known_ends = [end for end in ends if rest[:end].strip() in vectors]
        end = max(known_ends, default=ends[0])
        terms.append((sign, rest[:end].strip()))
        if end == len(rest):
            return terms
        sign = {"+": 1, "-": -1}[rest[end]]
        rest = rest[end + 1 :]


def _safe_norms(vectors: np.ndarray) -> np.ndarray:
    """Returns each vector's length, with 1 in place of 0. Unlike `np.linalg.norm`, it does not copy the vectors."""
    norms = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return np.where(norms > 0, norms, 1)


def _unknown_word_hint(word: str, words: Sequence[str]) -> str:
    candidates = {other.lower(): other for other in reversed(words) if abs(len(other) - len(word)) <= 2}
    matches = difflib.get_close_matches(word.lower(), candidates, 5, cutoff=0.7)
    if matches:
        hint = f"Near spellings: {', '.join(candidates[match] for match in matches)}."
    else:
        hint = "None is spelled like it; try a commoner word."
    if "-" in word.strip("-"):
        hint += " A sum needs a plus sign, as in king-man+woman."
    return hint
