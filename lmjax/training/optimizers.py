"""Schedules and optimizers. Rates are computed on the host, so one compiled step serves any budget."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Float

from lmjax.arrays import Array, Params, Role
from lmjax.training.config import TrainConfig

_MOMENTUM = 0.95


def rate_share(config: TrainConfig, step: int, total: float) -> float:
    """The share of the peak rate for a step, counted from 0, in a run of `total` steps."""
    default = 4000 if config.schedule == "noam" else config.warmup * total
    warmup = default if config.warmup_steps is None else config.warmup_steps
    if step + 1 <= warmup:
        return (step + 1) / warmup
    if config.schedule == "constant":
        return 1.0
    if config.schedule == "noam":
        return math.sqrt(max(warmup, 1) / (step + 1))
    done = min(max(step - warmup, 0) / max(total - warmup, 1), 1)
    return 1 - done if config.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2


def trainable(tree: Params, roles: Params) -> Params:
    """The tree with `None` for what is frozen, which therefore meets neither a gradient nor the optimizer."""
    return jax.tree.map(lambda leaf, role: None if role is Role.FROZEN else leaf, tree, roles)


def make_optimizer(config: TrainConfig, roles: Params) -> optax.GradientTransformation:
    """Gives the direction for each trainable parameter, weight decay included, at a rate of 1."""
    roles = trainable(roles, roles)
    beta2, epsilon = (0.98, 1e-9) if config.schedule == "noam" else (0.999, 1e-6)
    direction = optax.scale_by_adam(
        config.beta1, beta2 if config.beta2 is None else config.beta2, config.epsilon or epsilon
    )
    if config.optimizer == "adagrad":
        direction = optax.scale_by_rss(config.epsilon or 0.01, eps=0.0)
    if config.optimizer == "muon":
        labels = jax.tree.map(lambda role: "muon" if role is Role.MATRIX else "adam", roles)
        direction = optax.partition({"muon": _muon(), "adam": direction}, labels)
    return optax.chain(
        _clip(config.clip_norm) if config.clip_norm else optax.identity(),
        direction,
        optax.add_decayed_weights(config.weight_decay, jax.tree.map(lambda role: role is not Role.OFFSET, roles)),
    )


def _clip(limit: float) -> optax.GradientTransformation:
    """One product with a scalar, which fuses into what follows. Optax's own writes a copy of every gradient."""
    return optax.stateless(lambda grads, _: optax.tree.scale(limit / jnp.maximum(optax.tree.norm(grads), limit), grads))


def _muon() -> optax.GradientTransformation:
    """Orthogonalised momentum (Jordan et al. 2024), scaled up for a matrix with more outputs than inputs."""

    def start(params: Params) -> tuple[Params, Array]:
        return optax.tree.zeros_like(params), jnp.zeros((), jnp.int32)

    def update(grads: Params, state: Any, params: object = None) -> tuple[Params, Any]:
        momentum, count = optax.tree.update_moment(grads, state[0], _MOMENTUM, 1), state[1] + 1
        old, new = (share / (1 - _MOMENTUM**n) for share, n in ((_MOMENTUM, count + 1), (1 - _MOMENTUM, count)))
        ahead, structure = jax.tree.flatten(jax.tree.map(lambda m, g: old * m + new * g, momentum, grads))
        for shape in dict.fromkeys(x.shape for x in ahead):  # all of a shape at once, whatever the depth
            alike = [n for n, x in enumerate(ahead) if x.shape == shape]
            directions = _orthogonal(jnp.stack([ahead[n] for n in alike])) * max(1, shape[1] / shape[0]) ** 0.5
            for n, direction in zip(alike, jnp.unstack(directions), strict=True):
                ahead[n] = direction
        return jax.tree.unflatten(structure, ahead), (momentum, count)

    return optax.GradientTransformation(start, update)


def _orthogonal(x: Float[Array, "matrix m n"]) -> Array:
    """Five Newton-Schulz steps, which leave the singular values near 1."""
    if x.shape[1] > x.shape[2]:
        return _orthogonal(x.mT).mT

    def step(_: int, x: Array) -> Array:
        gram = x @ x.mT
        return 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x

    return jax.lax.fori_loop(0, 5, step, x / (jnp.linalg.norm(x, axis=(1, 2), keepdims=True) + 1e-8))


def peak_rates(config: TrainConfig) -> dict[str, float]:
    """The peak rate of each role, by the role's value."""
    assert config.learning_rate is not None
    rates = {role.value: config.learning_rate for role in Role}
    return rates | {Role.MATRIX.value: config.muon_learning_rate} if config.optimizer == "muon" else rates
