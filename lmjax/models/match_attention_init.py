"""An initialisation under which one attention head looks for each token in the other text of a pair.

Comparing two texts begins with finding the words that they share, which a briefly trained encoder does not learn.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import ArrayLike

from lmjax.common.arrays import Params
from lmjax.models.transformer_config import TransformerConfig

_SAME_TOKEN_LOGIT = 16.0
_OTHER_TEXT_LOGIT = 2.0  # It is added for a key of the other text, and subtracted for a key of the query's own text.
_TYPE_SHARE = 0.1  # The token type has this share of an embedding's squared length.


def init_match_attention(params: Params, config: TransformerConfig) -> Params:
    """Returns an encoder's parameters with its token types, and the first layer's last head, set by hand.

    The last dimension of the embeddings is reserved for the token type: it is positive in the first text, and negative
    in the second. The head's queries and keys copy the same other dimensions, so equal tokens get a high logit. A token
    thus attends to its copy in the other text if there is one, and otherwise to itself. The head's value is the type.
    """
    tensors = flatten_dict(params, sep="/")
    type_dimension = config.width - 1

    def write(name: str, index: Any, values: ArrayLike) -> None:
        tensors[name] = jnp.asarray(tensors[name]).at[index].set(values)

    write("embeddings/tokens", np.s_[:, type_dimension], 0)
    token_length = jnp.linalg.norm(tensors["embeddings/tokens"], axis=1).mean()
    type_length = token_length * (_TYPE_SHARE / (1 - _TYPE_SHARE)) ** 0.5
    write("embeddings/token_types", np.s_[:], 0)
    write("embeddings/token_types", np.s_[:2, type_dimension], jnp.array([type_length, -type_length]))

    # The norm gives an embedding a squared length of `width`. The gains turn its parts into the logits above.
    num_copied = config.head_dim - 1
    copied_squared_length = (1 - _TYPE_SHARE) * num_copied
    type_squared_length = _TYPE_SHARE * config.width
    logit_divisor = (config.head_dim * (3 if config.is_disentangled else 1)) ** 0.5
    token_gain = (_SAME_TOKEN_LOGIT * logit_divisor / copied_squared_length) ** 0.5
    type_gain = (_OTHER_TEXT_LOGIT * logit_divisor / type_squared_length) ** 0.5

    copied_dimensions = np.linspace(0, type_dimension - 1, num_copied).round().astype(int)
    for name, type_sign in (("query", 1), ("key", -1)):
        head = np.zeros((config.width, config.head_dim))
        head[copied_dimensions, np.arange(num_copied)] = token_gain
        head[type_dimension, -1] = type_sign * type_gain
        write(f"layer_0/{name}/kernel", np.s_[:, -config.head_dim :], head)

    # The type of the token that was found is added to the dimension before the token's own type.
    write("layer_0/value/kernel", np.s_[type_dimension, -1], 1)
    write("layer_0/output/kernel", np.s_[-1, type_dimension - 1], 1)
    return unflatten_dict(tensors, sep="/")
