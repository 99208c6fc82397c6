"""Calibrates the sigmoids of a classifier that gives several labels, and chooses a threshold for each label."""

import numpy as np
import scipy
from jaxtyping import Bool, Float

_PRIOR_STD = 2.0  # It is that of the offset, and of the temperature's logarithm.
_MAX_LOG_TEMPERATURE = np.log(100)
_HALF_TRUST = 20
"""With this many positive rows, a threshold lies midway between the best one for them and its fallback."""


def fit_sigmoid(logits: Float[np.ndarray, "row label"], is_true: Bool[np.ndarray, "row label"]) -> tuple[float, float]:
    """Returns the temperature and the offset for which `sigmoid(logits / temperature + offset)` fits all labels best.

    This is Platt scaling. Its targets stop short of 0 and 1, so that a few rows cannot make the model sure.
    """
    num_true = is_true.sum()
    num_false = is_true.size - num_true
    targets = np.where(is_true, (num_true + 1) / (num_true + 2), 1 / (num_false + 2))

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_temperature, offset = parameters
        scaled = logits / np.exp(log_temperature)
        calibrated = scaled + offset
        loss = np.sum(np.logaddexp(0, calibrated) - targets * calibrated)
        errors = scipy.special.expit(calibrated) - targets
        gradient = np.array([-np.sum(errors * scaled), errors.sum()])
        return loss + parameters @ parameters / _PRIOR_STD**2 / 2, gradient + parameters / _PRIOR_STD**2

    bounds = [(-_MAX_LOG_TEMPERATURE, _MAX_LOG_TEMPERATURE), (None, None)]
    log_temperature, offset = scipy.optimize.minimize(loss_and_gradient, np.zeros(2), jac=True, bounds=bounds).x
    return float(np.exp(log_temperature)), float(offset)


def fit_thresholds(logits: Float[np.ndarray, "row label"], is_true: Bool[np.ndarray, "row label"]) -> tuple[float, ...]:
    """Returns the probability above which each label is given, from calibrated logits.

    A label's own best threshold is noisy where it has few positive rows. So it is drawn towards the one that is best
    for all labels together, which in turn is drawn towards one half.
    """
    shared = _shrunk_cut(logits.ravel(), is_true.ravel(), fallback=0.0)
    cuts = [_shrunk_cut(logits[:, label], is_true[:, label], fallback=shared) for label in range(logits.shape[1])]
    return tuple(scipy.special.expit(cuts).tolist())


def best_cut(logits: Float[np.ndarray, " row"], is_true: Bool[np.ndarray, " row"], fallback: float) -> float:
    """Returns a logit above which answering yes gives the best F1. It is `fallback` if that is as good as any."""
    values, row_values = np.unique(logits, return_inverse=True)
    # These count the rows whose logit is at least each value, since no cut can part rows of equal logits.
    num_given = np.bincount(row_values)[::-1].cumsum()[::-1]
    num_correct = np.bincount(row_values, is_true)[::-1].cumsum()[::-1]
    best = np.argmax(num_correct / (num_given + is_true.sum()))

    highest_refused = values[best - 1] if best else -np.inf
    if highest_refused <= fallback < values[best]:
        return fallback
    if not best:
        return float(values[0]) - 1
    return float(highest_refused + values[best]) / 2


def _shrunk_cut(logits: Float[np.ndarray, " row"], is_true: Bool[np.ndarray, " row"], fallback: float) -> float:
    trust = is_true.sum() / (is_true.sum() + _HALF_TRUST)
    return trust * best_cut(logits, is_true, fallback) + (1 - trust) * fallback
