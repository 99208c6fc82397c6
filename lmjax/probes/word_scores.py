"""The tasks "similarity" and "analogy" of `lmjax evaluate`, which score word vectors."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import require
from lmjax.data.files import find_files
from lmjax.data.formats.probing.word_sets import read_analogies, read_pairs
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.registry import TABLE_FORMATS
from lmjax.inference.loading import load
from lmjax.probes.logs import log_scores
from lmjax.tasks.base.options import ReadOptions
from lmjax.word_vectors.scores import score_analogies, score_similarity

logger = logging.getLogger(__name__)


class WordTask(NamedTuple):
    """How one kind of word benchmark is read and scored."""

    read: Callable[[Path, ReadOptions, ReadingContext], Any]
    score: Callable[..., dict[str, Any]]
    """Takes the word vectors, what `read` returned, and how many of the commonest words to use."""
    data_formats: tuple[str, ...]
    default_restrict_vocab: int
    min_examples: int


def _read_ratings(path: Path, options: ReadOptions, reading: ReadingContext) -> Any:
    return read_pairs(path, options, (options.text, options.text_pair, options.label), reading)


def _read_questions(path: Path, options: ReadOptions, reading: ReadingContext) -> Any:
    return read_analogies(path, options.encoding)


WORD_TASKS = {
    "similarity": WordTask(
        _read_ratings, score_similarity, ("lines", *TABLE_FORMATS), default_restrict_vocab=300_000, min_examples=2
    ),
    "analogy": WordTask(_read_questions, score_analogies, ("lines",), default_restrict_vocab=30_000, min_examples=1),
}


def evaluate_words(
    model: str, task_name: str, data: str, restrict_vocab: int | None, options: ReadOptions
) -> dict[str, Any]:
    """Returns the scores over the rows that the vocabulary covers, and how much of the file that is."""
    task = WORD_TASKS[task_name]
    require(restrict_vocab is None or restrict_vocab > 0, "`restrict_vocab` must be positive.")
    path, *other_paths = find_files(data, "data")
    require(not other_paths, f"`data={data}` names several files. Give one.")
    formats = task.data_formats
    require(options.data_format in (None, *formats), f"`data_format` must be one of {', '.join(formats)}.")

    reading = ReadingContext()
    examples = task.read(path, options, reading)
    vectors = load(model).vectors()
    limit = restrict_vocab or task.default_restrict_vocab
    scores = task.score(vectors, examples, limit)

    vocabulary = f"the model's {len(vectors.words):,}"
    if limit < len(vectors.words):
        vocabulary = f"the model's {limit:,} commonest (`restrict_vocab`)"
    coverage = (
        f"{scores['examples']:,} of the {scores['total']:,} rows in {path} have all their words among {vocabulary}"
    )
    require(scores["examples"] >= task.min_examples, f"{coverage}, which is too few to score.")
    log_scores("section", scores.get("sections", {}), scores, [name for name in scores if name != "sections"])
    logger.info(f"{coverage}. Only those are scored.")
    reading.warn()
    return scores | {"left_out": reading.counts()}
