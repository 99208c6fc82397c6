"""Word vectors fitted to a task's own words."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.static_encoder import VectorsConfig
from lmjax.tasks.base.task import Task
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID, WordTokenizer, count_words

logger = logging.getLogger(__name__)

_FRESH_STD = 0.05


def as_vectors(table: Any, tokenizer: WordTokenizer) -> Model:
    description = ModelDescription(VectorsConfig(width=table.shape[1]), len(table))
    return Model(description, tokenizer, {"encoder": {"tokens": table}}, "float32")


def empty_word_vectors(width: int, lowercase: bool = True) -> Model:
    """Word vectors that know no word yet."""
    return as_vectors(np.zeros((FIRST_WORD_ID, width), np.float32), WordTokenizer([], lowercase))


def fit_vocabulary(model: Model, task: Task, examples: Iterable[Any], min_count: int, seed: int) -> Model:
    """The vectors with the task's new words after their own.

    A word without a vector gets a random one if it occurs `min_count` times. Rarer ones teach what to do without.
    """
    old = model.tokenizer
    assert isinstance(old, WordTokenizer)
    counts = count_words(_distinct_texts(task, examples), old).most_common()
    words = [word for word, _ in counts]
    new = [
        word
        for (word, count), id in zip(counts, old.look_up(words), strict=True)
        if id < FIRST_WORD_ID and count >= min_count
    ]
    if not (old.words or new):
        logger.warning(f"No word of `data` occurs {min_count} times, so none gets a vector. Lower `min_count`.")
    fresh = np.random.default_rng(seed).normal(0, _FRESH_STD, (len(new), model.config.width))
    table, tokenizer = (
        np.concatenate([model.params["tokens"], fresh], dtype=np.float32),
        replace(old, words=[*old.words, *new]),
    )
    weights = model.weights | {"encoder": {"tokens": table}}
    return Model(replace(model.description, vocab_size=len(table)), tokenizer, weights, model.dtype)


def _distinct_texts(task: Task, examples: Iterable[Any]) -> Iterator[str]:
    """So that a passage counts once, however many questions it has."""
    seen = set()
    for example in examples:
        for text in task.texts_and_labels(example)[0]:
            if hash(text) not in seen:
                seen.add(hash(text))
                yield text
