"""A module's parameters: their shapes, their initial values, and their roles, which decide how each is optimized."""

import hashlib
import logging
import math
from functools import cached_property
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from lmjax.common.arrays import Params, Role
from lmjax.common.errors import require
from lmjax.common.programs import SharedJit
from lmjax.nn.layers import ROLES_COLLECTION, DeclaredRole

logger = logging.getLogger(__name__)

_FLAX_LAYER_ROLES = {"kernel": Role.TABLE, "embedding": Role.TABLE}


class ParameterSpec:
    """Describes the parameters of a module that is called with these arguments, without computing any."""

    def __init__(self, module: nn.Module, *arguments: Any) -> None:
        def init(key: jax.Array) -> Any:
            return module.init(key, *arguments, mutable=True)

        self._init = jax.jit(init)  # The shapes and the values then share one trace.

    @cached_property
    def _abstract_variables(self) -> Params:
        return jax.eval_shape(self._init, jax.random.key(0))

    @property
    def shapes(self) -> Params:
        """The `jax.ShapeDtypeStruct` of each parameter."""
        return self._abstract_variables["params"]

    @property
    def roles(self) -> Params:
        """The `Role` of each parameter. Flax's own layers declare none, so theirs follow from the parameter's name."""
        recorded = flatten_dict(self._abstract_variables.get(ROLES_COLLECTION, {}))
        roles = {}
        for path in flatten_dict(self.shapes):
            declaration = recorded.get(path)
            if isinstance(declaration, DeclaredRole):
                roles[path] = declaration.role
            else:
                roles[path] = _FLAX_LAYER_ROLES.get(path[-1], Role.OFFSET)
        return unflatten_dict(roles)

    def initialize(self, seed: int, pretrained: Params) -> Params:
        """Returns the starting weights. Each top-level part, such as "encoder", is the pretrained one or else fresh."""
        fresh_parts = [part for part in self.shapes if part not in pretrained]
        if pretrained and fresh_parts:
            logger.info(f"New, so starting at random: {', '.join(fresh_parts)}.")

        def init_fresh_parts(key: jax.Array) -> Params:
            params = self._init(key)["params"]
            return {part: params[part] for part in fresh_parts}

        weights = dict(pretrained)
        key = jax.random.key(seed)
        if fresh_parts and isinstance(key, jax.core.Tracer):  # The caller compiles this into a program of its own.
            weights |= init_fresh_parts(key)
        elif fresh_parts:
            weights |= SharedJit(init_fresh_parts)(key)
        return {part: weights[part] for part in self.shapes}


def check_shapes(weights: Params, expected: Params, source: object) -> None:
    """Refuses weights that lack a tensor or hold one of the wrong shape. `source` names them in the message."""
    tensors = flatten_dict(weights, sep="/")
    for name, abstract in flatten_dict(expected, sep="/").items():
        require(name in tensors, f"{source} lacks the tensor {name}.")
        shape = tensors[name].shape
        require(
            shape == abstract.shape,
            f"{source}: the tensor {name} has shape {shape}, and the model's config needs {abstract.shape}.",
        )


def count_parameters(shapes: Params) -> int:
    """Returns the number of elements in a tree of arrays or of their shapes."""
    return sum(math.prod(x.shape) for x in jax.tree.leaves(shapes))


def fingerprint_weights(weights: Params) -> str:
    """Returns a hash of the weights' values."""
    digest = hashlib.sha256()
    for tensor in jax.tree.leaves(weights):
        digest.update(np.ascontiguousarray(tensor).data)
    return digest.hexdigest()
