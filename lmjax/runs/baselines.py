"""Fine-tuning with a readout: its defaults, and word vectors fitted to the task's own words."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lmjax.errors import require
from lmjax.models.baselines import ReadoutConfig
from lmjax.models.readout import Pooling
from lmjax.models.vectors import VectorsConfig
from lmjax.pretrained.model import Model
from lmjax.pretrained.saved import Description
from lmjax.tasks.tag import Tag
from lmjax.tasks.task import Task
from lmjax.text.word_tokenizer import FIRST_WORD, WordTokenizer, count_words
from lmjax.training.config import TrainConfig

_STEPS, _EPOCHS = 6000, (2, 30)
_FRESH_STD = 0.05


class _Kind(NamedTuple):
    pooling: Pooling
    dropout: float
    rate: float


KINDS = {
    "bag": _Kind("sum", 0.0, 1e-3),
    "mean": _Kind("mean", 0.3, 2e-3),
    "bilstm": _Kind("max", 0.5, 4e-3),
    "reader": _Kind("max", 0.2, 3e-3),
}


def choose_readout(asked: ReadoutConfig, task: Task, model: Model) -> ReadoutConfig | None:
    """With every setting filled in. A fine-tuned model keeps its own, unless another is asked for."""
    old, words = model.description.head, isinstance(model.config, VectorsConfig)
    if asked == ReadoutConfig() and old and old.readout:
        return old.readout
    kind = asked.kind or (("reader" if task.name in ("squad", "nq") else "bilstm") if words else None)
    if kind is None:
        require(asked == ReadoutConfig(), "On a transformer, the --readout settings need --readout.kind.")
        return None
    require(words or not asked.characters, "--readout.characters is for word vectors. A transformer reads subwords.")
    characters = 25 * (words and kind == "bilstm" and isinstance(task, Tag))
    return replace(
        asked,
        kind=kind,
        characters=characters if asked.characters is None else asked.characters,
        dropout=KINDS[kind].dropout if asked.dropout is None else asked.dropout,
    )


def with_readout_defaults(train: TrainConfig, readout: ReadoutConfig, steps: int) -> TrainConfig:
    """A readout starts from nothing, so it wants a high rate and some thousands of steps."""
    if not (train.has_budget or train.patience):
        train = replace(train, epochs=min(max(math.ceil(_STEPS / steps), _EPOCHS[0]), _EPOCHS[1]))
    return replace(train, learning_rate=train.learning_rate or KINDS[str(readout.kind)].rate)


def no_vectors(width: int, lowercase: bool = True) -> Model:
    """Word vectors that know no word yet."""
    weights = {"encoder": {"tokens": np.zeros((FIRST_WORD, width), np.float32)}}
    return Model(Description(VectorsConfig(width), FIRST_WORD), WordTokenizer([], lowercase), weights, "float32")


def fit_vocabulary(model: Model, task: Task, examples: Iterable[Any], min_count: int, seed: int) -> tuple[Model, int]:
    """The vectors with the task's words first, and the number of those rows, which are all that training can reach.

    A word without a vector gets a random one if it occurs `min_count` times. Rarer ones teach what to do without.
    """
    old = model.tokenizer
    assert isinstance(old, WordTokenizer)
    counts = count_words(_distinct_texts(task, examples), old.lowercase).most_common()
    sources = old.look_up([word for word, _ in counts])
    own = [
        word if count >= min_count else old.pieces([source])[0]
        for (word, count), source in zip(counts, sources, strict=True)
        if count >= min_count or source >= FIRST_WORD
    ]
    words = list(dict.fromkeys([*own, *old.words]))
    sources = np.concatenate([np.arange(FIRST_WORD), old.look_up(words)])
    table = np.asarray(model.params["tokens"])[sources]
    fresh = FIRST_WORD + np.flatnonzero(sources[FIRST_WORD:] < FIRST_WORD)
    table[fresh] = np.random.default_rng(seed).normal(0, _FRESH_STD, (len(fresh), table.shape[1]))
    description, tokenizer = replace(model.description, vocab_size=len(table)), WordTokenizer(words, old.lowercase)
    fitted = Model(description, tokenizer, model.weights | {"encoder": {"tokens": table}}, model.dtype)
    return fitted, FIRST_WORD + len(set(own))


def _distinct_texts(task: Task, examples: Iterable[Any]) -> Iterator[str]:
    """So that a passage counts once, however many questions it has."""
    seen = set()
    for example in examples:
        for text in task.census(example)[0]:
            if hash(text) not in seen:
                seen.add(hash(text))
                yield text
