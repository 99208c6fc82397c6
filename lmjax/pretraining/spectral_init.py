"""Spectral vectors of a corpus's tokens, from which a transformer's embeddings start.

A short run predicts a rare token only a few times. Counting sees every one of its occurrences, in seconds.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lmjax.data.corpus.token_stream import TokenStream
from lmjax.pretraining.objectives.spectral import spectral_vectors
from lmjax.pretraining.objectives.vector_configs import SpectralConfig
from lmjax.word_vectors.word_corpus import WordCorpus

_MOST_TOKENS = 50_000_000
_SPECTRAL = SpectralConfig(window=2, iterations=4)


def token_vectors(streams: Sequence[TokenStream], vocab_size: int, width: int, seed: int) -> np.ndarray:
    """Learns a unit vector for each token from a sample of each stream. A token that is not there gets zeros."""
    ids = np.concatenate([stream.sample(_MOST_TOKENS // len(streams)).ids for stream in streams])
    with tempfile.TemporaryDirectory() as folder:
        corpus = WordCorpus(TokenStream(ids, ids[:0], np.zeros(1, int)), None, vocab_size, "", Path(folder))
        rank = min(width, int(np.count_nonzero(corpus.counts)) // 2)
        vectors = spectral_vectors(_SPECTRAL, corpus, rank, seed)["encoder"]["tokens"] if rank else np.zeros((1, 0))
    return np.pad(vectors, ((0, 0), (0, width - rank))).astype(np.float32)
