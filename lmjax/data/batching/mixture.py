"""Mixes the pretraining rows of several corpora. A row stays a pure function of the seed and its number."""

from collections.abc import Sequence

import jax
import numpy as np

from lmjax.data.batching.pretraining_rows import Rows, RowSampler

_CYCLE_ROWS = 10_000


def sampling_probabilities(sizes: Sequence[int], temperature: float) -> np.ndarray:
    """Returns each corpus's share of the rows. Temperature 1 follows the sizes, and a higher one evens them out."""
    weights = (np.array(sizes) / max(sizes)) ** (1 / temperature)
    return weights / weights.sum()


class Mixture:
    """Lets corpora take turns in a fixed, evenly spread cycle. Each corpus goes through its own epochs."""

    def __init__(self, samplers: Sequence[RowSampler], temperature: float) -> None:
        self.samplers = samplers
        probabilities = sampling_probabilities([len(sampler.stream) for sampler in samplers], temperature)
        self._turns_per_cycle = np.maximum(np.round(probabilities * _CYCLE_ROWS), 1).astype(int)
        corpus = np.repeat(np.arange(len(samplers)), self._turns_per_cycle)
        turn = np.concatenate([np.arange(turns) for turns in self._turns_per_cycle])
        order = np.argsort((turn + 0.5) / self._turns_per_cycle[corpus], kind="stable")
        # For each position in the cycle, the corpus that supplies the row, and which of its turns that is.
        self._corpus_at = corpus[order]
        self._turn_at = turn[order]

    def __len__(self) -> int:
        """Counts the rows of one epoch, which has as many as the corpora together."""
        return sum(map(len, self.samplers))

    def rows(self, row_numbers: np.ndarray) -> Rows:
        """Returns the rows with these numbers."""
        cycle, position = np.divmod(row_numbers, len(self._corpus_at))
        corpus = self._corpus_at[position]
        numbers_in_corpus = cycle * self._turns_per_cycle[corpus] + self._turn_at[position]
        rows_by_corpus = [self.samplers[index].rows(numbers_in_corpus[corpus == index]) for index in np.unique(corpus)]
        original_order = np.argsort(np.argsort(corpus, kind="stable"))
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[original_order], *rows_by_corpus)
