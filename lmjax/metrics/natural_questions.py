"""The long-answer and short-answer F1 of Natural Questions (Kwiatkowski et al., 2019)."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from lmjax.metrics.classification import precision_recall_f1

Span = tuple[int, int]


class Annotation(Protocol):
    """One annotator's answers for one page: a long answer, and short answers or else a yes or no."""

    @property
    def long(self) -> Span | None: ...
    @property
    def shorts(self) -> tuple[Span, ...]: ...
    @property
    def yes_no(self) -> str | None: ...


class Prediction(Annotation, Protocol):
    """A model's answers for one page, and its confidence in each."""

    @property
    def long_score(self) -> float: ...
    @property
    def short_score(self) -> float: ...


def nq_scores(
    golds: Sequence[Sequence[Annotation]],
    predictions: Sequence[Prediction],
    long_threshold: float | None = None,
    short_threshold: float | None = None,
) -> dict[str, float]:
    """Returns precision, recall and F1 at the best thresholds, and as "f1_fixed" the F1 at any threshold given.

    An answer counts when its score is at least the threshold. A page has an answer when two annotators gave one, or
    its only annotator did; the answer of any annotator is then right.
    """
    long_confidences = [prediction.long_score for prediction in predictions]
    short_confidences = [prediction.short_score for prediction in predictions]
    long_scores = _score_answers(golds, predictions, _long_answers, long_confidences, long_threshold)
    short_scores = _score_answers(golds, predictions, _short_answers, short_confidences, short_threshold)
    scores = {f"long_{name}": value for name, value in long_scores.items()}
    return scores | {f"short_{name}": value for name, value in short_scores.items()}


def _long_answers(annotation: Annotation) -> list[Hashable]:
    if annotation.long is None:
        return []
    return [annotation.long]


def _short_answers(annotation: Annotation) -> list[Hashable]:
    """Returns the yes or no, and then the set of spans. A prediction that has both is judged on the first."""
    answers: list[Hashable] = []
    if annotation.yes_no:
        answers.append(annotation.yes_no.lower())
    if annotation.shorts:
        answers.append(frozenset(annotation.shorts))
    return answers


def _score_answers(
    golds: Sequence[Sequence[Annotation]],
    predictions: Sequence[Prediction],
    answers_of: Callable[[Annotation], list[Hashable]],
    confidences: Sequence[float],
    fixed_threshold: float | None,
) -> dict[str, float]:
    """Scores one kind of answer, long or short, which `answers_of` takes from an annotation or a prediction."""
    num_answerable = 0
    predicted_by_confidence: Counter[float] = Counter()
    correct_by_confidence: Counter[float] = Counter()
    for annotations, prediction, confidence in zip(golds, predictions, confidences, strict=True):
        gold_answers = [answers for answers in map(answers_of, annotations) if answers]
        min_votes = 1 if len(annotations) == 1 else 2
        is_answerable = len(gold_answers) >= min_votes
        if is_answerable:
            num_answerable += 1
        predicted_answers = answers_of(prediction)
        if predicted_answers:
            predicted_by_confidence[float(confidence)] += 1
            if is_answerable and any(predicted_answers[0] in answers for answers in gold_answers):
                correct_by_confidence[float(confidence)] += 1

    best = precision_recall_f1(0, 0, num_answerable) | {"threshold": 0.0}
    f1_fixed = 0.0
    num_correct = 0
    num_predicted = 0
    for threshold in sorted(predicted_by_confidence, reverse=True):
        num_correct += correct_by_confidence[threshold]
        num_predicted += predicted_by_confidence[threshold]
        scores = precision_recall_f1(num_correct, num_predicted, num_answerable)
        if scores["f1"] > best["f1"]:
            best = scores | {"threshold": threshold}
        if fixed_threshold is not None and threshold >= fixed_threshold:
            f1_fixed = scores["f1"]
    if fixed_threshold is None:
        return best
    return best | {"f1_fixed": f1_fixed}
