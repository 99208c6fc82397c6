"""Rows from several corpora, mixed by a temperature. A row is still a pure function of the seed and its number."""

from collections.abc import Sequence

import jax
import numpy as np

from lmjax.data.batching.pretraining_rows import Rows, RowSource

_PERIOD = 10_000


def shares(sizes: Sequence[int], temperature: float) -> np.ndarray:
    """At 1 they follow the sizes, and above that they grow more alike."""
    weights = (np.array(sizes) / max(sizes)) ** (1 / temperature)
    return weights / weights.sum()


class Mixture:
    """The corpora take turns in a fixed, evenly spread pattern, and each goes through its own epochs."""

    def __init__(self, sources: Sequence[RowSource], temperature: float) -> None:
        self.sources = sources
        wanted = shares([len(source.stream) for source in sources], temperature)
        self._counts = np.maximum(np.round(wanted * _PERIOD), 1).astype(int)
        owners, ranks = (
            np.repeat(np.arange(len(sources)), self._counts),
            np.concatenate([*map(np.arange, self._counts)]),
        )
        order = np.argsort((ranks + 0.5) / self._counts[owners], kind="stable")
        self._owners, self._ranks = owners[order], ranks[order]

    def __len__(self) -> int:
        """An epoch has as many rows as the corpora together."""
        return sum(map(len, self.sources))

    def rows(self, numbers: np.ndarray) -> Rows:
        turn, place = np.divmod(numbers, len(self._owners))
        owners = self._owners[place]
        own = turn * self._counts[owners] + self._ranks[place]
        parts = [self.sources[owner].rows(own[owners == owner]) for owner in np.unique(owners)]
        back = np.argsort(np.argsort(owners, kind="stable"))
        return jax.tree.map(lambda *fields: np.concatenate(fields)[back], *parts)
