"""The base class of the transformer's modules, which builds basic layers with the settings of a `TransformerConfig`."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Float

from lmjax.common.arrays import Array, Role
from lmjax.models.transformer_config import TransformerConfig
from lmjax.nn.layers import Dense, Norm, declare_param
from lmjax.nn.module import Module


class TransformerModule(Module):
    """A module whose layers follow a `TransformerConfig`. `dtype` is the type of its matmuls."""

    config: TransformerConfig
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def dense(self, name: str, features: int, role: Role = Role.MATRIX) -> Dense:
        """Creates a linear layer."""
        config = self.config
        return Dense(features, self.dtype, config.bias, config.init_std, role, execution=self.execution, name=name)

    @nn.nowrap
    def norm(self, name: str) -> Norm:
        """Creates a layer norm or an RMS norm."""
        return Norm(self.config.norm_epsilon, self.config.bias, self.config.rms_norm, name=name)

    @nn.nowrap
    def embedding_table(self, name: str, size: int, width: int, init_scale: float = 1.0) -> Float[Array, "size width"]:
        """Creates a table of embeddings. Every device gets all of it, since any token may look up any row."""
        init = nn.initializers.normal(self.config.init_std * init_scale)
        table = declare_param(self, name, init, (size, width), Role.TABLE)
        return self.execution.replicate(jnp.asarray(table))
