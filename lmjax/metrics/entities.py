"""Entities as spans of words, the tagging schemes that spell them, and their F1."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lmjax.metrics.classification import precision_recall_f1

Entity = tuple[int, int, str]
"""The first word, the word after the last, and the type."""
Scheme = Literal["iob1", "iob2", "bioes"]

_PREFIXES = {"B-": "B", "I-": "I", "E-": "E", "S-": "S", "L-": "E", "U-": "S"}


def to_entities(tags: Iterable[str]) -> list[Entity]:
    """Reads IOB1, IOB2, BIOES or BILOU. As in conlleval, a tag that continues nothing starts an entity."""
    entities: list[Entity] = []
    previous = "O"
    for word, tag in enumerate(tags):
        if _continues(previous, tag):
            start, _, kind = entities.pop()
            entities.append((start, word + 1, kind))
        elif tag != "O":
            entities.append((word, word + 1, _split(tag)[1]))
        previous = tag
    return entities


def to_tags(entities: Iterable[Entity], length: int, scheme: Scheme) -> list[str]:
    """The tags of a sentence of `length` words, whose entities must not overlap."""
    tags = ["O"] * length
    free = 0
    for start, end, kind in sorted(entities):
        if not free <= start < end <= length:
            raise ValueError(f"the entity {(start, end, kind)} is empty, overlaps another or leaves the {length} words")
        tags[start:end] = [f"I-{kind}"] * (end - start)
        if scheme != "iob1" or (start > 0 and _continues(tags[start - 1], tags[start])):
            tags[start] = f"B-{kind}"
        if scheme == "bioes":
            tags[end - 1] = f"S-{kind}" if end - start == 1 else f"E-{kind}"
        free = end
    return tags


def is_chunked(tags: Iterable[str]) -> bool:
    """Whether the tags spell entities, unlike parts of speech for instance."""
    inside = set(tags) - {"O"}
    return bool(inside) and all(tag[:2] in _PREFIXES for tag in inside)


def scheme_labels(types: Iterable[str], scheme: Scheme) -> tuple[str, ...]:
    """`O`, then the tags of each type, with the types in alphabetical order."""
    prefixes = "BIES" if scheme == "bioes" else "BI"
    return ("O", *(f"{prefix}-{kind}" for kind in sorted(set(types)) for prefix in prefixes))


def allowed_transitions(labels: Sequence[str], scheme: Scheme) -> NDArray[np.bool_]:
    """Which label may follow which, `[from, to]`. One more index, the last, stands for the sentence's boundary."""
    states = [*labels, "O"]
    return np.array([[_is_legal(previous, tag, scheme) for tag in states] for previous in states])


def entity_scores(gold: Sequence[Collection[Entity]], predicted: Sequence[Collection[Entity]]) -> dict[str, Any]:
    """Precision, recall and F1 of exact matches over all sentences, and under `classes` for each type."""
    correct = [set(wanted) & set(given) for wanted, given in zip(gold, predicted, strict=True)]
    hits, in_predicted, in_gold = (
        Counter(kind for sentence in sentences for _, _, kind in set(sentence))
        for sentences in (correct, predicted, gold)
    )
    types = {
        kind: precision_recall_f1(hits[kind], in_predicted[kind], in_gold[kind]) | {"support": in_gold[kind]}
        for kind in sorted(in_gold | in_predicted)
    }
    return {**precision_recall_f1(hits.total(), in_predicted.total(), in_gold.total()), "classes": types}


def _split(tag: str) -> tuple[str, str]:
    """The prefix, in BIOES's letters, and the type. A bare type is inside an entity."""
    if tag == "O":
        return "O", ""
    return (_PREFIXES[tag[:2]], tag[2:]) if tag[:2] in _PREFIXES else ("I", tag)


def _continues(previous: str, tag: str) -> bool:
    (before, previous_kind), (prefix, kind) = _split(previous), _split(tag)
    return before in "BI" and prefix in "IE" and previous_kind == kind


def _is_legal(previous: str, tag: str, scheme: Scheme) -> bool:
    (before, previous_kind), (prefix, kind) = _split(previous), _split(tag)
    if scheme == "iob1":
        return prefix != "B" or previous_kind == kind
    if prefix in "IE" or (scheme == "bioes" and before in "BI"):
        return _continues(previous, tag)
    return True
