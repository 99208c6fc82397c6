"""Spectral word vectors (Stratos, Collins and Hsu 2015): square-root counts, CCA scaling and a truncated SVD."""

import logging
from dataclasses import dataclass

import numpy as np

from lmjax.arrays import Params
from lmjax.errors import require
from lmjax.vectors.cooccurrence import Cooccurrence, check_window, row_totals
from lmjax.vectors.corpus import WordCorpus
from lmjax.vectors.search import unit
from lmjax.vectors.svd import root_product, truncated_svd
from lmjax.workers import core_count

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SpectralConfig:
    """Which pairs of words are counted, and how their matrix is scaled and factored."""

    window: int = 5
    """Words on either side that count as context, all alike."""
    context_smoothing: float = 0.75
    """The power of a context's count in the scaling; under 1, rare contexts matter less."""
    singular_power: float = 0.0
    """Each dimension is weighted by its singular value to this power."""
    iterations: int = 8
    """Rounds of the SVD's subspace iteration, each of which reads the counts twice."""

    def __post_init__(self) -> None:
        check_window(self.window)
        for name in ("context_smoothing", "singular_power"):
            require(0 <= getattr(self, name) <= 1, f"--objective.{name} must be from 0 to 1.")
        require(self.iterations > 0, f"--objective.iterations must be positive, not {self.iterations}.")


def spectral_vectors(
    config: SpectralConfig, corpus: WordCorpus, width: int, seed: int, threads: int | None = None
) -> Params:
    """The rows of the left and right singular vectors, at unit length. A word with no neighbour gets zeros."""
    pairs = Cooccurrence(corpus, config.window, harmonic=False).pairs()
    totals = row_totals(pairs, corpus.vocab_size)
    paired = np.count_nonzero(totals)
    require(
        width <= paired,
        f"--model.width={width} needs as many different words that share a paragraph with another, and the text has"
        f" {paired}. {'Lower it, give' if paired else 'Give'} more text, or lower --tokenizer.min_count.",
    )
    word_scale, context_scale = _scale(totals, 1.0), _scale(totals, config.context_smoothing)
    cores = threads or core_count()
    logger.info(f"Factoring the counts of {len(pairs):,} pairs.")
    left, values, right = truncated_svd(
        lambda x: word_scale * root_product(pairs, context_scale * x, cores),
        lambda x: context_scale * root_product(pairs, word_scale * x, cores),
        corpus.vocab_size,
        width,
        config.iterations,
        seed,
    )
    weights = values**config.singular_power * (totals > 0)[:, None]
    return {"encoder": {"tokens": unit(left * weights)}, "contexts": {"tokens": unit(right * weights)}}


def _scale(totals: np.ndarray, smoothing: float) -> np.ndarray:
    """CCA divides by the root of a total, which has had its own root taken, as every count has."""
    return np.power(totals, -smoothing / 4, out=np.zeros_like(totals), where=totals > 0).astype(np.float32)[:, None]
