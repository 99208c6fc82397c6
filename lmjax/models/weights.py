"""A module's parameters: their shapes and roles, and their values at the start of a run."""

import hashlib
import logging
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from lmjax.common.arrays import Params, Role
from lmjax.common.errors import require

logger = logging.getLogger(__name__)

_STOCK_ROLES = {"kernel": Role.TABLE, "embedding": Role.TABLE}


class ParameterSpec:
    """The parameters of a module called with these arguments, found without computing any."""

    def __init__(self, module: nn.Module, *arguments: Any) -> None:
        self._init: Callable[[jax.Array], Any] = jax.jit(lambda key: module.init(key, *arguments))  # so traced once

    @cached_property
    def _variables(self) -> Params:
        return jax.eval_shape(self._init, jax.random.key(0))

    @property
    def shapes(self) -> Params:
        return self._variables["params"]

    @property
    def roles(self) -> Params:
        """Stock Flax layers declare no role: their kernels and embeddings count as tables, the rest as offsets."""
        roles = {path: _STOCK_ROLES.get(path[-1], Role.OFFSET) for path in flatten_dict(self.shapes)}
        declared = flatten_dict(self._variables.get("roles", {}))
        return unflatten_dict(roles | {path: declaration.role for path, declaration in declared.items()})

    def initialize(self, seed: int, given: Params) -> Params:
        """The parts (`encoder`, `pooler`, ...) that are given, and fresh weights for the others."""
        fresh = [part for part in self.shapes if part not in given]
        if given and fresh:
            logger.info(f"New, so starting at random: {', '.join(fresh)}.")

        def make(key: jax.Array) -> Params:
            return {part: params for part, params in self._init(key)["params"].items() if part in fresh}

        made = jax.jit(make)(jax.random.key(seed)) if fresh else {}
        return {part: given[part] if part in given else made[part] for part in self.shapes}


def check_shapes(found: Params, expected: Params, source: object) -> None:
    """Refuses weights that lack a tensor or hold a misshapen one."""
    tensors = flatten_dict(found, sep="/")
    for name, like in flatten_dict(expected, sep="/").items():
        require(name in tensors, f"{source} lacks the tensor {name}.")
        require(
            tensors[name].shape == like.shape,
            f"{source}: the tensor {name} has shape {tensors[name].shape}, and the model's config needs {like.shape}.",
        )


def count_parameters(shapes: Params) -> int:
    return sum(math.prod(x.shape) for x in jax.tree.leaves(shapes))


def fingerprint_weights(weights: Params) -> str:
    digest = hashlib.sha256()
    for tensor in jax.tree.leaves(weights):
        digest.update(np.ascontiguousarray(tensor).data)
    return digest.hexdigest()
