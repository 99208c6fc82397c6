"""The loss of coreference by span ranking. `span_ranking.py` describes the features and the head's outputs."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from lmjax.common.arrays import NamedArrays
from lmjax.nn.layers import take_columns
from lmjax.tasks.base.task import Loss


def span_ranking_loss(outputs: NamedArrays, features: NamedArrays) -> Loss:
    """Returns the summed loss of detecting mentions and of choosing antecedents, and the number of true mentions."""
    mention_logits = outputs.token["mentions"]
    cluster_ids = features.token["clusters"]
    is_mention = cluster_ids > 0
    detection_loss = optax.sigmoid_binary_cross_entropy(mention_logits, is_mention).sum()

    # The second axis numbers the windows in a row, and a row holds only one.
    spans = outputs.segment["spans"][:, 0]
    links = outputs.segment["links"][:, 0]
    num_rows, num_spans = spans.shape
    span_clusters = take_columns(cluster_ids.reshape(num_rows, -1), spans)
    span_logits = take_columns(mention_logits.reshape(num_rows, -1), spans)

    # These masks have the axes [row, span, antecedent]. An antecedent is an earlier span, true or predicted.
    is_earlier = np.tri(num_spans, k=-1, dtype=bool)
    is_candidate = is_earlier & ((span_clusters > 0) | (span_logits > 0))[:, None, :]
    is_correct = is_candidate & (span_clusters[:, :, None] == span_clusters[:, None, :])

    log_normalizer = jnp.logaddexp(jax.nn.logsumexp(jnp.where(is_candidate, links, -1e9), axis=-1), 0)
    correct_logit = jax.nn.logsumexp(jnp.where(is_correct, links, -1e9), axis=-1)
    correct_logit = jnp.where(is_correct.any(axis=-1), correct_logit, 0)
    antecedent_loss = jnp.where(span_clusters > 0, log_normalizer - correct_logit, 0).sum()
    return detection_loss + antecedent_loss, is_mention.sum(dtype=jnp.float32)
