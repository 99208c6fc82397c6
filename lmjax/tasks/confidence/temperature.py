"""Temperature scaling: one number that divides a classifier's logits, so that a score is the chance of being right."""

import numpy as np
import scipy
from jaxtyping import Bool, Float

_MAX_LOG_TEMPERATURE = np.log(100)
_PRIOR_STD = 2.0  # It is that of the temperature's logarithm, and matters only where there are very few answers.
_EPSILON = 1e-12


def top_scores(logits: Float[np.ndarray, "answer label"], temperature: float) -> Float[np.ndarray, " answer"]:
    """Returns the probability of each answer's best label."""
    gaps = logits - logits.max(axis=1, keepdims=True)
    return 1 / np.exp(gaps / temperature).sum(axis=1)


def fit_temperature(logits: Float[np.ndarray, "answer label"], is_right: Bool[np.ndarray, " answer"]) -> float:
    """Returns the temperature at which the best label's probability predicts best whether that label is right.

    The usual loss, that of the true label, lets a few mislabelled rows lower the scores of all the others.
    """
    # By Laplace's rule of succession, n right answers out of n show a chance of only (n + 1) / (n + 2).
    targets = (is_right * len(is_right) + 1) / (len(is_right) + 2)

    def loss(log_temperature: float) -> float:
        scores = top_scores(logits, np.exp(log_temperature)).clip(_EPSILON, 1 - _EPSILON)
        log_likelihood = targets @ np.log(scores) + (1 - targets) @ np.log1p(-scores)
        return (log_temperature / _PRIOR_STD) ** 2 / 2 - log_likelihood

    bounds = (-_MAX_LOG_TEMPERATURE, _MAX_LOG_TEMPERATURE)
    best = scipy.optimize.minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-3})
    return float(np.exp(best.x))


def logits_of_choice(index: int, probability: float, num_labels: int) -> Float[np.ndarray, " label"]:
    """Returns logits for a model that gives only its choice and that choice's probability, as a decoder does.

    The other labels share the remaining probability equally, and stay below the chosen one.
    """
    probability = np.clip(probability, 1 / num_labels + 1e-6, 1 - 1e-7)
    logits = np.full(num_labels, np.log((1 - probability) / (num_labels - 1)))
    logits[index] = np.log(probability)
    return logits
