"""Spectral vectors of a corpus's tokens, from which a transformer's embeddings start under `model.vector_start`.

A short run predicts a rare token only a few times. Counting sees every one of its occurrences, in seconds.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from lmjax.data.corpus.token_stream import TokenStream
from lmjax.models.transformer_config import TransformerConfig
from lmjax.pretraining.objectives.spectral import Spectral, SpectralConfig
from lmjax.word_vectors.word_corpus import WordCorpus

_MAX_TOKENS = 50_000_000
_CONFIG = SpectralConfig(window=2, iterations=4)


def init_token_embeddings(
    streams: Sequence[TokenStream], config: TransformerConfig, vocab_size: int, seed: int
) -> Float[np.ndarray, "vocab width"]:
    """Returns the usual random embeddings, plus each token's spectral vector times `config.vector_start`."""
    vectors = token_vectors(streams, vocab_size, config.embedding_dim, seed)
    # The noise is drawn with NumPy too, or the traced initializer would hold the vectors as a constant.
    noise = np.random.default_rng(seed).standard_normal(vectors.shape, np.float32)
    return config.vector_start * vectors + config.init_std * noise


def token_vectors(
    streams: Sequence[TokenStream], vocab_size: int, width: int, seed: int
) -> Float[np.ndarray, "vocab width"]:
    """Learns a unit vector for each token from a sample of each stream. A token that does not occur gets zeros."""
    ids = np.concatenate([stream.sample(_MAX_TOKENS // len(streams)).ids for stream in streams])
    one_document = TokenStream(ids, starts=ids[:0], documents=np.zeros(1, int))
    vectors = np.zeros((vocab_size, width), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        corpus = WordCorpus(one_document, held_out=None, vocab_size=vocab_size, key="", cache=Path(folder))
        rank = min(width, int(np.count_nonzero(corpus.counts)) // 2)
        if rank > 0:
            vectors[:, :rank] = Spectral(_CONFIG, corpus, rank, seed).solve()["encoder"]["tokens"]
    return vectors
