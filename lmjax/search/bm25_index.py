"""An inverted index of BM25 scores by Lucene's formula, built in temporary files a block of passages at a time."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Float

from lmjax.common.arrays import batched
from lmjax.io.temporary_lists import IdLists, temporary_array

_K1 = 1.5
"""How slowly a term's score levels off as it recurs in a passage."""
_B = 0.75
"""How much a passage's length lowers its scores."""
_PASSAGES_PER_BLOCK = 8192


class Bm25Index(NamedTuple):
    """Each term's score in each passage that has it, as the arrays of a sparse matrix with a column for each term."""

    terms: np.ndarray
    """The terms' hashes, in ascending order."""
    columns: np.ndarray
    """The column of each of `terms`."""
    column_starts: np.ndarray
    passages: np.ndarray
    scores: np.ndarray

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Maps the arrays that `save` wrote into memory."""
        return cls(*(np.load(folder / f"{name}.npy", mmap_mode="r") for name in cls._fields))

    def save(self, folder: Path) -> None:
        """Writes each array to a file in the folder."""
        folder.mkdir(exist_ok=True)
        for name, array in self._asdict().items():
            np.save(folder / f"{name}.npy", array)

    def passage_scores(self, query_terms: Sequence[int], num_passages: int) -> Float[np.ndarray, " passage"]:
        """Returns each passage's sum of the terms' scores. A term that no passage has adds nothing."""
        totals = np.zeros(num_passages, np.float32)
        for term in query_terms:
            rank = np.searchsorted(self.terms, term)
            if rank < len(self.terms) and self.terms[rank] == term:
                column = self.columns[rank]
                entries = slice(self.column_starts[column], self.column_starts[column + 1])
                totals[self.passages[entries]] += self.scores[entries]
        return totals


def build_index(term_hashes: Sequence[int], term_ids: IdLists) -> Bm25Index:
    """Indexes the passages. `term_ids` lists each passage's terms by their indices in `term_hashes`."""
    num_terms = len(term_hashes)
    num_passages = len(term_ids)
    passages_with_term = np.zeros(num_terms, np.int64)
    total_length = 0
    for counts in _term_counts(term_ids, num_terms):
        passages_with_term += np.diff(counts.indptr)
        total_length += int(counts.sum())
    idf = np.log1p((num_passages - passages_with_term + 0.5) / (passages_with_term + 0.5))
    mean_length = total_length / num_passages

    column_starts = np.append(0, np.cumsum(passages_with_term))
    scores = temporary_array(column_starts[-1], np.float32)
    passages = temporary_array(column_starts[-1], np.int32)
    next_free = column_starts[:-1].copy()
    first_passage = 0
    for counts in _term_counts(term_ids, num_terms):
        # Each of these arrays has an element for each pair of a term and a passage that has it.
        terms = np.repeat(np.arange(num_terms), np.diff(counts.indptr))
        lengths = counts.sum(axis=1)[counts.indices]
        saturation = _K1 * (1 - _B + _B * lengths / mean_length)
        places = next_free[terms] + np.arange(counts.nnz) - counts.indptr[terms]
        scores[places] = idf[terms] * counts.data / (counts.data + saturation)
        passages[places] = first_passage + counts.indices
        next_free += np.diff(counts.indptr)
        first_passage += counts.shape[0]

    hashes = np.array(term_hashes, np.int64)
    columns = np.argsort(hashes)
    return Bm25Index(hashes[columns], columns, column_starts, passages, scores)


def _term_counts(term_ids: Iterable[np.ndarray], num_terms: int) -> Iterator["scipy.sparse.csc_array"]:
    """Yields for each block how often each passage has each term, as a sparse `[passage, term]`."""
    for block in batched(term_ids, _PASSAGES_PER_BLOCK):
        terms = np.concatenate(block)
        passages = np.repeat(np.arange(len(block)), [len(ids) for ids in block])
        ones = np.ones(len(terms), np.int32)
        yield scipy.sparse.csc_array((ones, (passages, terms)), shape=(len(block), num_terms))
