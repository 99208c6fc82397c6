"""How often words occur near each other, counted in bounded memory into memory-mapped files.

The counting is an external merge sort. Each block of text gives a sorted run of pairs, the runs are written to a
temporary file, and they are then merged. The matrix is symmetric, so only the half with `first <= second` is kept.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np
from jaxtyping import Float

from lmjax.data.corpus.token_stream import TokenStream
from lmjax.io.cache import load_or_build
from lmjax.io.model_files import read_json
from lmjax.io.storage import write_json
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID
from lmjax.word_vectors.word_corpus import WordCorpus

logger = logging.getLogger(__name__)

PAIR = np.dtype([("first", "<i4"), ("second", "<i4"), ("count", "<f4")])
"""The matrix's cell at `[first, second]`, which is also the one at `[second, first]`."""

_CACHE_VERSION = 1
_BUFFER_PAIRS = 1 << 21

# One occurrence of a pair is packed into an int64, from the high bits down: the lower id, the higher id, the distance.
_ID_BITS = 27
_DISTANCE_BITS = 9
_ID_MASK = (1 << _ID_BITS) - 1
_DISTANCE_MASK = (1 << _DISTANCE_BITS) - 1


@dataclass(frozen=True)
class Cooccurrence:
    """The co-occurrence matrix of a corpus, as an array of `PAIR` that is cached on disk."""

    corpus: WordCorpus
    window: int
    """How many words on either side of a word are counted."""
    harmonic: bool
    """Whether an occurrence counts as 1/distance. Otherwise it counts as 1."""
    buffer: int = _BUFFER_PAIRS
    """About how many pairs are in memory at a time."""

    def pairs(self) -> np.ndarray:
        """Returns every pair that occurs, sorted by ids."""
        return self._load_or_write("sorted", self._count)

    def shuffled_pairs(self) -> np.ndarray:
        """Returns the pairs in one fixed random order, so that any slice is a sample that can be read in sequence."""
        return self._load_or_write("shuffled", lambda scratch: _shuffle(self.pairs(), self.buffer, scratch))

    def _count(self, scratch: Path) -> Iterator[np.ndarray]:
        logger.info("Counting pairs of words.")
        block_tokens = max(self.buffer // self.window, 1)
        blocks = _occurrences_by_block(self.corpus.train, self.window, block_tokens)
        runs, run_offsets = _write_runs((_sum_occurrences(block, self.harmonic) for block in blocks), scratch)
        return _merge_runs(runs, run_offsets, self.corpus.vocab_size, self.buffer)

    def _load_or_write(self, order: str, make_chunks: Callable[[Path], Iterable[np.ndarray]]) -> np.ndarray:
        """Returns the cached pairs. If there are none, `make_chunks` yields them, given a temporary file to use."""

        def build(folder: Path) -> None:
            folder.mkdir()
            scratch = folder / "scratch.bin"
            num_pairs = len(_write_runs(make_chunks(scratch), folder / "pairs.bin")[0])
            scratch.unlink()
            write_json(folder / "index.json", {"version": _CACHE_VERSION, "pairs": num_pairs})

        def load(folder: Path) -> np.ndarray:
            index = read_json(folder / "index.json", _CACHE_VERSION)
            return _memory_map(folder / "pairs.bin", index["pairs"])

        key = [_CACHE_VERSION, self.corpus.key, self.window, self.harmonic, order]
        return load_or_build(self.corpus.cache / "pairs", key, build, load)


def row_totals(
    pairs: np.ndarray, vocab_size: int, transform: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> Float[np.ndarray, " vocab"]:
    """Returns the sum of `transform(count)` over each row of the whole symmetric matrix."""
    totals = np.zeros(vocab_size)
    for chunk in _chunks(pairs, _BUFFER_PAIRS):
        values = transform(chunk["count"])
        off_diagonal = chunk["first"] != chunk["second"]
        totals += np.bincount(chunk["first"], values, vocab_size)
        totals += np.bincount(chunk["second"], np.where(off_diagonal, values, 0), vocab_size)
    return totals


def _chunks(pairs: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (pairs[start : start + size] for start in range(0, len(pairs), size))


def _memory_map(path: Path, num_pairs: int) -> np.ndarray:
    if num_pairs == 0:  # An empty file cannot be mapped.
        return np.zeros(0, PAIR)
    return np.asarray(np.memmap(path, PAIR, "r", shape=num_pairs))


def _write_runs(runs: Iterable[np.ndarray], path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Writes runs of pairs end to end. Returns the mapped file, and each run's offset followed by the file's end."""
    offsets = [0]
    with path.open("wb") as file:
        for run in runs:
            file.write(run.data)
            offsets.append(offsets[-1] + len(run))
    return _memory_map(path, offsets[-1]), np.array(offsets)


def _occurrences_by_block(stream: TokenStream, window: int, block_tokens: int) -> Iterator[np.ndarray]:
    """Yields, for each block of tokens, the packed occurrences of each word with each word in the window before it."""
    # Each block is led by the last `window` words of the block before. Documents count from 1, so the zeros that lead
    # the first block pair with nothing.
    words = np.zeros(window, np.int64)
    documents = np.zeros(window, np.int64)
    for start in range(0, len(stream), block_tokens):
        ids = stream.ids[start : start + block_tokens]
        word_positions = np.flatnonzero(ids >= FIRST_WORD_ID)
        block_documents = np.searchsorted(stream.documents, start + word_positions, "right")
        words = np.concatenate([words[-window:], ids[word_positions]])
        documents = np.concatenate([documents[-window:], block_documents])
        yield np.concatenate([_occurrences(words, documents, window, distance) for distance in range(1, window + 1)])


def _occurrences(words: np.ndarray, documents: np.ndarray, start: int, distance: int) -> np.ndarray:
    """Packs each word from `start` on with the word `distance` before it, where both are in one document."""
    current = slice(start, None)
    earlier = slice(start - distance, -distance)
    lower_ids = np.minimum(words[current], words[earlier])
    higher_ids = np.maximum(words[current], words[earlier])
    packed = (lower_ids << _ID_BITS | higher_ids) << _DISTANCE_BITS | distance
    return packed[documents[current] == documents[earlier]]


def _sum_occurrences(packed: np.ndarray, harmonic: bool) -> np.ndarray:
    """Turns packed occurrences into a sorted run with one `PAIR` for each distinct pair. It overwrites `packed`."""
    packed.sort()
    weights = 1 / (packed & _DISTANCE_MASK) if harmonic else np.ones(len(packed))
    packed >>= _DISTANCE_BITS
    pair_starts = np.flatnonzero(np.diff(packed, prepend=-1))
    distinct = packed[pair_starts]

    run = np.empty(len(distinct), PAIR)
    run["first"] = distinct >> _ID_BITS
    run["second"] = distinct & _ID_MASK
    run["count"] = np.add.reduceat(weights, pair_starts)
    run["count"][run["first"] == run["second"]] *= 2  # Two copies of a word are each in the other's window.
    return run


def _merge_runs(runs: np.ndarray, run_offsets: np.ndarray, vocab_size: int, buffer: int) -> Iterator[np.ndarray]:
    """Adds up sorted runs, and yields the sums in chunks. Each chunk is overwritten by the next."""
    cursors = run_offsets[:-1].copy()
    merged = np.empty(buffer + vocab_size, PAIR)
    row = 0
    while row < vocab_size:
        row, num_merged = _merge_rows(runs, cursors, run_offsets[1:], row, vocab_size, merged)
        yield merged[:num_merged]


@numba.njit(nogil=True, cache=True)
def _merge_rows(
    runs: np.ndarray, cursors: np.ndarray, run_ends: np.ndarray, row: int, vocab_size: int, merged: np.ndarray
) -> tuple[int, int]:
    """Writes whole rows of the matrix into `merged`, from `row` on, while one more is sure to fit.

    It advances each run's cursor, and returns the next row and the number of pairs written.
    """
    row_sums = np.zeros(vocab_size)
    columns = np.empty(vocab_size, np.int32)  # the row's nonzero columns
    num_merged = 0
    while row < vocab_size and num_merged + vocab_size <= len(merged):
        num_columns = 0
        for run in range(len(cursors)):
            cursor = cursors[run]
            while cursor < run_ends[run] and runs[cursor]["first"] == row:
                column = runs[cursor]["second"]
                if row_sums[column] == 0:
                    columns[num_columns] = column
                    num_columns += 1
                row_sums[column] += runs[cursor]["count"]
                cursor += 1
            cursors[run] = cursor

        for column in np.sort(columns[:num_columns]):
            pair = merged[num_merged]
            pair["first"] = row
            pair["second"] = column
            pair["count"] = row_sums[column]
            row_sums[column] = 0
            num_merged += 1
        row += 1
    return row, num_merged


def _shuffle(pairs: np.ndarray, buffer: int, scratch: Path) -> Iterator[np.ndarray]:
    """Shuffles more pairs than fit in memory, and yields them in chunks.

    First each run of `buffer` pairs is shuffled. Then each chunk takes an equal slice of every run, and is shuffled.
    """
    rng = np.random.default_rng(0)

    def permute(chunk: np.ndarray) -> np.ndarray:
        return chunk.take(rng.permutation(len(chunk)))

    runs, run_offsets = _write_runs(map(permute, _chunks(pairs, buffer)), scratch)
    run_lengths = np.diff(run_offsets)
    num_runs = len(run_lengths)
    for index in range(num_runs):
        starts = run_offsets[:-1] + run_lengths * index // num_runs
        ends = run_offsets[:-1] + run_lengths * (index + 1) // num_runs
        yield permute(np.concatenate([runs[start:end] for start, end in zip(starts, ends, strict=True)]))
