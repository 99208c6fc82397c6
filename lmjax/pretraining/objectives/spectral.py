"""Spectral word vectors (Stratos, Collins and Hsu 2015): square-root counts, CCA scaling and a truncated SVD."""

import logging

import numpy as np

from lmjax.common.arrays import Params
from lmjax.common.errors import require
from lmjax.io.workers import core_count
from lmjax.pretraining.objectives.vector_configs import SpectralConfig
from lmjax.word_vectors.cooccurrence import Cooccurrence, row_totals
from lmjax.word_vectors.search import normalize
from lmjax.word_vectors.svd import sqrt_counts_matmul, truncated_svd
from lmjax.word_vectors.word_corpus import WordCorpus

logger = logging.getLogger(__name__)


def spectral_vectors(
    config: SpectralConfig, corpus: WordCorpus, width: int, seed: int, threads: int | None = None
) -> Params:
    """The rows of the left and right singular vectors, at unit length. A word with no neighbour gets zeros."""
    pairs = Cooccurrence(corpus, config.window, harmonic=False).pairs()
    totals = row_totals(pairs, corpus.vocab_size)
    paired = np.count_nonzero(totals)
    require(
        width <= paired,
        f"`model.width={width}` needs as many different words that share a paragraph with another, and the text has"
        f" {paired}. {'Lower it, give' if paired else 'Give'} more text, or lower `tokenizer.min_count`.",
    )
    word_scale, context_scale = _scale(totals, 1.0), _scale(totals, config.context_smoothing)
    cores = threads or core_count()
    logger.info(f"Factoring the counts of {len(pairs):,} pairs.")
    left, values, right = truncated_svd(
        lambda x: word_scale * sqrt_counts_matmul(pairs, context_scale * x, cores),
        lambda x: context_scale * sqrt_counts_matmul(pairs, word_scale * x, cores),
        corpus.vocab_size,
        width,
        config.iterations,
        seed,
    )
    weights = values**config.singular_power * (totals > 0)[:, None]
    return {"encoder": {"tokens": normalize(left * weights)}, "contexts": {"tokens": normalize(right * weights)}}


def _scale(totals: np.ndarray, smoothing: float) -> np.ndarray:
    """CCA divides by the root of a total, which has had its own root taken, as every count has."""
    return np.power(totals, -smoothing / 4, out=np.zeros_like(totals), where=totals > 0).astype(np.float32)[:, None]
