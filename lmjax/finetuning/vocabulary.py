"""Tables of word vectors, and their extension by the words of a task's training texts."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import AnyArray
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.static_config import VectorsConfig
from lmjax.tasks.base.task import Task
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID, WordTokenizer, count_words

logger = logging.getLogger(__name__)

_NEW_VECTOR_STD = 0.05


@dataclass(frozen=True)
class WordTable:
    """A vector for each id of a word tokenizer."""

    vectors: Float[AnyArray, "word width"]
    tokenizer: WordTokenizer

    @classmethod
    def from_model(cls, model: Model, part: str = "encoder") -> "WordTable":
        """Returns the table that is stored in one part of a model's weights."""
        assert isinstance(model.tokenizer, WordTokenizer)
        return cls(model.weights[part]["tokens"], model.tokenizer)


def empty_word_table(width: int, lowercase: bool = True) -> WordTable:
    """Returns a table that has only the special tokens, whose vectors are zeros."""
    return WordTable(np.zeros((FIRST_WORD_ID, width), np.float32), WordTokenizer([], lowercase))


def empty_word_vectors(width: int) -> Model:
    """Returns a model of word vectors that knows no word yet."""
    table = empty_word_table(width)
    description = ModelDescription(VectorsConfig(width=width), vocab_size=len(table.vectors))
    return Model(description, table.tokenizer, {"encoder": {"tokens": table.vectors}}, "float32")


def add_task_words(table: WordTable, task: Task, examples: Iterable[Any], min_count: int, seed: int) -> WordTable:
    """Returns the table with a random vector for each new word that occurs at least `min_count` times.

    Rarer words stay unknown, so that the model learns what to do with a word that has no vector.
    """
    tokenizer = table.tokenizer
    counts = count_words(_distinct_texts(task, examples), tokenizer)
    frequent_words = [word for word, count in counts.most_common() if count >= min_count]
    word_ids = tokenizer.look_up(frequent_words)
    new_words = [word for word, word_id in zip(frequent_words, word_ids, strict=True) if word_id < FIRST_WORD_ID]
    if not (tokenizer.words or new_words):
        logger.warning(f"No word of `data` occurs {min_count} times, so none gets a vector. Lower `min_count`.")
    width = table.vectors.shape[1]
    new_vectors = np.random.default_rng(seed).normal(0, _NEW_VECTOR_STD, (len(new_words), width))
    vectors = np.concatenate([table.vectors, new_vectors], dtype=np.float32)
    return WordTable(vectors, replace(tokenizer, words=[*tokenizer.words, *new_words]))


def _distinct_texts(task: Task, examples: Iterable[Any]) -> Iterator[str]:
    """Streams each text once, so that a passage counts once however many questions it has."""
    seen_hashes = set()
    for example in examples:
        texts, _ = task.texts_and_labels(example)
        for text in texts:
            if hash(text) not in seen_hashes:
                seen_hashes.add(hash(text))
                yield text
