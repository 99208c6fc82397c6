"""The losses of embedders and rerankers. Each reads a score for each query and document, and ignores masked cells."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Bool, Float

from lmjax.common.arrays import Array
from lmjax.nn.losses import weighted_sum
from lmjax.tasks.base.task import Loss

Scores = Float[Array, "query document"]
Mask = Bool[Array, "query document"]
_MASKED_LOGIT = -1e9


def listwise_loss(logits: Scores, targets: Scores, mask: Mask) -> Loss:
    """Returns the KL divergence of each query's softmax over the documents from its target distribution.

    With one positive as the target this is InfoNCE, which sentence-transformers calls MultipleNegativesRankingLoss.
    """
    log_probabilities = jax.nn.log_softmax(jnp.where(mask, logits, _MASKED_LOGIT))
    losses = optax.losses.kl_divergence(log_probabilities, targets)
    return weighted_sum(losses, mask.any(axis=1))


def cosent_loss(logits: Scores, targets: Scores, mask: Mask) -> Loss:
    """Returns CoSENT (Su 2022), which asks that of any two pairs, the one with the higher target scores higher.

    Each query has one unmasked document. Only the order of the targets matters, so they may be on any scale.
    """
    is_pair = mask.any(axis=1)
    pair_logits = jnp.where(mask, logits, 0).sum(axis=1)
    pair_targets = jnp.where(mask, targets, 0).sum(axis=1)
    should_be_lower = (pair_targets[:, None] < pair_targets[None]) & is_pair[:, None] & is_pair[None]
    violations = jnp.where(should_be_lower, pair_logits[:, None] - pair_logits[None], _MASKED_LOGIT)
    loss = jax.nn.softplus(jax.nn.logsumexp(violations))
    num_pairs = is_pair.sum(dtype=jnp.float32)
    return loss * num_pairs, num_pairs
