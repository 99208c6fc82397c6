"""The long-answer and short-answer F1 of Natural Questions (Kwiatkowski et al., 2019)."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from lmjax.metrics.classification import precision_recall_f1

Span = tuple[int, int]


class Annotation(Protocol):
    """One annotator's answers for one page."""

    @property
    def long(self) -> Span | None: ...
    @property
    def shorts(self) -> tuple[Span, ...]: ...
    @property
    def yes_no(self) -> str | None: ...


class Guess(Annotation, Protocol):
    """A model's answers for one page, and how sure it is of each."""

    @property
    def long_score(self) -> float: ...
    @property
    def short_score(self) -> float: ...


def nq_scores(
    golds: Sequence[Sequence[Annotation]],
    guesses: Sequence[Guess],
    long_threshold: float | None = None,
    short_threshold: float | None = None,
) -> dict[str, float]:
    """Precision, recall and F1 at the best thresholds, and the F1 (`_fixed`) at those given.

    An answer counts when its score is at least the threshold. A page has an answer when two annotators gave one, or
    its only annotator did; the answer of any annotator is then right.
    """
    long = _scores(golds, guesses, _long_answers, [guess.long_score for guess in guesses], long_threshold)
    short = _scores(golds, guesses, _short_answers, [guess.short_score for guess in guesses], short_threshold)
    return {f"long_{name}": long[name] for name in long} | {f"short_{name}": short[name] for name in short}


def _long_answers(annotation: Annotation) -> list[Hashable]:
    return [] if annotation.long is None else [annotation.long]


def _short_answers(annotation: Annotation) -> list[Hashable]:
    """Yes or no, then the set of spans. A guess that has both is judged on the first."""
    answers = (annotation.yes_no and annotation.yes_no.lower(), frozenset(annotation.shorts))
    return [answer for answer in answers if answer]


def _scores(
    golds: Sequence[Sequence[Annotation]],
    guesses: Sequence[Guess],
    answers_of: Callable[[Annotation], list[Hashable]],
    confidences: Sequence[float],
    fixed: float | None,
) -> dict[str, float]:
    answerable = 0
    given: Counter[float] = Counter()
    correct: Counter[float] = Counter()
    for annotations, guess, score in zip(golds, guesses, confidences, strict=True):
        votes = [answers for answers in map(answers_of, annotations) if answers]
        has_answer = len(votes) >= (1 if len(annotations) == 1 else 2)
        answerable += has_answer
        if guessed := answers_of(guess):
            given[float(score)] += 1
            correct[float(score)] += has_answer and any(guessed[0] in answers for answers in votes)

    best = precision_recall_f1(0, 0, answerable) | {"threshold": 0.0}
    hits = predicted = 0
    f1_fixed = 0.0
    for threshold in sorted(given, reverse=True):
        hits, predicted = hits + correct[threshold], predicted + given[threshold]
        scores = precision_recall_f1(hits, predicted, answerable)
        if scores["f1"] > best["f1"]:
            best = scores | {"threshold": threshold}
        if fixed is not None and threshold >= fixed:
            f1_fixed = scores["f1"]
    return best if fixed is None else best | {"f1_fixed": f1_fixed}
