"""word2vec with negative sampling (Mikolov et al. 2013): CBOW and skip-gram."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jaxtyping import Float, Int

from lmjax.common.arrays import AnyArray, Array, Role
from lmjax.nn.layers import declare_param
from lmjax.nn.losses import weighted_sum


class Table(nn.Module):
    shape: tuple[int, int]
    start: Initializer

    @nn.compact
    def __call__(self, ids: AnyArray) -> Array:
        return jnp.asarray(declare_param(self, "tokens", self.start, self.shape, Role.TABLE))[ids]


class Word2Vec(nn.Module):
    """Gives the summed loss and the number of predictions. The `encoder` holds the input vectors."""

    vocab_size: int
    width: int
    window: int
    skipgram: bool
    divide: bool
    """Give CBOW's context its true gradient. Without it each word there gets the gradient of their mean."""

    @nn.compact
    def __call__(
        self, targets: Int[AnyArray, "row word target"], reach: Int[AnyArray, "row word 2"]
    ) -> tuple[Array, Array]:
        """`targets` holds each word and then its negatives, 0 being none; `reach` is its window to either side."""
        shape, bound = (self.vocab_size, self.width), 1 / self.width
        inputs = Table(shape, partial(jax.random.uniform, minval=-bound, maxval=bound), name="encoder")
        outputs = Table(shape, nn.initializers.zeros, name="contexts")
        return self.loss(inputs(targets[..., 0]), outputs(targets), targets, reach)

    @nn.nowrap
    def loss(
        self,
        inputs: Float[Array, "row word width"],
        outputs: Float[Array, "row word target width"],
        targets: AnyArray,
        reach: AnyArray,
    ) -> tuple[Array, Array]:
        shifts = [shift for shift in range(-self.window, self.window + 1) if shift]
        near = jnp.stack([reach[..., int(shift > 0)] >= abs(shift) for shift in shifts], axis=2)
        context = [jnp.roll(inputs, -shift, axis=1) for shift in shifts]
        if not self.skipgram:
            total = jnp.stack([near[..., i, None] * vectors for i, vectors in enumerate(context)]).sum(0)
            mean = total / jnp.maximum(near.sum(2, keepdims=True), 1)
            context = [mean if self.divide else total + jax.lax.stop_gradient(mean - total)]
            near = near.any(2, keepdims=True)
        scores = jnp.einsum("rwcd,rwtd->rwct", jnp.stack(context, axis=2), outputs)
        losses = jax.nn.softplus(jnp.where(jnp.arange(targets.shape[2]) == 0, -scores, scores))
        return weighted_sum(jnp.where(targets[:, :, None] > 0, losses, 0).sum(-1), near)
