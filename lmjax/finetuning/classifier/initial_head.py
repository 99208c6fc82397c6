"""Fits a classifier's first head to frozen vectors, by linear discriminant analysis (LDA) or logistic regression."""

import numpy as np
from jaxtyping import Float, Int

from lmjax.models.linear_probe import LinearProbe, fit_logistic_regression

_SHRINKAGE = 0.5
"""How far the covariance is shrunk towards a scaled identity. At 1, a text gets the label of the nearest mean."""
_MARGIN = 1.5
"""On average, the log-odds of an example's own label at the start. It leaves the encoder much to learn."""
_MAX_WEIGHT_NORM = 4.0
"""Vectors that hardly differ would get huge weights, which magnify each step of the encoder."""
_PROBE_PENALTY = 0.01
"""The L2 penalty of logistic regression on vectors of length 1. It is scikit-learn's `C=100`."""


def fit_lda(
    vectors: Float[np.ndarray, "example width"], labels: Int[np.ndarray, " example"], num_labels: int
) -> LinearProbe:
    """Returns the classifier for equally common labels, whose vectors share one covariance around their own means."""
    vectors = vectors.astype(np.float64)
    centre = vectors.mean(axis=0)
    centred = vectors - centre
    is_label = labels == np.arange(num_labels)[:, None]
    means = is_label @ centred / np.maximum(is_label.sum(axis=1, keepdims=True), 1)
    residuals = centred - means[labels]
    covariance = residuals.T @ residuals / len(vectors)
    # The identity's scale comes from all the variance, since labels with one example each have none within them.
    scaled_identity = max(np.square(centred).mean(), 1e-12) * np.eye(len(centre))
    kernel = np.linalg.solve((1 - _SHRINKAGE) * covariance + _SHRINKAGE * scaled_identity, means.T)
    bias = -np.sum(means.T * kernel, axis=0) / 2 - centre @ kernel
    return LinearProbe(kernel, bias)


def fit_initial_head(
    vectors: Float[np.ndarray, "example width"],
    labels: Int[np.ndarray, " example"],
    label_shares: Float[np.ndarray, " label"],
) -> LinearProbe:
    """Returns LDA's classifier, made less confident, and with a bias for how common each label is.

    At LDA's own confidence the training examples would have hardly any loss, and the encoder would not learn.
    """
    num_labels = len(label_shares)
    lda = fit_lda(vectors, labels, num_labels)
    logits = lda.logits(vectors)
    own_logits = logits[np.arange(len(labels)), labels]
    other_logits = (logits.sum(axis=1) - own_logits) / (num_labels - 1)
    mean_margin = np.mean(own_logits - other_logits)
    wanted_margin = np.log(num_labels) + _MARGIN
    scale = wanted_margin / max(mean_margin, wanted_margin)
    weight_norm = np.linalg.norm(lda.kernel, axis=0).mean()
    scale = min(scale, _MAX_WEIGHT_NORM / max(weight_norm, _MAX_WEIGHT_NORM))
    kernel = scale * lda.kernel
    bias = scale * lda.bias + np.log(label_shares * num_labels)
    return LinearProbe(kernel.astype(np.float32), bias.astype(np.float32))


def fit_probe_head(
    vectors: Float[np.ndarray, "example width"],
    labels: Int[np.ndarray, " example"],
    label_shares: Float[np.ndarray, " label"],
) -> LinearProbe:
    """Returns logistic regression's classifier, with its bias moved from the examples' shares to the given ones."""
    num_labels = len(label_shares)
    penalty = _PROBE_PENALTY * float(np.square(vectors).sum(axis=1).mean())
    probe = fit_logistic_regression(vectors, labels, num_labels, l2_penalty=penalty, standardize=False)
    counts = np.maximum(np.bincount(labels, minlength=num_labels), 0.5)
    bias = probe.bias + np.log(label_shares * counts.sum() / counts)
    return LinearProbe(probe.kernel.astype(np.float32), bias.astype(np.float32))
