"""Converts between entities, as spans of words, and the tags that spell them; and scores entities by their F1."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import product
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool

from lmjax.metrics.classification import precision_recall_f1

Entity = tuple[int, int, str]
"""The first word, the word after the last, and the type."""
Scheme = Literal["iob1", "iob2", "bioes"]
"""A tagging scheme. IOB2 begins every entity with B, and IOB1 only one that directly follows one of the same type.

BIOES is IOB2 with E on an entity's last word, and S on an entity of one word.
"""

# A tag's role is its place in its entity: begin, inside, end or single. BILOU writes the last two as L and U.
_ROLE_BY_PREFIX = {"B-": "B", "I-": "I", "E-": "E", "S-": "S", "L-": "E", "U-": "S"}


def to_entities(tags: Iterable[str]) -> list[Entity]:
    """Returns the entities in IOB1, IOB2, BIOES or BILOU tags. As in conlleval, a stray I or E starts an entity."""
    entities: list[Entity] = []
    previous_tag = "O"
    for word, tag in enumerate(tags):
        if _continues(previous_tag, tag):
            start, _, entity_type = entities.pop()
            entities.append((start, word + 1, entity_type))
        elif tag != "O":
            _, entity_type = _split_tag(tag)
            entities.append((word, word + 1, entity_type))
        previous_tag = tag
    return entities


def to_tags(entities: Iterable[Entity], length: int, scheme: Scheme) -> list[str]:
    """Returns the tags of a sentence of `length` words, whose entities must not overlap."""
    tags = ["O"] * length
    previous_end = 0
    for entity in sorted(entities):
        start, end, entity_type = entity
        if not previous_end <= start < end <= length:
            raise ValueError(f"the entity {tuple(entity)} is empty, overlaps another or exceeds the {length} words")
        tags[start:end] = [f"I-{entity_type}"] * (end - start)
        if scheme != "iob1" or (start > 0 and _continues(tags[start - 1], tags[start])):
            tags[start] = f"B-{entity_type}"
        if scheme == "bioes":
            last_role = "S" if end - start == 1 else "E"
            tags[end - 1] = f"{last_role}-{entity_type}"
        previous_end = end
    return tags


def is_chunked(tags: Iterable[str]) -> bool:
    """Returns whether the tags spell entities with prefixes such as B-, unlike parts of speech for instance."""
    entity_tags = set(tags) - {"O"}
    return bool(entity_tags) and all(tag[:2] in _ROLE_BY_PREFIX for tag in entity_tags)


def scheme_labels(types: Iterable[str], scheme: Scheme) -> tuple[str, ...]:
    """Returns "O", and then the tags of each type, with the types in alphabetical order."""
    roles = "BIES" if scheme == "bioes" else "BI"
    return ("O", *(f"{role}-{entity_type}" for entity_type, role in product(sorted(set(types)), roles)))


def allowed_transitions(labels: Sequence[str], scheme: Scheme) -> Bool[np.ndarray, "previous next"]:
    """Returns which label may follow which. One more index, the last, stands for the sentence's boundary."""
    states = [*labels, "O"]
    allowed = [_may_follow(previous_tag, tag, scheme) for previous_tag, tag in product(states, states)]
    return np.array(allowed).reshape(len(states), len(states))


def entity_scores(gold: Sequence[Collection[Entity]], predicted: Sequence[Collection[Entity]]) -> dict[str, Any]:
    """Returns the precision, recall and F1 of exact matches over all sentences, and under "classes" for each type."""
    correct = [set(true) & set(chosen) for true, chosen in zip(gold, predicted, strict=True)]
    num_correct = _count_types(correct)
    num_predicted = _count_types(predicted)
    num_gold = _count_types(gold)
    scores_by_type = {}
    for entity_type in sorted(num_gold | num_predicted):
        scores = precision_recall_f1(num_correct[entity_type], num_predicted[entity_type], num_gold[entity_type])
        scores_by_type[entity_type] = scores | {"support": num_gold[entity_type]}
    overall = precision_recall_f1(num_correct.total(), num_predicted.total(), num_gold.total())
    return {**overall, "classes": scores_by_type}


def _count_types(sentences: Iterable[Collection[Entity]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for entities in sentences:
        for _, _, entity_type in set(entities):
            counts[entity_type] += 1
    return counts


def _split_tag(tag: str) -> tuple[str, str]:
    """Returns a tag's role, in BIOES's letters, and its type. A bare type is inside an entity."""
    if tag == "O":
        return "O", ""
    if tag[:2] in _ROLE_BY_PREFIX:
        return _ROLE_BY_PREFIX[tag[:2]], tag[2:]
    return "I", tag


def _continues(previous_tag: str, tag: str) -> bool:
    """Returns whether two neighbouring tags belong to one entity."""
    previous_role, previous_type = _split_tag(previous_tag)
    role, entity_type = _split_tag(tag)
    return previous_role in "BI" and role in "IE" and previous_type == entity_type


def _may_follow(previous_tag: str, tag: str, scheme: Scheme) -> bool:
    previous_role, previous_type = _split_tag(previous_tag)
    role, entity_type = _split_tag(tag)
    if scheme == "iob1":
        return role != "B" or previous_type == entity_type
    if role in "IE" or (scheme == "bioes" and previous_role in "BI"):
        return _continues(previous_tag, tag)
    return True
