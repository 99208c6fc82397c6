"""A convolution over the tokens of rows that each hold one or more packed texts."""

import flax.linen as nn
import jax.numpy as jnp
from jax.nn.initializers import normal, zeros
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from lmjax.common.arrays import AnyArray, Array, Role
from lmjax.nn.layers import declare_param
from lmjax.nn.matmul import activation_dtype, matmul
from lmjax.nn.module import Module


class TokenConvolution(Module):
    """A linear layer on the `size` tokens around each one. Beyond the ends of a token's own text, it reads zeros."""

    size: int
    dtype: DTypeLike = jnp.float32
    init_std: float = 0.02

    @nn.compact
    def __call__(
        self, x: Float[Array, "row token width"], segments: Int[AnyArray, "row token"]
    ) -> Float[Array, "row token width"]:
        _, length, width = x.shape
        kernel = declare_param(self, "kernel", normal(self.init_std), (self.size, width, width), Role.TABLE)
        bias = declare_param(self, "bias", zeros, (width,), Role.OFFSET)

        reach = self.size // 2
        padded = jnp.pad(x, ((0, 0), (reach, reach), (0, 0)))
        padded_segments = jnp.pad(segments, ((0, 0), (reach, reach)))
        neighbours = []
        for start in range(self.size):
            is_same_text = padded_segments[:, start : start + length] == segments
            neighbours.append(jnp.where(is_same_text[..., None], padded[:, start : start + length], 0))
        windows = jnp.concatenate(neighbours, axis=-1).reshape(-1, self.size * width)

        output_dtype = activation_dtype(self.dtype, self.execution)
        output = matmul(
            windows, kernel.reshape(-1, width), self.dtype, self.execution, bias=bias, output_dtype=output_dtype
        )
        return output.reshape(x.shape)
