"""Reads a random sample of the unlabelled texts, within limits of time and memory."""

import hashlib
import heapq
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lmjax.data.reading import ReadingContext
from lmjax.finetuning.distillation.teachers.base import Teacher
from lmjax.finetuning.duplicates import hash_texts
from lmjax.tasks.base.inputs import is_table
from lmjax.tasks.base.options import ReadOptions

logger = logging.getLogger(__name__)

_MAX_EXAMPLES = 300_000
_MAX_KEPT_CHARACTERS = 40_000_000
_CHARACTERS_PER_SECOND = 100_000
"""How much is read for each second of the budget. Reading then takes a few percent of it."""


def read_sample(
    teacher: Teacher, files: Sequence[Path], options: ReadOptions, reading: ReadingContext, seconds: float, seed: int
) -> list[Any]:
    """Returns the distinct examples in a random order, or a random sample of them if they would fill the memory."""
    # An example's rank is a seeded hash of its texts, so duplicates share one. The highest ranks are kept.
    heap: list[tuple[int, int, Any]] = []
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
    num_cut_files = 0
    characters_read = 0
    for index, path in enumerate(files):
        limit = characters_read + (max_characters - characters_read) / (len(files) - index)
        for example in teacher.read(path, _options_for(path, options), reading):
            if characters_read > limit:
                num_cut_files += 1
                break
            characters = sum(map(len, teacher.texts(example)))
            characters_read += characters
            yield example, characters
    if num_cut_files:
        logger.warning(
            f"`data` is too large to read within `train.minutes`, so only the start of {num_cut_files:,} of its"
            " files is used. If they are sorted, as by topic, give a random sample of their texts."
        )


def _options_for(path: Path, options: ReadOptions) -> ReadOptions:
    """`text` may name a column of `eval_data` alone, so it does not turn a file of lines into a table."""
    without_text = replace(options, text=None)
    if options.text and not options.text.isdecimal() and not is_table(path, without_text, [options.text]):
        return without_text
    return options
