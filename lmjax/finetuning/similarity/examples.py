"""Turns labelled data into the examples that an embedder or a reranker is trained on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from lmjax.common.errors import require
from lmjax.finetuning.similarity.data import KnownMatches, SimilarityData, distinct


class Example(NamedTuple):
    """Some queries and the documents that they are compared with. Most have one query, and its positive comes first."""

    queries: Sequence[str]
    documents: Sequence[str]
    targets: Float[np.ndarray, "query document"]
    """Each query's distribution over the documents, or a scored pair's score. A NaN leaves that comparison out."""


class TrainingExamples(NamedTuple):
    """The examples of a run, and how the loss reads them."""

    examples: list[Example]
    loss: Literal["listwise", "cosent"]
    known_matches: KnownMatches | None = None
    """If it is given, a query also has all the other documents of its batch as negatives, except these."""
    versions: int = 1
    """`examples` is this many versions of the data, end to end, each with its own draws. An epoch takes one."""


def make_examples(
    data: SimilarityData, mined: Mapping[str, Sequence[str]], num_mined: int, max_versions: int, seed: int
) -> TrainingExamples:
    """Returns an example for each scored pair, or in each version for each positive pair or labelled text.

    A query gets one of the data's own negatives if it has any, and `num_mined` of those that `mined` has for it.
    """
    if data.kind == "scored_pairs":
        scored = [Example([pair.query], [pair.document], np.array([[pair.score]], np.float32)) for pair in data.pairs]
        return TrainingExamples(scored, "cosent")

    known_matches = KnownMatches(data)
    given_negatives = {query: known_matches.others(query, texts) for query, texts in data.negatives.items()}
    has_choices = data.classes or num_mined or any(len(texts) > 1 for texts in given_negatives.values())
    versions = max_versions if has_choices else 1
    random = np.random.default_rng(seed)
    examples = []
    for _ in range(versions):
        positives = data.positives
        if data.classes:
            positives = _draw_partners(data.classes, random)
        for query, documents in positives.items():
            for positive in documents:
                negatives = [
                    *_draw(given_negatives.get(query, []), 1, random),
                    *_draw(mined.get(query, []), num_mined, random),
                ]
                examples.append(_contrastive_example(query, positive, distinct(negatives)))
    require(examples, "No class of `data` has two texts to train on.")
    return TrainingExamples(examples, "listwise", known_matches, versions)


def _draw(texts: Sequence[str], count: int, random: np.random.Generator) -> list[str]:
    return [texts[index] for index in random.permutation(len(texts))[:count]]


def _draw_partners(classes: Sequence[tuple[str, str]], random: np.random.Generator) -> dict[str, list[str]]:
    """Gives each text another of its class as its positive. A text that is alone in its class gets none."""
    texts_by_label = defaultdict(list)
    for text, label in classes:
        texts_by_label[label].append(text)
    partners = defaultdict(list)
    for texts in texts_by_label.values():
        if len(texts) > 1:
            shuffled = _draw(texts, len(texts), random)
            for text, next_text in zip(shuffled, [*shuffled[1:], shuffled[0]], strict=True):
                partners[text].append(next_text)
    return partners


def _contrastive_example(query: str, positive: str, negatives: Sequence[str]) -> Example:
    targets = np.zeros((1, 1 + len(negatives)), np.float32)
    targets[0, 0] = 1
    return Example([query], [positive, *negatives], targets)
