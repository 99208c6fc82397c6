"""How often words stand near each other, counted in bounded memory into memory-mapped files.

The matrix is symmetric, so only the half with `first <= second` is kept.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numba
import numpy as np

from lmjax.data.corpus.token_stream import TokenStream
from lmjax.io.cache import load_or_build
from lmjax.io.model_files import read_json
from lmjax.io.storage import write_json
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID
from lmjax.word_vectors.word_corpus import WordCorpus

logger = logging.getLogger(__name__)

PAIR = np.dtype([("first", "<i4"), ("second", "<i4"), ("count", "<f4")])
"""The matrix's cell at `[first, second]`, which is also the one at `[second, first]`."""

_VERSION = 1
_BUFFER = 1 << 21
_DISTANCE_BITS, _ID_BITS = 9, 27  # two ids and a distance sort as one int64


@dataclass(frozen=True)
class Cooccurrence:
    """Each word counts the `window` words on either side of it: as 1, or if `harmonic` as 1/distance."""

    corpus: WordCorpus
    window: int
    harmonic: bool
    buffer: int = _BUFFER
    """About how many pairs are in memory at a time."""

    def pairs(self) -> np.ndarray:
        """Every pair that occurs, in the order of the ids."""
        return self._cached("sorted", self._count)

    def shuffled_pairs(self) -> np.ndarray:
        """The same pairs in one fixed random order, so that any slice is a sample that can be read in sequence."""
        return self._cached("shuffled", lambda spill: _shuffle(self.pairs(), self.buffer, spill))

    def _count(self, spill: Path) -> Iterator[np.ndarray]:
        logger.info("Counting pairs of words.")
        blocks = _sightings(self.corpus.train, self.window, max(self.buffer // self.window, 1))
        runs, borders = _spill((_tally(keys, self.harmonic) for keys in blocks), spill)
        return _merge(runs, borders, self.corpus.vocab_size, self.buffer)

    def _cached(self, order: str, parts: Callable[[Path], Iterable[np.ndarray]]) -> np.ndarray:
        def build(folder: Path) -> None:
            folder.mkdir()
            size = len(_spill(parts(folder / "spill.bin"), folder / "pairs.bin")[0])
            (folder / "spill.bin").unlink()
            write_json(folder / "index.json", {"version": _VERSION, "pairs": size})

        def open_(folder: Path) -> np.ndarray:
            return _mapped(folder / "pairs.bin", read_json(folder / "index.json", _VERSION)["pairs"])

        key = [_VERSION, self.corpus.key, self.window, self.harmonic, order]
        return load_or_build(self.corpus.cache / "pairs", key, build, open_)


def row_totals(pairs: np.ndarray, vocab_size: int, of: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
    """For each row of the whole matrix, the sum of its counts, or of a function of them."""
    totals = np.zeros(vocab_size)
    for part in _parts(pairs, _BUFFER):
        cells = of(part["count"])
        totals += np.bincount(part["first"], cells, vocab_size)
        totals += np.bincount(part["second"], cells * (part["first"] != part["second"]), vocab_size)
    return totals


def _parts(pairs: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (pairs[start : start + size] for start in range(0, len(pairs), size))


def _mapped(path: Path, size: int) -> np.ndarray:
    return np.asarray(np.memmap(path, PAIR, "r", shape=size)) if size else np.zeros(0, PAIR)


def _spill(runs: Iterable[np.ndarray], path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Writes runs of pairs one after another, and gives the mapped file and the borders of the runs."""
    borders = [0]
    with path.open("wb") as file:
        for run in runs:
            file.write(run.data)
            borders.append(borders[-1] + len(run))
    return _mapped(path, borders[-1]), np.array(borders)


def _sightings(stream: TokenStream, window: int, block: int) -> Iterator[np.ndarray]:
    """For each block of tokens, a key for each of its words with each word in the window before it."""
    words = documents = np.zeros(window, np.int64)  # documents count from 1, so these pair with nothing
    for start in range(0, len(stream), block):
        ids = stream.ids[start : start + block]
        places = np.flatnonzero(ids >= FIRST_WORD_ID)
        words = np.concatenate([words[-window:], ids[places]])
        documents = np.concatenate([documents[-window:], np.searchsorted(stream.documents, start + places, "right")])
        yield np.concatenate([_keys(words, documents, window, distance) for distance in range(1, window + 1)])


def _keys(words: np.ndarray, documents: np.ndarray, start: int, distance: int) -> np.ndarray:
    here, before = slice(start, None), slice(start - distance, -distance)
    low, high = np.minimum(words[here], words[before]), np.maximum(words[here], words[before])
    return ((low << _ID_BITS | high) << _DISTANCE_BITS | distance)[documents[here] == documents[before]]


def _tally(keys: np.ndarray, harmonic: bool) -> np.ndarray:
    keys.sort()
    weights = 1 / (keys & (1 << _DISTANCE_BITS) - 1) if harmonic else np.ones(len(keys))
    keys >>= _DISTANCE_BITS
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    run, keys = np.empty(len(starts), PAIR), keys[starts]
    run["first"], run["second"] = keys >> _ID_BITS, keys & (1 << _ID_BITS) - 1
    run["count"] = np.add.reduceat(weights, starts)
    run["count"][run["first"] == run["second"]] *= 2  # each of the two sees the other
    return run


def _merge(runs: np.ndarray, borders: np.ndarray, vocab_size: int, buffer: int) -> Iterator[np.ndarray]:
    """Adds up sorted runs. Each part that it gives is overwritten by the next."""
    cursors, merged, row = borders[:-1].copy(), np.empty(buffer + vocab_size, PAIR), 0
    while row < vocab_size:
        row, size = _merge_rows(runs, cursors, borders[1:], row, vocab_size, merged)
        yield merged[:size]


@numba.njit(nogil=True, cache=True)
def _merge_rows(
    runs: np.ndarray, cursors: np.ndarray, ends: np.ndarray, row: int, vocab_size: int, merged: np.ndarray
) -> tuple[int, int]:
    """Merges whole rows while one more is sure to fit. Gives the next row and the number of pairs written."""
    sums, seen, size = np.zeros(vocab_size), np.empty(vocab_size, np.int32), 0
    while row < vocab_size and size + vocab_size <= len(merged):
        found = 0
        for run in range(len(cursors)):
            at = cursors[run]
            while at < ends[run] and runs[at]["first"] == row:
                column = runs[at]["second"]
                if sums[column] == 0:
                    seen[found] = column
                    found += 1
                sums[column] += runs[at]["count"]
                at += 1
            cursors[run] = at
        for column in np.sort(seen[:found]):
            pair = merged[size]
            pair["first"], pair["second"], pair["count"] = row, column, sums[column]
            sums[column] = 0
            size += 1
        row += 1
    return row, size


def _shuffle(pairs: np.ndarray, buffer: int, spill: Path) -> Iterator[np.ndarray]:
    """Mixes each bufferful, then deals an equal share of every one into each part of the result, and mixes that."""
    random = np.random.default_rng(0)

    def mixed(part: np.ndarray) -> np.ndarray:
        return part.take(random.permutation(len(part)))

    runs, borders = _spill(map(mixed, _parts(pairs, buffer)), spill)
    count = len(borders) - 1
    cuts = (borders[:-1] + np.diff(borders) * share // max(count, 1) for share in range(count + 1))
    for starts, ends in pairwise(cuts):
        yield mixed(np.concatenate([runs[start:end] for start, end in zip(starts, ends, strict=True)]))
