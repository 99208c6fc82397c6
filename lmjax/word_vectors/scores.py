"""Word vectors against people's similarity ratings and against analogies, scored as gensim does.

Case is ignored: of the words that differ only in case, the commonest stands for all.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lmjax.data.formats.probing.word_sets import Analogy, RatedPair
from lmjax.metrics.classification import pearson, percent, spearman
from lmjax.word_vectors.search import WordVectors, normalize

_TRIES = 5  # gensim looks no further for an answer that is not a given word in another case
_MOST_COSINES = 1 << 23


def score_similarity(vectors: WordVectors, pairs: Sequence[RatedPair], limit: int) -> dict[str, Any]:
    """Correlations over the pairs whose words are both among the first `limit`."""
    index = _caseless(vectors.words[:limit])
    known = [pair for pair in pairs if _key(pair.first) in index and _key(pair.second) in index]
    first = normalize(vectors.matrix[[index[_key(pair.first)] for pair in known]])
    second = normalize(vectors.matrix[[index[_key(pair.second)] for pair in known]])
    ratings, cosines = [pair.rating for pair in known], [x @ y for x, y in zip(first, second, strict=True)]
    correlations = {"spearman": spearman(ratings, cosines), "pearson": pearson(ratings, cosines)}
    return correlations | _coverage(len(known), len(pairs))


def score_analogies(vectors: WordVectors, sections: Mapping[str, Sequence[Analogy]], limit: int) -> dict[str, Any]:
    """Accuracy over the questions whose four words are among the first `limit`, which are also the candidates."""
    index, units = _caseless(vectors.words[:limit]), normalize(vectors.matrix[:limit])
    stand_ins = np.array([index[_key(word)] for word in vectors.words[:limit]])
    counts, step = {}, max(_MOST_COSINES // len(units), 1)
    for name, questions in sections.items():
        rows = np.array([[index.get(_key(word), -1) for word in question] for question in questions])
        rows = rows[(rows >= 0).all(axis=1)]
        batches = (rows[start : start + step] for start in range(0, len(rows), step))
        right = sum(int(np.sum(_answers(units, stand_ins, batch[:, :3]) == batch[:, 3])) for batch in batches)
        counts[name] = right, len(rows), len(questions)
    overall = _accuracy(*map(sum, zip(*counts.values(), strict=True)))
    return overall | {"sections": {name: _accuracy(*count) for name, count in counts.items()}}


def _answers(units: np.ndarray, stand_ins: np.ndarray, given: np.ndarray) -> np.ndarray:
    """For each row a, b, c: the stand-in of the word nearest to b - a + c that is none of the three."""
    a, b, c = units[given.T]
    cosines = (b - a + c) @ units.T
    np.put_along_axis(cosines, given, -np.inf, axis=1)
    best = cosines.argmax(axis=1)
    for _ in range(_TRIES - 1):
        again = np.flatnonzero((stand_ins[best][:, None] == given).any(axis=1))
        cosines[again, best[again]] = -np.inf
        best[again] = cosines[again].argmax(axis=1)
    return stand_ins[best]


def _key(word: str) -> str:
    return unicodedata.normalize("NFC", word.upper())


def _caseless(words: Sequence[str]) -> dict[str, int]:
    return {_key(words[row]): row for row in reversed(range(len(words)))}


def _accuracy(right: int, scored: int, total: int) -> dict[str, Any]:
    return {"accuracy": percent(right, scored)} | _coverage(scored, total)


def _coverage(scored: int, total: int) -> dict[str, Any]:
    return {"coverage": percent(scored, total), "examples": scored, "total": total}
