"""The settings of word2vec, GloVe and spectral vectors, apart from their code so that reading them imports no numba."""

import math
from typing import Literal

import numpy as np

from lmjax.common.errors import require
from lmjax.config.settings import settings

_WIDEST = 500  # the counting keeps a distance in nine bits


def _check_window(window: int) -> None:
    require(1 <= window <= _WIDEST, f"`objective.window` must be from 1 to {_WIDEST}, not {window}.")


@settings
class Word2VecConfig:
    """What word2vec predicts."""

    kind: Literal["cbow", "skipgram"] = "cbow"
    """Predict a word from the mean of the words around it, or from each of them."""
    window: int = 5
    """The most words on each side. Each word draws its window from 1 up to this."""
    negatives: int = 5
    """Words drawn as wrong answers for each right one."""
    negative_power: float = 0.75
    """Negatives are drawn by their counts to this power."""
    subsample: float = 1e-3
    """Words more frequent than this are dropped at random; 0 keeps all."""
    divide_gradient: bool = False
    """CBOW: divide the context's gradient by its size, as the loss implies. word2vec.c and gensim do not."""
    backend: Literal["kernel", "flax"] | None = None
    """The numba kernel or the Flax module; by default the kernel on a CPU, and Flax on an accelerator."""

    def __post_init__(self) -> None:
        require(self.kind in ("cbow", "skipgram"), f"`objective.kind` must be cbow or skipgram, not {self.kind!r}.")
        for name in ("window", "negatives"):
            require(0 < getattr(self, name) <= 100, f"`objective.{name}` must be from 1 to 100.")
        require(0 <= self.subsample < 1, "`objective.subsample` must be from 0 to under 1.")
        require(abs(self.negative_power) <= 2, "`objective.negative_power` must be from -2 to 2.")
        require(not (self.divide_gradient and self.kind == "skipgram"), "`objective.divide_gradient` is for CBOW.")


@settings
class GloveConfig:
    """Which pairs of words are counted, and how much each one matters."""

    window: int = 15
    """Words on either side that count as context, each as 1/distance."""
    max_count: float = 5.0
    """The count from which a pair has full weight (x_max). The paper's 100 suits billions of words."""
    power: float = 0.75
    """A rarer pair's weight is (count / max_count) to this power."""
    center: bool = True
    """Take their weighted mean from the finished vectors. The paper does not."""

    def __post_init__(self) -> None:
        _check_window(self.window)
        require(0 < self.max_count < math.inf, f"`objective.max_count` must be positive, not {self.max_count}.")
        require(0 <= self.power <= 1, f"`objective.power` must be from 0 to 1, not {self.power}.")

    def weight(self, counts: np.ndarray) -> np.ndarray:
        return np.minimum(counts / self.max_count, 1) ** self.power


@settings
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
        _check_window(self.window)
        for name in ("context_smoothing", "singular_power"):
            require(0 <= getattr(self, name) <= 1, f"`objective.{name}` must be from 0 to 1.")
        require(self.iterations > 0, f"`objective.iterations` must be positive, not {self.iterations}.")
