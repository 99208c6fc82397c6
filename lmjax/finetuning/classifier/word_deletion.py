"""Deletes random words from the training texts, so that a classifier cannot tell its few examples by one word each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lmjax.tokenizers.encoding import TokenSequence

_MIN_WORDS_LEFT = 2


@dataclass(frozen=True)
class WordDeletion:
    """Deletes a share of the words. It spares special tokens, a prompt, and a text that would have hardly any left."""

    rate: float
    seed: int
    prompt_length: int = 0
    """The number of tokens at the start of each text that belong to an embedder's prompt."""

    def apply(self, texts: Sequence[TokenSequence]) -> list[TokenSequence]:
        """Returns the shortened texts. A text that is given twice loses other words each time."""
        random = np.random.default_rng(self.seed)
        return [self._shorten(text, random) for text in texts]

    def _shorten(self, text: TokenSequence, random: np.random.Generator) -> TokenSequence:
        is_spared = (text.words < 0) | (np.arange(len(text.ids)) < self.prompt_length)
        words = np.unique(text.words[~is_spared])
        kept_words = words[random.random(len(words)) >= self.rate]
        if len(kept_words) < _MIN_WORDS_LEFT:
            return text
        is_kept = is_spared | np.isin(text.words, kept_words)
        arrays = {name: value for name, value in vars(text).items() if isinstance(value, np.ndarray)}
        kept_fields: dict[str, Any] = {name: array[is_kept] for name, array in arrays.items()}
        return replace(text, **kept_fields)
