"""A tokenized corpus, and samples from all over it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_SHORTEST_SPAN = 128
_MOST_SPANS = 256
_COUNTED_BLOCK_TOKENS = 100_000
_MOST_COUNTED_TOKENS = 20_000_000


@dataclass(frozen=True)
class TokenStream:
    """A corpus as one run of tokens. It has no special tokens, except for ELMo's sentence boundaries."""

    ids: np.ndarray
    """Each token's id."""
    starts: np.ndarray
    """For each token, 2 if it begins a sentence, 1 if it begins only a word, and else 0.

    A tokenizer that records capitalisation adds 4 times the token's case: 1 if capitalised, and 2 if all capitals.
    """
    documents: np.ndarray
    """The index of each document's first token."""

    def __len__(self) -> int:
        return len(self.ids)

    def document_ends(self, documents: np.ndarray) -> np.ndarray:
        """Returns the index after the last token of each of these documents."""
        following = documents + 1
        return np.where(following < len(self.documents), self.documents.take(following, mode="clip"), len(self))

    def split(self, at: int) -> tuple["TokenStream", "TokenStream"]:
        """Returns the first `at` tokens, and the rest."""
        before, after = np.searchsorted(self.documents, [at, at + 1])
        return (
            TokenStream(self.ids[:at], self.starts[:at], self.documents[:before]),
            TokenStream(self.ids[at:], self.starts[at:], np.concatenate([[0], self.documents[after:] - at])),
        )

    def sample(self, size: int) -> "TokenStream":
        """Returns at most `size` tokens, in passages from all over the stream."""
        if len(self) <= size:
            return self
        spans = spread_spans(len(self), size)
        ids = np.concatenate([self.ids[start:end] for start, end in spans])
        starts = np.concatenate([self.starts[start:end] for start, end in spans])
        return TokenStream(ids, starts, self.document_starts_in(spans))

    def document_starts_in(self, spans: Sequence[tuple[int, int]]) -> np.ndarray:
        """Returns the index at which each document begins once the spans are joined. Each span begins a new one."""
        parts = []
        joined_length = 0
        for start, end in spans:
            first, after = np.searchsorted(self.documents, [start + 1, end])
            parts += [np.array([joined_length]), self.documents[first:after] - start + joined_length]
            joined_length += end - start
        return np.concatenate(parts)


def sample_counts(ids: np.ndarray, vocab_size: int) -> np.ndarray:
    """Counts how often each id occurs in at most 20 million tokens, taken from all over a corpus."""
    blocks = np.array_split(ids, -(-len(ids) // _COUNTED_BLOCK_TOKENS))
    stride = -(-len(ids) // _MOST_COUNTED_TOKENS)
    counts = np.zeros(vocab_size, int)
    for block in blocks[::stride]:
        counts += np.bincount(block, minlength=vocab_size)
    return counts


def spread_spans(length: int, size: int) -> list[tuple[int, int]]:
    """Returns evenly spaced spans that cover at most `size` of `length` tokens."""
    count = min(max(size // _SHORTEST_SPAN, 1), _MOST_SPANS)
    span = size // count
    margin = (length // count - span) // 2
    starts = (length * part // count + margin for part in range(count))
    return [(start, start + span) for start in starts]
