"""Exact match and F1 by the rules of SQuAD 2.0. No gold answers, or an empty prediction, mean "no answer"."""

import math
import re
import string
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lmjax.metrics.classification import percent, precision_recall_f1

_REMOVE_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:an?|the)\b")


def answer_scores(golds: Sequence[Sequence[str]], predicted: Sequence[str]) -> dict[str, float]:
    """Returns the mean scores of all questions and, where some have no answer, of those with and without one."""
    pairs = list(zip(golds, predicted, strict=True))
    exact = np.array([_normalize(answer) in _accepted_answers(gold) for gold, answer in pairs], np.float64)
    f1 = np.array([answer_f1(gold, answer) / 100 for gold, answer in pairs])
    is_answerable = np.array([len(gold) > 0 for gold in golds], bool)
    per_question = {"exact_match": exact, "f1": f1}
    if not is_answerable.all():
        per_question |= {
            "exact_match_answerable": exact[is_answerable],
            "f1_answerable": f1[is_answerable],
            "exact_match_unanswerable": exact[~is_answerable],
        }
    return {name: percent(values.sum(), len(values)) for name, values in per_question.items()}


def answer_f1(golds: Sequence[str], predicted: str) -> float:
    """Returns the F1 of the words that a prediction shares with the closest of one question's gold answers."""
    predicted_words = _normalize(predicted)
    return max(_word_f1(gold_words, predicted_words) for gold_words in _accepted_answers(golds))


def best_threshold(golds: Sequence[Sequence[str]], spans: Sequence[str], no_answer_scores: Sequence[float]) -> float:
    """Returns the finite threshold with the best F1, for a model that abstains where its no-answer score is above it.

    `spans` holds the text of each question's best span. The threshold lies midway between two scores, or just beyond
    them all. Of equally good ones, it is the one that abstains least.
    """
    gain_of_answering: defaultdict[float, float] = defaultdict(float)
    for gold, span, score in zip(golds, spans, no_answer_scores, strict=True):
        if math.isfinite(score):
            gain_of_answering[float(score)] += answer_f1(gold, span) - answer_f1(gold, "")
    if not gain_of_answering:
        return 0.0
    scores = sorted(gain_of_answering)
    thresholds = [_midpoint(low, high) for low, high in pairwise([scores[0] - 2, *scores])]
    thresholds.append(scores[-1] + 1)
    total_gains = np.cumsum([0, *(gain_of_answering[score] for score in scores)])
    _, best = max(zip(total_gains, thresholds, strict=True))
    return best


def _midpoint(low: float, high: float) -> float:
    """Returns the number midway between two others, kept below `high` even where rounding would lift it there."""
    return min(low / 2 + high / 2, math.nextafter(high, -math.inf))


def _normalize(answer: str) -> list[str]:
    """Returns an answer's words in lower case, without punctuation and articles."""
    return _ARTICLE.sub(" ", answer.lower().translate(_REMOVE_PUNCTUATION)).split()


def _accepted_answers(golds: Sequence[str]) -> list[list[str]]:
    """Returns the gold answers that have words left once normalized, or else the empty answer alone."""
    return [words for words in map(_normalize, golds) if words] or [[]]


def _word_f1(gold: list[str], predicted: list[str]) -> float:
    if gold == predicted:
        return 100.0
    num_shared = (Counter(gold) & Counter(predicted)).total()
    return precision_recall_f1(num_shared, len(predicted), len(gold))["f1"]
