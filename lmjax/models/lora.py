"""LoRA (Hu et al. 2021): a trained low-rank update to each matrix in the encoder's blocks."""

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from lmjax.common.arrays import Params, Role
from lmjax.nn.matmul import matmul

PART = "lora"
"""The key under which the adapters lie in the weights during training."""
_SCALE = 2.0  # This is alpha over the rank. Checkpoints rely on it.


def init_adapters(shapes: Params, roles: Params, rank: int, seed: int) -> Params:
    """Returns two fresh factors for each of an encoder's hidden matrices. Their product starts at zero."""
    flat_roles = flatten_dict(roles)
    adapters = {}
    for index, (path, matrix) in enumerate(sorted(flatten_dict(shapes).items())):
        if flat_roles[path] is not Role.MATRIX:
            continue
        input_size, output_size = matrix.shape
        key = jax.random.fold_in(jax.random.key(seed), index)
        adapters[(*path, "down")] = jax.random.normal(key, (input_size, rank)) * input_size**-0.5
        adapters[(*path, "up")] = jnp.zeros((rank, output_size))
    return unflatten_dict(adapters)


def merge_adapters(weights: Params) -> Params:
    """Returns the weights with the adapters, if there are any, added into the encoder's matrices."""
    if PART not in weights:
        return weights
    encoder = flatten_dict(weights["encoder"])
    adapters = flatten_dict(weights[PART])
    for path in sorted({factor_path[:-1] for factor_path in adapters}):
        update = matmul(adapters[(*path, "down")], adapters[(*path, "up")], jnp.float32)
        encoder[path] = encoder[path] + _SCALE * update
    merged = {part: value for part, value in weights.items() if part != PART}
    merged["encoder"] = unflatten_dict(encoder)
    return merged
