"""Scoring word vectors on similarity ratings and on analogies, as gensim does.

Case is ignored: of the words that differ only in case, the commonest stands for all.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from lmjax.data.formats.probing.word_sets import Analogy, RatedPair
from lmjax.metrics.classification import pearson, percent, spearman
from lmjax.word_vectors.search import WordVectors, normalize

_MAX_CANDIDATES = 5  # gensim looks no further for an answer that is not one of the question's words in another case.
_MAX_COSINES_PER_BATCH = 1 << 23
_UNKNOWN = -1


def score_similarity(vectors: WordVectors, pairs: Sequence[RatedPair], limit: int) -> dict[str, Any]:
    """Returns the correlations of cosines with ratings, over the pairs whose words are both among the first `limit`."""
    rows = _rows_by_folded_word(vectors.words[:limit])
    known = [pair for pair in pairs if _fold_case(pair.first) in rows and _fold_case(pair.second) in rows]
    first = normalize(vectors.matrix[[rows[_fold_case(pair.first)] for pair in known]])
    second = normalize(vectors.matrix[[rows[_fold_case(pair.second)] for pair in known]])
    ratings = [pair.rating for pair in known]
    cosines = [x @ y for x, y in zip(first, second, strict=True)]
    correlations = {"spearman": spearman(ratings, cosines), "pearson": pearson(ratings, cosines)}
    return correlations | _coverage(len(known), len(pairs))


def score_analogies(vectors: WordVectors, sections: Mapping[str, Sequence[Analogy]], limit: int) -> dict[str, Any]:
    """Returns the accuracy over the questions whose four words are among the first `limit`, the candidate answers."""
    words = vectors.words[:limit]
    rows = _rows_by_folded_word(words)
    canonical_rows = np.array([rows[_fold_case(word)] for word in words])
    unit_vectors = normalize(vectors.matrix[:limit])
    batch_size = max(_MAX_COSINES_PER_BATCH // len(words), 1)

    section_scores = {}
    total_correct = 0
    for name, section in sections.items():
        questions = np.array([_question_rows(question, rows) for question in section])
        questions = questions[(questions != _UNKNOWN).all(axis=1)]
        correct = 0
        for start in range(0, len(questions), batch_size):
            batch = questions[start : start + batch_size]
            answers = _answer_analogies(unit_vectors, canonical_rows, batch[:, :3])
            correct += int(np.sum(answers == batch[:, 3]))
        section_scores[name] = _accuracy(correct, len(questions), len(section))
        total_correct += correct

    total_scored = sum(scores["examples"] for scores in section_scores.values())
    total = sum(map(len, sections.values()))
    return _accuracy(total_correct, total_scored, total) | {"sections": section_scores}


def _question_rows(question: Analogy, rows: Mapping[str, int]) -> list[int]:
    return [rows.get(_fold_case(word), _UNKNOWN) for word in question]


def _answer_analogies(
    unit_vectors: Float[np.ndarray, "word width"],
    canonical_rows: Int[np.ndarray, " word"],
    questions: Int[np.ndarray, "question 3"],
) -> Int[np.ndarray, " question"]:
    """Returns, for each question a, b, c, the word nearest to b - a + c that is none of the three.

    `canonical_rows` maps each word to the commonest word that differs from it only in case.
    """
    a, b, c = unit_vectors[questions.T]
    cosines = (b - a + c) @ unit_vectors.T
    np.put_along_axis(cosines, questions, -np.inf, axis=1)
    best = cosines.argmax(axis=1)
    for _ in range(_MAX_CANDIDATES - 1):
        rejected = np.flatnonzero((canonical_rows[best][:, None] == questions).any(axis=1))
        cosines[rejected, best[rejected]] = -np.inf
        best[rejected] = cosines[rejected].argmax(axis=1)
    return canonical_rows[best]


def _fold_case(word: str) -> str:
    return unicodedata.normalize("NFC", word.upper())


def _rows_by_folded_word(words: Sequence[str]) -> dict[str, int]:
    """Maps each case-folded word to the first row that has it."""
    return {_fold_case(words[row]): row for row in reversed(range(len(words)))}


def _accuracy(correct: int, scored: int, total: int) -> dict[str, Any]:
    return {"accuracy": percent(correct, scored)} | _coverage(scored, total)


def _coverage(scored: int, total: int) -> dict[str, Any]:
    return {"coverage": percent(scored, total), "examples": scored, "total": total}
