"""Data augmentation for when the texts are few: variants of them, with words spliced, replaced or deleted."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import Any

from lmjax.finetuning.distillation.teachers.base import Teacher
from lmjax.finetuning.duplicates import hash_texts
from lmjax.tasks.base.task import EmptyInput

_VARIANTS_PER_TEXT = 8
_SPLICED_SHARE = 0.5
_REPLACED_SHARE = 0.1
_DELETED_SHARE = 0.1


def variants(teacher: Teacher, examples: Sequence[Any], held_out: Set[bytes], seed: int) -> Iterator[Any]:
    """Streams new examples that have none of the `held_out` hashes. The same seed gives the same examples.

    A variant's end may come from another text. Some words are deleted, and some replaced by other words of the data.
    """
    generator = random.Random(seed)
    words_by_example = [[text.split() for text in teacher.texts(example)] for example in examples]
    words_by_case = defaultdict(list)  # A name is then mostly replaced by a name.
    for texts in words_by_example:
        for word in (word for words in texts for word in words):
            words_by_case[word[0].isupper()].append(word)

    def vary(words: list[str], other_words: list[str]) -> str:
        if generator.random() < _SPLICED_SHARE:
            cut = generator.uniform(0.3, 0.7)
            words = words[: round(cut * len(words))] + other_words[round(cut * len(other_words)) :]
        varied = []
        for word in words:
            chance = generator.random()
            if chance < _REPLACED_SHARE:
                varied.append(generator.choice(words_by_case[word[0].isupper()]))
            elif chance >= _REPLACED_SHARE + _DELETED_SHARE:
                varied.append(word)
        return " ".join(varied)

    seen = {hash_texts(teacher.texts(example)) for example in examples}
    for _ in range(_VARIANTS_PER_TEXT):
        for texts in words_by_example:
            new_texts = list(map(vary, texts, generator.choice(words_by_example)))
            new_hash = hash_texts(new_texts)
            if not all(new_texts) or new_hash in seen:
                continue
            seen.add(new_hash)
            example = teacher.example_of(new_texts)
            if not isinstance(example, EmptyInput) and held_out.isdisjoint(teacher.hashes(example)):
                yield example
