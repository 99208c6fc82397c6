"""Spectral word vectors (Stratos, Collins and Hsu 2015): square-root counts, CCA scaling and a truncated SVD."""

import logging
from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import Params
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.io.workers import core_count
from lmjax.pretraining.objectives.word_vector_objective import WordVectorObjectiveConfig, check_counted_window
from lmjax.training.config import TrainConfig
from lmjax.word_vectors.search import normalize
from lmjax.word_vectors.word_corpus import WordCorpus

logger = logging.getLogger(__name__)


@settings
class SpectralConfig(WordVectorObjectiveConfig):
    """Which pairs of words are counted, and how their matrix is scaled and factored."""

    USES_TRAINER: ClassVar[bool] = False
    UNUSED_TRAIN_FIELDS: ClassVar[tuple[str, ...]] = tuple(
        field.name for field in fields(TrainConfig) if field.name not in ("seed", "threads")
    )

    window: int = 5
    """Words on either side that count as context, all alike."""
    context_smoothing: float = 0.75
    """The power of a context's count in the scaling; under 1, rare contexts matter less."""
    singular_power: float = 0.0
    """Each dimension is weighted by its singular value to this power."""
    iterations: int = 8
    """Rounds of the SVD's subspace iteration, each of which reads the counts twice."""

    def __post_init__(self) -> None:
        check_counted_window(self.window)
        require(0 <= self.context_smoothing <= 1, "`objective.context_smoothing` must be from 0 to 1.")
        require(0 <= self.singular_power <= 1, "`objective.singular_power` must be from 0 to 1.")
        require(self.iterations > 0, f"`objective.iterations` must be positive, not {self.iterations}.")

    def build_objective(self, corpus: WordCorpus, width: int, train: TrainConfig, init_weights: Params) -> "Spectral":
        return Spectral(self, corpus, width, train.seed, train.threads)


@dataclass(frozen=True)
class Spectral:
    """Learns word vectors by factoring a corpus's scaled co-occurrence matrix."""

    config: SpectralConfig
    corpus: WordCorpus
    width: int
    seed: int
    threads: int | None = None

    def solve(self) -> Params:
        """Returns the rows of the left and right singular vectors, at unit length. A word in no pair gets zeros."""
        from lmjax.word_vectors.cooccurrence import Cooccurrence, row_totals
        from lmjax.word_vectors.svd import sqrt_counts_matmul, truncated_svd

        config = self.config
        vocab_size = self.corpus.vocab_size
        pairs = Cooccurrence(self.corpus, config.window, harmonic=False).pairs()
        totals = row_totals(pairs, vocab_size)
        self._check_width(int(np.count_nonzero(totals)))

        # The matrix to factor is diag(word_scale) @ sqrt(counts) @ diag(context_scale).
        word_scale = _cca_scale(totals, smoothing=1.0)
        context_scale = _cca_scale(totals, config.context_smoothing)
        threads = self.threads or core_count()

        def matmul(x: np.ndarray) -> np.ndarray:
            return word_scale * sqrt_counts_matmul(pairs, context_scale * x, threads)

        def transposed_matmul(x: np.ndarray) -> np.ndarray:
            return context_scale * sqrt_counts_matmul(pairs, word_scale * x, threads)

        logger.info(f"Factoring the counts of {len(pairs):,} pairs.")
        left, values, right = truncated_svd(
            matmul, transposed_matmul, vocab_size, rank=self.width, iterations=config.iterations, seed=self.seed
        )
        weights = np.where(totals[:, None] > 0, values**config.singular_power, 0)
        return {"encoder": {"tokens": normalize(left * weights)}, "contexts": {"tokens": normalize(right * weights)}}

    def _check_width(self, num_paired_words: int) -> None:
        advice = "Lower it, give" if num_paired_words else "Give"
        require(
            self.width <= num_paired_words,
            f"`model.width={self.width}` needs as many different words that share a paragraph with another, and the"
            f" text has {num_paired_words}. {advice} more text, or lower `tokenizer.min_count`.",
        )


def _cca_scale(totals: Float[np.ndarray, " vocab"], smoothing: float) -> Float[np.ndarray, "vocab 1"]:
    """Returns `1 / sqrt(sqrt(totals) ** smoothing)`. The inner root is the one that every count has had taken."""
    scale = np.power(totals, -smoothing / 4, out=np.zeros_like(totals), where=totals > 0)
    return scale.astype(np.float32)[:, None]
