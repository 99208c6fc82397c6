"""An initialisation under which one attention head looks for each token in the other text of a pair.

To compare two texts, a model must find the words that they share. A briefly trained encoder does not learn this.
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
_TYPE_SHARE = 0.1  # The token type takes this fraction of an embedding's squared L2 norm.


def init_match_attention(params: Params, config: TransformerConfig) -> Params:
    """Returns an encoder's parameters with the token-type embeddings and the first layer's last head set by hand.

    The last dimension of the embeddings is reserved for the token type: it is positive in the first text, and negative
    in the second. The query and key projections select the same subset of the remaining dimensions, so equal tokens get
    a high logit. A token thus attends to its copy in the other text if there is one, and otherwise to itself.
    """
    tensors = flatten_dict(params, sep="/")
    type_dimension = config.width - 1

    def write(name: str, index: Any, values: ArrayLike) -> None:
        tensors[name] = jnp.asarray(tensors[name]).at[index].set(values)

    write("embeddings/tokens", np.s_[:, type_dimension], 0)
    token_norm = jnp.linalg.norm(tensors["embeddings/tokens"], axis=1).mean()
    type_norm = token_norm * (_TYPE_SHARE / (1 - _TYPE_SHARE)) ** 0.5
    write("embeddings/token_types", np.s_[:], 0)
    write("embeddings/token_types", np.s_[:2, type_dimension], jnp.array([type_norm, -type_norm]))

    # After the layer norm, an embedding's squared L2 norm is `width`. The gains scale the queries and keys so that
    # they give `_SAME_TOKEN_LOGIT` and `_OTHER_TEXT_LOGIT`.
    num_selected = config.head_dim - 1
    selected_squared_norm = (1 - _TYPE_SHARE) * num_selected
    type_squared_norm = _TYPE_SHARE * config.width
    num_logit_terms = 3 if config.is_disentangled else 1  # DeBERTa adds two terms for the distance.
    logit_divisor = (num_logit_terms * config.head_dim) ** 0.5
    token_gain = (_SAME_TOKEN_LOGIT * logit_divisor / selected_squared_norm) ** 0.5
    type_gain = (_OTHER_TEXT_LOGIT * logit_divisor / type_squared_norm) ** 0.5

    # The selection is spread out, since the dimensions of spectral vectors are ordered by their importance.
    selected_dimensions = np.linspace(0, type_dimension - 1, num_selected).round().astype(int)
    for name, type_sign in (("query", 1), ("key", -1)):  # Opposite signs favour keys of the other token type.
        head = np.zeros((config.width, config.head_dim))
        head[selected_dimensions, np.arange(num_selected)] = token_gain
        head[type_dimension, -1] = type_sign * type_gain
        write(f"layer_0/{name}/kernel", np.s_[:, -config.head_dim :], head)

    # The head adds the attended token's type to the second-to-last hidden dimension.
    write("layer_0/value/kernel", np.s_[type_dimension, -1], 1)
    write("layer_0/output/kernel", np.s_[-1, type_dimension - 1], 1)
    return unflatten_dict(tensors, sep="/")
