"""Schedules and optimizers. Rates are computed on the host, so one compiled step serves any budget."""

import math

import jax
import jax.numpy as jnp
import optax

from lmjax.common.arrays import Params, Role
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.training.config import TrainConfig
from lmjax.training.muon import muon


def schedule_factor(config: TrainConfig, step: int, total: float) -> float:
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


def make_optimizer(
    config: TrainConfig, roles: Params, execution: ExecutionConfig = DEFAULT_EXECUTION
) -> optax.GradientTransformation:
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
        direction = optax.partition({"muon": muon(execution), "adam": direction}, labels)
    return optax.chain(
        _clip(config.clip_norm) if config.clip_norm else optax.identity(),
        direction,
        optax.add_decayed_weights(config.weight_decay, jax.tree.map(lambda role: role is not Role.OFFSET, roles)),
    )


def _clip(limit: float) -> optax.GradientTransformation:
    """One product with a scalar, which fuses into what follows. Optax's own writes a copy of every gradient."""
    return optax.stateless(lambda grads, _: optax.tree.scale(limit / jnp.maximum(optax.tree.norm(grads), limit), grads))


def peak_rates(config: TrainConfig) -> dict[str, float]:
    """The peak rate of each role, by the role's value."""
    assert config.learning_rate is not None
    rates = {role.value: config.learning_rate for role in Role}
    return rates | {Role.MATRIX.value: config.muon_learning_rate} if config.optimizer == "muon" else rates
