"""Scores the teacher and its students on half of the held-out data: by its labels, or by agreement with the teacher."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lmjax.common.errors import require
from lmjax.finetuning.distillation.teachers.base import Teacher
from lmjax.finetuning.distillation.teachers.head import HeadTeacher
from lmjax.finetuning.distillation.teachers.tagger import TaggerTeacher
from lmjax.finetuning.main_score import main_score
from lmjax.finetuning.similarity.data import Pair, SimilarityData
from lmjax.finetuning.similarity.held_out import held_out_pairs
from lmjax.inference.evaluation import RawAnswers
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.model import Model
from lmjax.metrics.entities import Entity, entity_scores
from lmjax.search.sts import pair_similarities
from lmjax.tasks.base.table_task import Example, TableTask
from lmjax.tasks.base.task import Answer, Task
from lmjax.tasks.classify import Classify
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tasks.tagging.passages import Passage, answer_entities

AGREEMENT = "agreement"
_NEIGHBOUR_RANKS = (1, 3, 10, 30)
"""Without labels, each text is paired with its neighbours of these ranks under the teacher, and with a random text."""


class Scorer(ABC):
    """Scores models on one half of the held-out data."""

    name: str
    """What the score is called."""
    num_examples: int

    @abstractmethod
    def score(self, model: Model) -> float:
        """Returns the model's score, out of 100."""

    def calibrate_and_score(self, student: Model) -> tuple[Model, float]:
        """Returns the student, which is calibrated on this data if it is a classifier, and its score."""
        return student, self.score(student)


class LabelScorer(Scorer):
    """Gives the task's main score on labelled examples."""

    def __init__(self, teacher: HeadTeacher, examples: Sequence[Any]) -> None:
        self._teacher = teacher
        self._examples = examples
        self._score_names = teacher.task.main_scores
        self.name = " and ".join(self._score_names)
        self.num_examples = sum(map(teacher.task.count_examples, examples))

    def score(self, model: Model) -> float:
        evaluation = self._answers(model).evaluate(model.description.task_head.task)
        return main_score(self._score_names, evaluation.scores)

    def calibrate_and_score(self, student: Model) -> tuple[Model, float]:
        evaluation = self._answers(student).tune_and_evaluate(student.description.task_head.task)
        return _with_task(student, evaluation.task), main_score(self._score_names, evaluation.scores)

    def _answers(self, model: Model) -> RawAnswers:
        return self._teacher.predictor(model).raw_answers(model.weights, self._examples, TruncationCounter())


class _LabelAgreement(LabelScorer):
    """Takes the teacher's answers as the labels."""

    def __init__(self, teacher: HeadTeacher, examples: Sequence[Example]) -> None:
        task = teacher.model.description.task_head.task
        assert isinstance(task, TableTask)
        model = teacher.model
        if isinstance(task, Classify):
            model = _with_task(model, replace(task, top_k=0))
        answers = _predict(teacher, model, examples)
        labels = [answer[task.answer_keys[0]] for answer in answers]
        if isinstance(task, MultiLabel):
            require(
                any(labels), "The teacher gives no held-out text a label. Give `data` like its own, or `eval_data`."
            )
            labels = list(map(json.dumps, labels))
        super().__init__(teacher, _with_labels(examples, labels))
        self.name = AGREEMENT
        self._calibration_examples = None
        if isinstance(task, Classify):
            self._score_names = ("accuracy",)
            if task.held_out_curve:
                self._calibration_examples = _with_labels(examples, _sample_labels(answers))

    def calibrate_and_score(self, student: Model) -> tuple[Model, float]:
        """A classifier is calibrated on labels that are sampled from the teacher's own calibrated probabilities.

        The teacher's argmax labels would make the student as sure as if the teacher were never wrong. Any other student
        keeps the teacher's calibration, which suits the logits that it has learned.
        """
        answers = self._answers(student)
        task = student.description.task_head.task
        score = main_score(self._score_names, answers.evaluate(task).scores)
        if self._calibration_examples:
            student = _with_task(student, answers._replace(examples=self._calibration_examples).tune(task))
        return student, score


