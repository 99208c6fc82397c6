"""The defaults of fine-tuning with a readout."""

import math
from dataclasses import replace
from typing import NamedTuple

from lmjax.common.errors import require
from lmjax.inference.model import Model
from lmjax.models.baselines import ReadoutConfig
from lmjax.models.elmo import ElmoConfig
from lmjax.models.pooling import Pooling
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tasks.base.task import Task
from lmjax.tasks.tagging.tag import Tag
from lmjax.training.config import TrainConfig

_STEPS, _EPOCHS, _HIDDEN = 6000, (2, 30), 100


class _Kind(NamedTuple):
    pooling: Pooling
    dropout: float
    rate: float


READOUTS = {
    "bag": _Kind("sum", 0.0, 1e-3),
    "mean": _Kind("mean", 0.3, 2e-3),
    "bilstm": _Kind("max", 0.5, 4e-3),
    "reader": _Kind("max", 0.2, 3e-3),
}


def choose_readout(asked: ReadoutConfig, task: Task, model: Model) -> ReadoutConfig | None:
    """With every setting filled in. A fine-tuned model keeps its own, but for what is asked or is only for tags."""
    old, words = model.description.head, not isinstance(model.config, TransformerConfig)
    if old and old.readout and asked.kind in (None, old.readout.kind):
        alike = isinstance(old.task, Tag) == isinstance(task, Tag)
        own = old.readout if alike else replace(old.readout, characters=None, word_dropout=None)
        asked = replace(own, **{name: value for name, value in vars(asked).items() if value is not None})
    usual = words and not (old and not old.readout)
    kind = asked.kind or (("reader" if task.name in ("squad", "nq") else "bilstm") if usual else "none")
    if kind == "none":
        require(model.config.layers, "Word vectors need a readout. The simplest is `readout.kind=bag`.")
        require(replace(asked, kind=None) == ReadoutConfig(), "The `readout` settings need a `readout.kind`.")
        return None
    require(
        kind in ("bilstm", "reader") or model.config.layers or task.sees == "segments" or isinstance(task, Tag),
        f"The {kind} readout lets no word see another, which the task {task.name} needs. Use bilstm or reader.",
    )
    require(
        words or not asked.characters,
        "`readout.characters` is for word vectors and ELMo. A transformer reads subwords.",
    )
    characters = 25 * (words and kind == "bilstm" and isinstance(task, Tag))
    # A tagger that can look most names up learns too little from ELMo, which it needs for new ones.
    word_dropout = 0.35 if isinstance(model.config, ElmoConfig) and isinstance(task, Tag) else 0.1
    return replace(
        asked,
        kind=kind,
        hidden=asked.hidden or _HIDDEN,
        characters=characters if asked.characters is None else asked.characters,
        dropout=READOUTS[kind].dropout if asked.dropout is None else asked.dropout,
        word_dropout=word_dropout if asked.word_dropout is None else asked.word_dropout,
    )


def with_readout_defaults(train: TrainConfig, readout: ReadoutConfig, steps: int) -> TrainConfig:
    """A readout starts from nothing, so it wants a high rate and some thousands of steps."""
    if not (train.has_budget or train.patience):
        train = replace(train, epochs=min(max(math.ceil(_STEPS / steps), _EPOCHS[0]), _EPOCHS[1]))
    return replace(train, learning_rate=train.learning_rate or READOUTS[str(readout.kind)].rate)
