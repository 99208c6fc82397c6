"""The text that word vectors learn from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lmjax.common.errors import UserError
from lmjax.data.corpus.token_stream import TokenStream
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID

_BLOCK = 1 << 20


@dataclass(frozen=True)
class WordCorpus:
    """Each paragraph is a document of its own, which no window crosses.

    Ids under `FIRST_WORD` are punctuation and rare words. They are taken out before windows are laid.
    """

    train: TokenStream
    held_out: TokenStream | None
    vocab_size: int
    key: str
    """Changes whenever `train` does."""
    cache: Path

    @cached_property
    def counts(self) -> np.ndarray:
        """How often each id stands in the training text; 0 for those that are no words."""
        ids, counts = self.train.ids, np.zeros(self.vocab_size, np.int64)
        for start in range(0, len(ids), _BLOCK):
            counts += np.bincount(ids[start : start + _BLOCK], minlength=self.vocab_size)
        counts[:FIRST_WORD_ID] = 0
        return counts

    def require_pairs(self) -> None:
        """Refuses a text in which no window holds two words."""
        for start in range(0, len(self.train), _BLOCK):
            places = start + np.flatnonzero(self.train.ids[start : start + _BLOCK] >= FIRST_WORD_ID)
            if (np.diff(np.searchsorted(self.train.documents, places, "right")) == 0).any():
                return
        raise UserError(
            "No paragraph of `data.train` holds two words of the vocabulary."
            " Give running text, or lower `tokenizer.min_count`."
        )
