"""The unlabelled texts: a bounded sample of the user's files, and variants of them for when they are few."""

import hashlib
import heapq
import logging
import random
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lmjax.data.reading import ReadingContext
from lmjax.finetuning.distillation.teachers import Teacher
from lmjax.finetuning.duplicates import hash_texts
from lmjax.tasks.base.inputs import is_table
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import EmptyInput

logger = logging.getLogger(__name__)

_MAX_EXAMPLES = 300_000
_MAX_KEPT_CHARACTERS = 40_000_000
_CHARACTERS_PER_SECOND = 100_000
"""How much is read for each second of the budget. Reading then takes a few percent of it."""
_VARIANTS_PER_TEXT = 8
_SPLICED_SHARE = 0.5
_REPLACED_SHARE = 0.1
_DELETED_SHARE = 0.1


def read_sample(
    teacher: Teacher, files: Sequence[Path], options: ReadOptions, reading: ReadingContext, seconds: float, seed: int
) -> list[Any]:
    """Returns the distinct examples in a random order, or a random sample of them if they would fill the memory."""
    heap: list[tuple[int, int, Any]] = []  # The example with the lowest rank is the first to be dropped.
    ranks: set[int] = set()
    kept_characters = 0
    lowest_allowed = 0
    for example, characters in _read_within(teacher, files, options, reading, seconds * _CHARACTERS_PER_SECOND):
        digest = hashlib.blake2b(hash_texts(teacher.texts(example)), digest_size=8, salt=seed.to_bytes(8)).digest()
        rank = int.from_bytes(digest)
        if rank < lowest_allowed or rank in ranks:
            continue
        ranks.add(rank)
        heapq.heappush(heap, (rank, characters, example))
        kept_characters += characters
        while len(heap) > _MAX_EXAMPLES or (kept_characters > _MAX_KEPT_CHARACTERS and len(heap) > 1):
            dropped_rank, dropped_characters, _ = heapq.heappop(heap)
            ranks.remove(dropped_rank)
            kept_characters -= dropped_characters
            lowest_allowed = dropped_rank + 1
    return [example for _, _, example in sorted(heap)]


def _read_within(
    teacher: Teacher, files: Sequence[Path], options: ReadOptions, reading: ReadingContext, max_characters: float
) -> Iterator[tuple[Any, int]]:
    """Streams examples with their lengths. Each file may take an equal share of the characters that are left."""
    num_cut = 0
    num_read = 0
    for index, path in enumerate(files):
        limit = num_read + (max_characters - num_read) / (len(files) - index)
        for example in teacher.read(path, _options_for(path, options), reading):
            if num_read > limit:
                num_cut += 1
                break
            characters = sum(map(len, teacher.texts(example)))
            num_read += characters
            yield example, characters
    if num_cut:
        logger.warning(
            f"`data` is too large to read within `train.minutes`, so only the start of {num_cut:,} of its files is"
            " used. If they are sorted, as by topic, give a random sample of their texts."
        )


def _options_for(path: Path, options: ReadOptions) -> ReadOptions:
    """`text` may name a column of `eval_data` alone, so it does not turn a file of lines into a table."""
    without_text = replace(options, text=None)
    if options.text and not options.text.isdecimal() and not is_table(path, without_text, [options.text]):
        return without_text
    return options


def variants(teacher: Teacher, examples: Sequence[Any], held_out: Container[bytes], seed: int) -> Iterator[Any]:
    """Streams new examples for the teacher to answer, which are the same for the same seed.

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
            if all(new_texts) and new_hash not in seen and new_hash not in held_out:
                seen.add(new_hash)
                example = teacher.example_of(new_texts)
                if not isinstance(example, EmptyInput):
                    yield example
