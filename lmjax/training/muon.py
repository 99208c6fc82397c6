"""Muon (Jordan et al. 2024): Nesterov momentum whose matrices are made nearly orthogonal."""

# `optax.contrib.muon` gives the same updates, but leaves each matrix sharded, so its Newton-Schulz products need
# collectives. For BERT-base's matrices on 8 devices, it sends about 2 GB in each step, where this sends 0.1 GB.

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Float

from lmjax.common.arrays import Array, Params, batched
from lmjax.nn.execution import ExecutionConfig

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5
_STACK_ELEMENTS = 8 << 20  # In bf16, a stack of this size stays in a GPU's L2 cache from one product to the next.


def muon(execution: ExecutionConfig) -> optax.GradientTransformation:
    """Returns Muon without a learning rate. Its state is the momentum and the number of steps."""

    def init(params: Params) -> tuple[Params, Array]:
        return optax.tree.zeros_like(params), jnp.zeros((), jnp.int32)

    def update(grads: Params, state: Any, params: object = None) -> tuple[Params, Any]:
        old_momentum, old_count = state
        momentum = optax.tree.update_moment(grads, old_momentum, _MOMENTUM, 1)
        count = old_count + 1
        # Nesterov's look-ahead, with Adam's correction for a momentum that starts at zero.
        momentum_weight = _MOMENTUM / (1 - _MOMENTUM ** (count + 1))
        gradient_weight = (1 - _MOMENTUM) / (1 - _MOMENTUM**count)
        nesterov = jax.tree.map(lambda mean, grad: momentum_weight * mean + gradient_weight * grad, momentum, grads)
        matrices, structure = jax.tree.flatten(nesterov)
        return jax.tree.unflatten(structure, _orthogonal_updates(matrices, execution)), (momentum, count)

    return optax.GradientTransformation(init, update)


def _orthogonal_updates(matrices: Sequence[Array], execution: ExecutionConfig) -> list[Array]:
    """Orthogonalizes the matrices, in stacks of one shape. An accelerator computes in bf16, as Jordan et al. do."""
    dtype = jnp.float32 if execution.platform == "cpu" else jnp.bfloat16
    num_shards = 1
    if execution.mesh is not None:
        num_shards = execution.mesh.shape["fsdp"]
    updates = {}
    for indices in _stacks(matrices, num_shards):
        inputs, outputs = matrices[indices[0]].shape
        # Each shard takes whole matrices, so the products need no collectives. Zeros pad the last shards.
        padding = [jnp.zeros((inputs, outputs), dtype)] * (-len(indices) % num_shards)
        stack = jnp.stack([matrices[index].astype(dtype) for index in indices] + padding)
        stack = execution.shard_over_fsdp(stack)
        orthogonal = execution.shard_over_fsdp(_orthogonalize(stack))
        scale = max(1, outputs / inputs) ** 0.5
        for position, index in enumerate(indices):
            updates[index] = orthogonal[position].astype(jnp.float32) * scale
    return [updates[index] for index in range(len(matrices))]


def _stacks(matrices: Sequence[Array], num_shards: int) -> Iterator[list[int]]:
    """Yields the indices of each stack's matrices."""
    for shape in dict.fromkeys(matrix.shape for matrix in matrices):
        same_shape = [index for index, matrix in enumerate(matrices) if matrix.shape == shape]
        on_each_shard = max(_STACK_ELEMENTS // matrices[same_shape[0]].size, 1)
        yield from batched(same_shape, on_each_shard * num_shards)


def _orthogonalize(x: Float[Array, "matrix m n"]) -> Float[Array, "matrix m n"]:
    """Takes Newton-Schulz steps, which leave the singular values near 1."""
    if x.shape[1] > x.shape[2]:
        return _orthogonalize(x.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ
    identity = jnp.eye(x.shape[1], dtype=jnp.float32)
    norms = jnp.linalg.norm(x.astype(jnp.float32), axis=(1, 2), keepdims=True)
    x = (x / (norms + 1e-8)).astype(x.dtype)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        # All the sums are taken on the small square matrices, so that the larger `x` is only read by matmuls.
        polynomial = linear * identity + cubic * gram.astype(jnp.float32) + quintic * (gram @ gram).astype(jnp.float32)
        x = polynomial.astype(x.dtype) @ x
    return x
