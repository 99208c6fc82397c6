"""The learning-rate schedules and the optimizers.

A step's learning rate is computed on the host and passed in, so one compiled step serves a run of any length.
"""

import math

import jax
import jax.numpy as jnp
import optax

from lmjax.common.arrays import Params, Role
from lmjax.common.errors import UserError
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.training.config import TrainConfig
from lmjax.training.muon import muon

_NOAM_WARMUP_STEPS = 4000
_ADAGRAD_INITIAL_ACCUMULATOR = 0.01


def schedule_factor(config: TrainConfig, step: int, total_steps: float) -> float:
    """Returns the share of the peak learning rate for a step, which counts from 0."""
    warmup_steps = _warmup_steps(config, total_steps)
    if step + 1 <= warmup_steps:
        return (step + 1) / warmup_steps
    if config.schedule == "constant":
        return 1.0
    if config.schedule == "noam":
        return math.sqrt(max(warmup_steps, 1) / (step + 1))
    decay_progress = min(max(step - warmup_steps, 0) / max(total_steps - warmup_steps, 1), 1)
    if config.schedule == "linear":
        return 1 - decay_progress
    return (1 + math.cos(math.pi * decay_progress)) / 2


def peak_learning_rates(config: TrainConfig) -> dict[str, float]:
    """Returns the peak learning rate for each kind of parameter, keyed by `Role.value`."""
    assert config.learning_rate is not None
    rates = {role.value: config.learning_rate for role in Role}
    if config.optimizer == "muon":
        if config.muon_learning_rate is None:
            raise UserError("Give `train.muon_learning_rate`. It may be None only when you pretrain a transformer.")
        rates[Role.MATRIX.value] = config.muon_learning_rate
    return rates


def trainable(tree: Params, roles: Params) -> Params:
    """Replaces each frozen parameter's leaf by None, so that it gets neither a gradient nor optimizer state."""
    return jax.tree.map(lambda leaf, role: None if role is Role.FROZEN else leaf, tree, roles)


def make_optimizer(
    config: TrainConfig, roles: Params, execution: ExecutionConfig = DEFAULT_EXECUTION
) -> optax.GradientTransformation:
    """Returns the optimizer without a learning rate. Its updates, times the rate, are subtracted from the weights."""
    roles = trainable(roles, roles)
    is_decayed = jax.tree.map(lambda role: role is not Role.OFFSET, roles)
    return optax.chain(
        _clip_by_global_norm(config.clip_norm),
        _scale_gradients(config, roles, execution),
        optax.add_decayed_weights(config.weight_decay, is_decayed),
    )


def _warmup_steps(config: TrainConfig, total_steps: float) -> float:
    if config.warmup_steps is not None:
        return config.warmup_steps
    if config.schedule == "noam":
        return _NOAM_WARMUP_STEPS
    return config.warmup * total_steps


def _scale_gradients(config: TrainConfig, roles: Params, execution: ExecutionConfig) -> optax.GradientTransformation:
    if config.optimizer == "adagrad":
        return optax.scale_by_rss(config.epsilon or _ADAGRAD_INITIAL_ACCUMULATOR, eps=0.0)
    if config.optimizer == "muon":
        labels = jax.tree.map(lambda role: "muon" if role is Role.MATRIX else "adam", roles)
        return optax.partition({"muon": muon(execution), "adam": _scale_by_adam(config)}, labels)
    return _scale_by_adam(config)


def _scale_by_adam(config: TrainConfig) -> optax.GradientTransformation:
    """Returns Adam with BERT's defaults, or with the noam schedule those of "Attention Is All You Need"."""
    beta2 = 0.999
    epsilon = 1e-6
    if config.schedule == "noam":
        beta2 = 0.98
        epsilon = 1e-9
    if config.beta2 is not None:
        beta2 = config.beta2
    return optax.scale_by_adam(config.beta1, beta2, config.epsilon or epsilon)


def _clip_by_global_norm(max_norm: float) -> optax.GradientTransformation:
    if not max_norm:
        return optax.identity()

    # One product with a scalar fuses into what follows. `optax.clip_by_global_norm` writes a copy of every gradient.
    def clip(grads: optax.Updates, params: optax.Params | None) -> optax.Updates:
        return optax.tree.scale(max_norm / jnp.maximum(optax.tree.norm(grads), max_norm), grads)

    return optax.stateless(clip)
