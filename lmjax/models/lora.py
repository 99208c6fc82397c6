"""LoRA (Hu et al. 2021): a trained low-rank change to each matrix in the encoder's blocks."""

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from lmjax.common.arrays import Params, Role
from lmjax.nn.matmul import matmul

PART = "lora"
_SCALE = 2.0  # alpha over the rank. Checkpoints rely on it.


def init_adapters(shapes: Params, roles: Params, rank: int, seed: int) -> Params:
    """Fresh factors for an encoder's matrices. Their product is zero."""
    kinds, factors = flatten_dict(roles), {}
    for index, (path, like) in enumerate(sorted(flatten_dict(shapes).items())):
        if kinds[path] is Role.MATRIX:
            (inputs, outputs), key = like.shape, jax.random.fold_in(jax.random.key(seed), index)
            factors[(*path, "down")] = jax.random.normal(key, (inputs, rank)) * inputs**-0.5
            factors[(*path, "up")] = jnp.zeros((rank, outputs))
    return unflatten_dict(factors)


def merge_adapters(weights: Params) -> Params:
    """The weights of a plain model that computes the same."""
    if PART not in weights:
        return weights
    encoder, factors = flatten_dict(weights["encoder"]), flatten_dict(weights[PART])
    for path in sorted({path[:-1] for path in factors}):
        encoder[path] = encoder[path] + _SCALE * matmul(factors[(*path, "down")], factors[(*path, "up")], jnp.float32)
    return {part: value for part, value in weights.items() if part != PART} | {"encoder": unflatten_dict(encoder)}
