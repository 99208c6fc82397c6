"""The two forms of tokenized text: an `Encoding` of one text, and a `TokenSequence` that is ready for a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Int32, UInt8

OPTIONAL_FIELDS = ("spellings", "cases")
"""The fields of an `Encoding` and a `TokenSequence` that are None unless the model reads them."""


@dataclass(frozen=True)
class Encoding:
    """The tokens of one text, with no special tokens added."""

    ids: Int32[np.ndarray, " token"]
    offsets: Int32[np.ndarray, "token 2"]
    """Each token's start and end, in characters of the string that was encoded."""
    words: Int32[np.ndarray, " token"]
    """The index of each token's word, like transformers' `word_ids`. It never decreases."""
    spellings: UInt8[np.ndarray, "token byte"] | None = None
    """Each token's UTF-8 bytes, for a model that reads characters."""
    cases: UInt8[np.ndarray, " token"] | None = None
    """For a model that reads letter case: 1 if the token begins with a capital, and 2 if it also ends with one."""

    def __getitem__(self, tokens: slice | np.ndarray) -> "Encoding":
        """Returns the encoding of some of the tokens."""
        spellings = None if self.spellings is None else self.spellings[tokens]
        cases = None if self.cases is None else self.cases[tokens]
        return Encoding(self.ids[tokens], self.offsets[tokens], self.words[tokens], spellings, cases)


@dataclass(frozen=True)
class TokenSequence:
    """A text or a pair of texts as a model reads it: truncated, and with special tokens such as [CLS] added.

    The fields are those of an `Encoding`. An added token has the offsets (0, 0) and the word index -1.
    """

    ids: Int32[np.ndarray, " token"]
    token_types: Int32[np.ndarray, " token"]
    """1 for the tokens of a pair's second text and those after it, and else 0."""
    offsets: Int32[np.ndarray, "token 2"]
    words: Int32[np.ndarray, " token"]
    truncated: bool
    """Whether tokens were dropped to fit the maximum length."""
    spellings: UInt8[np.ndarray, "token byte"] | None = None
    cases: UInt8[np.ndarray, " token"] | None = None

    @classmethod
    def from_ids(cls, ids: Sequence[int]) -> "TokenSequence":
        """Returns a sequence of tokens that stand for no text."""
        length = len(ids)
        return cls(
            ids=np.array(ids, np.int32),
            token_types=np.zeros(length, np.int32),
            offsets=np.zeros((length, 2), np.int32),
            words=np.full(length, -1, np.int32),
            truncated=False,
        )

    def with_mask(self, is_masked: Bool[np.ndarray, " token"], mask_id: int) -> "TokenSequence":
        """Returns a copy with the mask token in the place of the chosen tokens, whose letter case is hidden too."""
        ids = np.where(is_masked, mask_id, self.ids)
        if self.cases is None:
            return replace(self, ids=ids)
        return replace(self, ids=ids, cases=np.where(is_masked, 0, self.cases))


def align_to_words(encoding: Encoding, words: Sequence[str], unk_id: int) -> Encoding:
    """Returns the encoding of `" ".join(words)` with indices of those words. One without a token gets `unk_id`."""
    word_lengths = np.fromiter(map(len, words), np.int32, len(words))
    word_ends = np.cumsum(word_lengths + 1, dtype=np.int32) - 1
    word_starts = word_ends - word_lengths
    # A token may begin in the blanks before its word, so its end decides which word it is in.
    word_indices = np.searchsorted(word_starts, encoding.offsets[:, 1], side="right").astype(np.int32) - 1
    offsets = np.maximum(encoding.offsets, word_starts[word_indices, None])

    words_without_tokens = np.flatnonzero(np.bincount(word_indices, minlength=len(words)) == 0)
    if not words_without_tokens.size:
        return Encoding(encoding.ids, offsets, word_indices, encoding.spellings, encoding.cases)

    positions = np.searchsorted(word_indices, words_without_tokens)
    word_offsets = np.stack([word_starts, word_ends], axis=1)

    def insert_zeros(field: np.ndarray | None) -> np.ndarray | None:
        if field is None:
            return None
        return np.insert(field, positions, 0, axis=0)

    return Encoding(
        ids=np.insert(encoding.ids, positions, unk_id),
        offsets=np.insert(offsets, positions, word_offsets[words_without_tokens], axis=0),
        words=np.insert(word_indices, positions, words_without_tokens),
        spellings=insert_zeros(encoding.spellings),
        cases=insert_zeros(encoding.cases),
    )
