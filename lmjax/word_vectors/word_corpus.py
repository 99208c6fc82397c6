"""The tokenized text that word vectors are learned from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Int

from lmjax.common.errors import UserError
from lmjax.data.corpus.token_stream import TokenStream
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID

_BLOCK_TOKENS = 1 << 20  # The corpus is memory-mapped, and is read this many tokens at a time.


@dataclass(frozen=True)
class WordCorpus:
    """Word ids for training and for evaluation. Each paragraph is a document, which no context window crosses.

    Ids under `FIRST_WORD` are special tokens, punctuation and rare words. They are removed before windows are formed.
    """

    train: TokenStream
    held_out: TokenStream | None
    vocab_size: int
    key: str
    """A hash that changes whenever `train` does, under which co-occurrence counts are cached."""
    cache: Path
    """The folder for cached co-occurrence counts."""

    @cached_property
    def counts(self) -> Int[np.ndarray, " vocab"]:
        """How often each id occurs in the training text. Ids that are not words count 0."""
        counts = np.zeros(self.vocab_size, np.int64)
        for start in range(0, len(self.train), _BLOCK_TOKENS):
            counts += np.bincount(self.train.ids[start : start + _BLOCK_TOKENS], minlength=self.vocab_size)
        counts[:FIRST_WORD_ID] = 0
        return counts

    def require_pairs(self) -> None:
        """Raises a `UserError` unless some paragraph holds two words."""
        for start in range(0, len(self.train), _BLOCK_TOKENS):
            word_positions = start + np.flatnonzero(self.train.ids[start : start + _BLOCK_TOKENS] >= FIRST_WORD_ID)
            paragraphs = np.searchsorted(self.train.documents, word_positions, "right")
            if (np.diff(paragraphs) == 0).any():
                return
        raise UserError(
            "No paragraph of `data.train` holds two words of the vocabulary."
            " Give running text, or lower `tokenizer.min_count`."
        )
