"""The layers that take a text's pooled vector to a sentence embedder's vector."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Float

from lmjax.common.arrays import Array
from lmjax.models.embedder_config import Activation, EmbedderConfig, EmbeddingLayer
from lmjax.nn.layers import ACTIVATIONS, Dense, Norm

ACTIVATION_FUNCTIONS: dict[Activation, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "gelu": ACTIVATIONS["gelu"],
    "silu": jax.nn.silu,
    "softplus": jax.nn.softplus,
}

_LAYER_NORM_EPSILON = 1e-5  # PyTorch's default, which sentence-transformers keeps


class EmbeddingLayers(nn.Module):
    """The steps from a text's pooled vector to its embedding. They compute in float32."""

    config: EmbedderConfig

    @nn.compact
    def __call__(self, x: Float[Array, "*batch pooled"]) -> Float[Array, "*batch width"]:
        x = x.astype(jnp.float32)
        for number, layer in enumerate(self.config.layers):
            if layer.kind == "dense":
                x = self.dense(x, layer, number)
            elif layer.kind == "layer_norm":
                x = Norm(_LAYER_NORM_EPSILON, name=f"layer_{number}")(x)
            else:
                x = l2_normalize(x)
        return l2_normalize(x) if self.config.normalize else x

    @nn.nowrap
    def dense(self, x: Array, layer: EmbeddingLayer, number: int) -> Array:
        linear = Dense(layer.width, use_bias=layer.bias, name=f"layer_{number}")
        output = ACTIVATION_FUNCTIONS[layer.activation](linear(x))
        if not layer.residual:
            return output
        if x.shape[-1] != layer.width:
            x = Dense(layer.width, use_bias=False, name=f"residual_{number}")(x)
        return output + x


def l2_normalize(x: Array) -> Array:
    """Scales each vector to length 1. A vector of zeros stays as it is, and has a finite gradient."""
    return x * jax.lax.rsqrt(jnp.maximum(jnp.square(x).sum(-1, keepdims=True), 1e-24))
