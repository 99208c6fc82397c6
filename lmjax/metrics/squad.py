"""Exact match and F1 by the rules of SQuAD 2.0. No gold answers, or an empty prediction, mean "no answer"."""

import math
import re
import string
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lmjax.metrics.classification import percent, precision_recall_f1

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:an?|the)\b")


def answer_scores(golds: Sequence[Sequence[str]], predicted: Sequence[str]) -> dict[str, float]:
    """The means over all questions and, where some have no answer, over each kind."""
    pairs = list(zip(golds, predicted, strict=True))
    exact = np.array([_words(answer) in _accepted(gold) for gold, answer in pairs], np.float64)
    f1 = np.array([answer_f1(gold, answer) / 100 for gold, answer in pairs])
    answerable = np.array([len(gold) > 0 for gold in golds], bool)
    shares = {"exact_match": exact, "f1": f1}
    if not answerable.all():
        shares |= {
            "exact_match_answerable": exact[answerable],
            "f1_answerable": f1[answerable],
            "exact_match_unanswerable": exact[~answerable],
        }
    return {name: percent(values.sum(), len(values)) for name, values in shares.items()}


def answer_f1(golds: Sequence[str], predicted: str) -> float:
    """The overlap in words with the closest of one question's gold answers, from 0 to 100."""
    words = _words(predicted)
    return max(_overlap(gold, words) for gold in _accepted(golds))


def best_threshold(golds: Sequence[Sequence[str]], spans: Sequence[str], no_answer_scores: Sequence[float]) -> float:
    """The finite threshold with the best F1, if one abstains where the no-answer score is above it.

    It lies midway between two scores, or just beyond them all. Of equally good ones, it is the one that abstains least.
    """
    gains: defaultdict[float, float] = defaultdict(float)
    for gold, span, score in zip(golds, spans, no_answer_scores, strict=True):
        if math.isfinite(score):
            gains[float(score)] += answer_f1(gold, span) - answer_f1(gold, "")
    if not gains:
        return 0.0
    scores = sorted(gains)
    # Rounding must not lift a threshold onto the score above it.
    between = [
        min(low / 2 + high / 2, math.nextafter(high, -math.inf)) for low, high in pairwise([scores[0] - 2, *scores])
    ]
    totals = np.cumsum([0, *(gains[score] for score in scores)])
    return max(zip(totals, [*between, scores[-1] + 1], strict=True))[1]


def _words(answer: str) -> list[str]:
    return _ARTICLE.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split()


def _accepted(golds: Sequence[str]) -> list[list[str]]:
    """The gold answers that have words left once normalized, or else the empty answer alone."""
    return [words for words in map(_words, golds) if words] or [[]]


def _overlap(gold: list[str], predicted: list[str]) -> float:
    if gold == predicted:
        return 100.0
    return precision_recall_f1((Counter(gold) & Counter(predicted)).total(), len(predicted), len(gold))["f1"]
