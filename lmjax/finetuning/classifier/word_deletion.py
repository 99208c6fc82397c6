"""Deletes random words from the training texts, so that a classifier cannot tell its few examples by one word each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lmjax.tokenizers.encoding import TokenSequence

_MIN_WORDS_LEFT = 2


def delete_words(texts: Sequence[TokenSequence], rate: float, seed: int) -> list[TokenSequence]:
    """Returns the texts without a random share of their words. A text that is given twice loses other words."""
    random = np.random.default_rng(seed)
    return [_delete_from_text(text, rate, random) for text in texts]


def _delete_from_text(text: TokenSequence, rate: float, random: np.random.Generator) -> TokenSequence:
    """Keeps every special token, and the whole of a text that would have hardly any word left."""
    is_special = text.words < 0
    words = np.unique(text.words[~is_special])
    kept_words = words[random.random(len(words)) >= rate]
    if len(kept_words) < _MIN_WORDS_LEFT:
        return text
    is_kept = is_special | np.isin(text.words, kept_words)
    kept_fields: dict[str, Any] = {
        name: value[is_kept] for name, value in vars(text).items() if isinstance(value, np.ndarray)
    }
    return replace(text, **kept_fields)
