"""The linear probe: logistic regression on an encoder's frozen vectors, in NumPy."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

_LBFGS_OPTIONS = {"maxiter": 200, "gtol": 1e-4}


class LinearProbe(NamedTuple):
    """A linear classifier of vectors as the encoder gives them."""

    kernel: Float[np.ndarray, "width label"]
    bias: Float[np.ndarray, " label"]

    def logits(self, vectors: Float[np.ndarray, "example width"]) -> Float[np.ndarray, "example label"]:
        return vectors @ self.kernel + self.bias


def fit_logistic_regression(
    vectors: Float[np.ndarray, "example width"],
    labels: Int[np.ndarray, " example"],
    num_classes: int,
    *,
    l2_penalty: float,
    standardize: bool,
) -> LinearProbe:
    """Fits multinomial logistic regression by L-BFGS.

    Args:
        vectors: The examples' features.
        labels: The examples' classes, from 0 to `num_classes - 1`. A class may have no example.
        num_classes: The number of logits.
        l2_penalty: The factor of half the squared weights, beside the loss summed over the examples. It is the inverse
            of scikit-learn's `C`. The bias has no penalty.
        standardize: Whether the penalty is on the weights of features that have each been scaled to unit variance.
    """
    mean = vectors.mean(axis=0, dtype=float).astype(np.float32)
    deviation = vectors.std(axis=0, dtype=float).astype(np.float32)
    if standardize:
        scale = np.where(deviation > 1e-6, deviation, 1)
    else:
        # The optimizer's tolerance suits features of about unit variance. Dividing them all by one number, and the
        # penalty by its square, leaves the solution as it is.
        typical_deviation = max(float(np.sqrt(np.square(deviation).mean())), 1e-6)
        scale = np.full_like(deviation, typical_deviation)
        l2_penalty = l2_penalty / typical_deviation**2

    scaled_probe = _minimize_loss((vectors - mean) / scale, labels, num_classes, l2_penalty)
    kernel = scaled_probe.kernel / scale[:, None]
    return LinearProbe(kernel, scaled_probe.bias - mean @ kernel)


def _minimize_loss(features: np.ndarray, labels: np.ndarray, num_classes: int, l2_penalty: float) -> LinearProbe:
    num_examples, width = features.shape
    at_labels = (np.arange(num_examples), labels)

    def unflatten(parameters: np.ndarray) -> LinearProbe:
        return LinearProbe(kernel=parameters[num_classes:].reshape(width, num_classes), bias=parameters[:num_classes])

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        kernel, bias = unflatten(parameters)
        log_probs = scipy.special.log_softmax(features @ kernel.astype(np.float32) + bias, axis=1)
        loss = l2_penalty / 2 * np.square(kernel).sum() - log_probs[at_labels].sum()
        errors = np.exp(log_probs)
        errors[at_labels] -= 1
        gradient = np.append(errors.sum(axis=0), features.T @ errors.astype(np.float32) + l2_penalty * kernel)
        return loss / num_examples, gradient / num_examples

    start = np.zeros((width + 1) * num_classes)
    solution = scipy.optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=_LBFGS_OPTIONS)
    return unflatten(solution.x.astype(np.float32))
