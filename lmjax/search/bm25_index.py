"""Builds bm25s's index a block of passages at a time. Its own builder holds about 25 bytes for each word in memory."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import bm25s
import numpy as np
from scipy.sparse import csc_array

from lmjax.common.arrays import batched
from lmjax.io.temporary_lists import IdLists, temporary_array

logging.getLogger("bm25s").setLevel(logging.WARNING)  # Importing bm25s turns on its debug messages.

_PASSAGES_PER_BLOCK = 8192


class BlockwiseBM25(bm25s.BM25):
    """bm25s's default BM25, which is Lucene's, with the index in temporary files."""

    def build_index_from_ids(
        self, unique_token_ids: Sequence[int], corpus_token_ids: IdLists, **progress_options: Any
    ) -> dict[str, Any]:
        """Returns each term's score in each passage that has it, as the arrays of a sparse matrix of columns (CSC)."""
        num_terms = len(unique_token_ids)
        num_passages = len(corpus_token_ids)
        passages_with_term = np.zeros(num_terms, np.int64)
        total_length = 0
        for counts in _term_counts(corpus_token_ids, num_terms):
            passages_with_term += np.diff(counts.indptr)
            total_length += int(counts.sum())
        idf = np.log1p((num_passages - passages_with_term + 0.5) / (passages_with_term + 0.5))
        mean_length = total_length / num_passages

        column_starts = np.append(0, np.cumsum(passages_with_term))
        scores = temporary_array(column_starts[-1], np.float32)
        passages = temporary_array(column_starts[-1], np.int32)
        next_free = column_starts[:-1].copy()
        first_passage = 0
        for counts in _term_counts(corpus_token_ids, num_terms):
            # Each of these arrays has an element for each pair of a term and a passage that has it.
            terms = np.repeat(np.arange(num_terms), np.diff(counts.indptr))
            lengths = counts.sum(axis=1)[counts.indices]
            saturation = self.k1 * (1 - self.b + self.b * lengths / mean_length)
            places = next_free[terms] + np.arange(counts.nnz) - counts.indptr[terms]
            scores[places] = idf[terms] * counts.data / (counts.data + saturation)
            passages[places] = first_passage + counts.indices
            next_free += np.diff(counts.indptr)
            first_passage += counts.shape[0]

        self.nonoccurrence_array = None  # In Lucene's BM25, an absent term adds nothing.
        return {"data": scores, "indices": passages, "indptr": column_starts, "num_docs": num_passages}


def _term_counts(term_ids: Iterable[np.ndarray], num_terms: int) -> Iterator[csc_array]:
    """Yields for each block how often each passage has each term, as a sparse `[passage, term]`."""
    for block in batched(term_ids, _PASSAGES_PER_BLOCK):
        terms = np.concatenate(block)
        passages = np.repeat(np.arange(len(block)), [len(ids) for ids in block])
        yield csc_array((np.ones(len(terms), np.int32), (passages, terms)), shape=(len(block), num_terms))