class _EntityAgreement(Scorer):
    """Gives the F1 of a model's entities against the teacher's. If each word has its own tag, that is the accuracy."""

    name = AGREEMENT

    def __init__(self, teacher: TaggerTeacher, passages: Sequence[Passage]) -> None:
        self._teacher = teacher
        self._passages = passages
        self._teacher_entities = self._entities(teacher.model)
        self.num_examples = len(passages)
        require(
            any(self._teacher_entities),
            "The teacher finds no entity in the held-out texts. Give `data` like its own, or `eval_data`.",
        )

    def score(self, model: Model) -> float:
        if model is self._teacher.model:
            return 100.0
        return entity_scores(self._teacher_entities, self._entities(model))["f1"]

    def _entities(self, model: Model) -> list[list[Entity]]:
        return list(map(answer_entities, _predict(self._teacher, model, self._passages)))


class SimilarityScorer(Scorer):
    """Gives an embedder's correlation with scored pairs, or the NDCG of its search."""

    def __init__(self, data: SimilarityData, num_documents: int) -> None:
        require(
            data.kind != "scored_pairs" or len({pair.score for pair in data.pairs}) > 1,
            "Half of the held-out pairs all have the same score, so they cannot score a model. Give more varied ones.",
        )
        self._held_out = held_out_pairs(data, num_documents)
        self.name = self._held_out.main_score
        self.num_examples = self._held_out.counts["examples"]

    def score(self, model: Model) -> float:
        return self._held_out.evaluate(model).scores[self._held_out.main_score]


def agreement_scorer(teacher: Teacher, examples: Sequence[Any]) -> Scorer:
    """Returns a scorer of how closely a model follows the teacher on unlabelled examples."""
    if isinstance(teacher, TaggerTeacher):
        return _EntityAgreement(teacher, examples)
    if isinstance(teacher, HeadTeacher):
        return _LabelAgreement(teacher, examples)
    texts = [example.texts[0] for example in examples]
    scorer = SimilarityScorer(SimilarityData("scored_pairs", _neighbour_pairs(teacher.model, texts)), len(texts))
    scorer.name = AGREEMENT
    scorer.num_examples = len(texts)
    return scorer


def _neighbour_pairs(model: Model, texts: Sequence[str]) -> list[Pair]:
    """Pairs each text with some that are near it and one at random, and scores each pair as the model does."""
    vectors = model.embed(texts, normalize=True)
    neighbours = np.argsort(-vectors @ vectors.T, axis=1)
    ranks = [rank for rank in _NEIGHBOUR_RANKS if rank < len(texts)]
    pairs = []
    for index, text in enumerate(texts):
        others = [*neighbours[index, ranks], index - 1]  # The texts are shuffled, so the one before is a random one.
        pairs += [(text, texts[other]) for other in others]
    return [Pair(*pair, score) for pair, score in zip(pairs, pair_similarities(model, pairs).tolist(), strict=True)]


def _predict(teacher: HeadTeacher, model: Model, examples: Sequence[Any]) -> list[Answer]:
    return [answer for _, answer in teacher.predictor(model).predict(model.weights, examples, TruncationCounter())]


def _sample_labels(answers: Sequence[Answer]) -> list[str]:
    random = np.random.default_rng(0)
    labels = []
    for answer in answers:
        scores = np.array([entry["score"] for entry in answer["top"]])
        labels.append(answer["top"][random.choice(len(scores), p=scores / scores.sum())]["label"])
    return labels


def _with_labels(examples: Sequence[Example], labels: Sequence[Any]) -> list[Example]:
    return [example._replace(label=label) for example, label in zip(examples, labels, strict=True)]


def _with_task(model: Model, task: Task) -> Model:
    description = replace(model.description, head=replace(model.description.task_head, task=task))
    return Model(description, model.tokenizer, model.weights, model.dtype)
