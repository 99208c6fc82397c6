"""An initialisation under which the first layer's attention heads look at each token's neighbours.

With learned positions, a masked LM otherwise spends thousands of steps as a bag of words before it learns that.
"""

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from lmjax.common.arrays import Params
from lmjax.models.transformer_config import TransformerConfig

_AMPLITUDE = 0.15  # The position embeddings must stand out beside token embeddings that have begun to grow.
_SHARPNESS = 20.0  # A token at a head's preferred offset adds this much to its attention logit.


def init_local_attention(params: Params, config: TransformerConfig) -> Params:
    """Returns an encoder's parameters with its position embeddings, and its first queries and keys, set by hand.

    The position embeddings become cosines and sines of several frequencies. Each head's key copies them, and its query
    rotates them to those of another position: one back for the first head, one ahead for the second, then two back,
    and so on.
    """
    tensors = flatten_dict(params, sep="/")
    num_frequencies = min(config.head_dim, config.embedding_dim, config.width) // 2
    frequencies = np.geomspace(2.0, 0.1, num_frequencies)

    def phases(positions: np.ndarray) -> np.ndarray:
        return np.exp(1j * positions[..., None] * frequencies)

    def write(name: str, first_column: int, values: np.ndarray) -> None:
        num_rows, num_columns = values.shape
        columns = slice(first_column, first_column + num_columns)
        tensors[name] = jnp.asarray(tensors[name]).at[:num_rows, columns].set(values)

    write("embeddings/positions", 0, _AMPLITUDE * _as_real(phases(np.arange(config.max_length))))
    if config.embedding_width:
        write("embeddings/projection/kernel", 0, np.eye(min(config.embedding_dim, config.width)))

    # After the embeddings' norm, the squares of the cosines and sines add up to the embeddings' size.
    gain = (_SHARPNESS * config.head_dim**0.5 / config.embedding_dim) ** 0.5
    for head in range(config.heads):
        distance = head // 2 + 1
        offset = distance if head % 2 else -distance
        rotation = np.diag(phases(np.array(offset)))
        first_column = head * config.head_dim
        write("layer_0/query/kernel", first_column, gain * _as_real(np.concatenate([rotation, 1j * rotation])))
        write("layer_0/key/kernel", first_column, gain * np.eye(2 * num_frequencies))
    return unflatten_dict(tensors, sep="/")


def _as_real(x: np.ndarray) -> np.ndarray:
    return np.concatenate([x.real, x.imag], axis=-1)
