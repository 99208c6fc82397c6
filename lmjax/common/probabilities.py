"""Probabilities from logits, in NumPy. Importing `scipy.special` for these would delay a process's first answer."""

import numpy as np


def softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    """Returns probabilities that add up to 1 along the axis."""
    exponentials = np.exp(logits - logits.max(axis, keepdims=True))
    return exponentials / exponentials.sum(axis, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Returns the probability for each logit on its own."""
    with np.errstate(over="ignore"):  # The quotient is then 0, which is right.
        return 1 / (1 + np.exp(-logits))
