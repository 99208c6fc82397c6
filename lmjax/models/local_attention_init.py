"""Fresh weights under which the first layer's heads look at a token's neighbours.

With learned positions, a masked LM otherwise spends thousands of steps as a bag of words before it finds them.
"""

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from lmjax.common.arrays import Params
from lmjax.models.transformer_config import TransformerConfig

_AMPLITUDE = 0.15  # of the positions, which must stand out beside token embeddings that have begun to grow
_SHARPNESS = 20.0  # what a token at the wanted distance adds to a head's logit


def init_local_attention(params: Params, c: TransformerConfig) -> Params:
    """Positions are waves. A key is their phases, and a query those of the place 1 back, 1 on, 2 back and so on."""
    tensors, waves = flatten_dict(params, sep="/"), min(c.head_dim, c.embedding_dim, c.width) // 2
    rates = np.geomspace(2.0, 0.1, waves)

    def phases(places: np.ndarray) -> np.ndarray:
        return np.exp(1j * places[..., None] * rates)

    def real(x: np.ndarray) -> np.ndarray:
        return np.concatenate([x.real, x.imag], axis=-1)

    def put(name: str, column: int, values: np.ndarray) -> None:
        tensors[name] = jnp.asarray(tensors[name]).at[: len(values), column : column + values.shape[1]].set(values)

    put("embeddings/positions", 0, _AMPLITUDE * real(phases(np.arange(c.max_length))))
    if c.embedding_width:
        put("embeddings/projection/kernel", 0, np.eye(min(c.embedding_dim, c.width)))
    gain = (
        _SHARPNESS * c.head_dim**0.5 / c.embedding_dim
    ) ** 0.5  # after the norm, the waves' squares add up to the width
    for head in range(c.heads):
        turn = np.diag(phases(np.array((head // 2 + 1) * (-1) ** (head + 1))))
        put("layer_0/query/kernel", head * c.head_dim, gain * real(np.concatenate([turn, 1j * turn])))
        put("layer_0/key/kernel", head * c.head_dim, gain * np.eye(2 * waves))
    return unflatten_dict(tensors, sep="/")
