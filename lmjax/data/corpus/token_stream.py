"""A tokenized corpus, and samples from all over it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_SHORTEST_SPAN = 128
_MOST_SPANS = 256


@dataclass(frozen=True)
class TokenStream:
    """A corpus as one run of tokens. Only a language model's has special tokens."""

    ids: np.ndarray
    starts: np.ndarray
    """What each token begins: a SENTENCE, a WORD, or nothing (0). A tokenizer that marks case adds it, times CASE."""
    documents: np.ndarray
    """The index of each document's first token."""

    def __len__(self) -> int:
        return len(self.ids)

    def document_ends(self, documents: np.ndarray) -> np.ndarray:
        following = documents + 1
        return np.where(following < len(self.documents), self.documents.take(following, mode="clip"), len(self))

    def split(self, at: int) -> tuple["TokenStream", "TokenStream"]:
        before, after = np.searchsorted(self.documents, [at, at + 1])
        return (
            TokenStream(self.ids[:at], self.starts[:at], self.documents[:before]),
            TokenStream(self.ids[at:], self.starts[at:], np.concatenate([[0], self.documents[after:] - at])),
        )

    def sample(self, size: int) -> "TokenStream":
        """Gives at most `size` tokens, in passages from all over the stream."""
        if len(self) <= size:
            return self
        spans = spread_spans(len(self), size)
        ids = np.concatenate([self.ids[start:end] for start, end in spans])
        starts = np.concatenate([self.starts[start:end] for start, end in spans])
        return TokenStream(ids, starts, self.document_starts_in(spans))

    def document_starts_in(self, spans: Sequence[tuple[int, int]]) -> np.ndarray:
        """Gives the index at which each document begins once the spans are joined. Each span begins a new one."""
        parts = []
        filled = 0
        for start, end in spans:
            first, after = np.searchsorted(self.documents, [start + 1, end])
            parts += [np.array([filled]), self.documents[first:after] - start + filled]
            filled += end - start
        return np.concatenate(parts)


def spread_spans(length: int, size: int) -> list[tuple[int, int]]:
    """Gives evenly spaced spans that cover at most `size` of `length` tokens."""
    count = min(max(size // _SHORTEST_SPAN, 1), _MOST_SPANS)
    span = size // count
    margin = (length // count - span) // 2
    starts = (length * part // count + margin for part in range(count))
    return [(start, start + span) for start in starts]
