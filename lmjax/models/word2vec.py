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


class _EmbeddingTable(nn.Module):
    shape: tuple[int, int]
    initializer: Initializer

    @nn.compact
    def __call__(self, ids: AnyArray) -> Array:
        table = declare_param(self, "tokens", self.initializer, self.shape, Role.TABLE)
        return jnp.asarray(table)[ids]


class Word2Vec(nn.Module):
    """Predicts each word from its neighbours. The input table is stored as "encoder", the output as "contexts"."""

    vocab_size: int
    width: int
    window: int
    skipgram: bool
    divide_gradient: bool
    """Whether CBOW's context words get their true gradient. Otherwise each gets the gradient of their mean."""

    @nn.compact
    def __call__(
        self, targets: Int[AnyArray, "row word target"], window_sizes: Int[AnyArray, "row word 2"]
    ) -> tuple[Array, Array]:
        """Returns the summed loss and the number of predictions.

        `targets` holds each word's id and then those of its negative samples, where 0 means none. `window_sizes` holds
        how many neighbours each word has to its left and to its right.
        """
        shape = (self.vocab_size, self.width)
        uniform = partial(jax.random.uniform, minval=-1 / self.width, maxval=1 / self.width)
        input_table = _EmbeddingTable(shape, uniform, name="encoder")
        output_table = _EmbeddingTable(shape, nn.initializers.zeros, name="contexts")
        return self.loss(input_table(targets[..., 0]), output_table(targets), targets, window_sizes)

    @nn.nowrap
    def loss(
        self,
        input_vectors: Float[Array, "row word width"],
        output_vectors: Float[Array, "row word target width"],
        targets: Int[AnyArray, "row word target"],
        window_sizes: Int[AnyArray, "row word 2"],
    ) -> tuple[Array, Array]:
        """Returns the summed loss and the number of predictions, given vectors that are already looked up."""
        masks = []
        neighbours = []
        for offset in [*range(-self.window, 0), *range(1, self.window + 1)]:
            side = 0 if offset < 0 else 1
            masks.append(window_sizes[..., side] >= abs(offset))
            neighbours.append(jnp.roll(input_vectors, -offset, axis=1))
        in_window = jnp.stack(masks, axis=2)

        if self.skipgram:  # Each neighbour makes a prediction.
            contexts = jnp.stack(neighbours, axis=2)
            is_prediction = in_window
        else:  # The neighbours' mean makes one.
            contexts = self.mean_context(neighbours, in_window)[:, :, None]
            is_prediction = in_window.any(2, keepdims=True)

        scores = jnp.einsum("rwcd,rwtd->rwct", contexts, output_vectors)
        is_positive = jnp.arange(targets.shape[2]) == 0
        losses = jax.nn.softplus(jnp.where(is_positive, -scores, scores))
        return weighted_sum(jnp.where(targets[:, :, None] > 0, losses, 0).sum(-1), is_prediction)

    @nn.nowrap
    def mean_context(self, neighbours: list[Array], in_window: Array) -> Float[Array, "row word width"]:
        masked = [in_window[..., index, None] * vectors for index, vectors in enumerate(neighbours)]
        total = jnp.stack(masked).sum(0)
        mean = total / jnp.maximum(in_window.sum(2, keepdims=True), 1)
        if self.divide_gradient:
            return mean
        return total + jax.lax.stop_gradient(mean - total)  # It has the value of the mean and the gradient of the sum.
