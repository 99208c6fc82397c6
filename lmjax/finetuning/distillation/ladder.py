"""The shapes that a transformer is cut down to, and which of them to train next. Nothing here reads any weights."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from lmjax.models.transformer_config import TransformerConfig

_SHARES = (
    (1, 1),
    (1, 1 / 2),
    (2 / 3, 1 / 2),
    (2 / 3, 1 / 4),
    (1 / 2, 1 / 4),
    (1 / 2, 1 / 8),
    (5 / 12, 1 / 8),
    (1 / 3, 1 / 8),
    (1 / 4, 1 / 8),
    (1 / 6, 1 / 8),
    (1 / 12, 1 / 8),
)
"""Each rung's share of the layers and of each MLP's neurons. Neither grows, so a rung can be cut from any above it.

Neurons go before layers, since the neurons that stay can make up for much of what the others did.
"""
_MIN_SAVING = 1.2
"""A student must need this many times fewer products than the teacher."""
_EASY_POINTS = 1.0
"""After a shape that passes by this much, the next one is skipped."""
_HOPELESS_POINTS = 5.0
"""A shape that misses by more than this after one round gets no second one, unless a larger shape has passed."""


class Attempt(NamedTuple):
    """A round of training, and its outcome."""

    rung: int
    shortfall: float
    """The points by which the student is under the score that it needs. At 0 or less, it has passed."""


def shortfall(score: float, teacher_score: float, max_loss: float) -> float:
    """Returns the points that a student lacks, which are 0 or fewer if it is good enough."""
    return round(teacher_score - max_loss - score, 6)  # A loss of exactly `max_loss` is allowed.


def cost(config: TransformerConfig) -> int:
    """Counts the multiplications for each token in the blocks' dense layers."""
    attention = 2 * (config.heads + config.num_key_value_heads) * config.head_dim
    mlp = (3 if config.gated else 2) * config.feed_forward
    return config.layers * config.width * (attention + mlp)


def make_ladder(base: TransformerConfig, teacher: TransformerConfig) -> list[TransformerConfig]:
    """Returns the shapes that can be cut from `base` and are cheaper than the teacher, from the largest down."""
    shapes = []
    for layer_share, neuron_share in _SHARES:
        layers = max(round(layer_share * base.layers), 1)
        feed_forward = math.ceil(neuron_share * base.feed_forward)
        shapes.append(replace(base.without_decoder(), layers=layers, feed_forward=feed_forward))
    return [shape for shape in dict.fromkeys(shapes) if _MIN_SAVING * cost(shape) <= cost(teacher)]


def first_rung(ladder: Sequence[TransformerConfig], base: TransformerConfig, teacher: TransformerConfig) -> int:
    """Returns the rung to begin at. Larger shapes train slowly and gain little speed, so they are only a fallback."""
    limit = min(cost(base) / 2, cost(teacher) / 4)
    return next((rung for rung, shape in enumerate(ladder) if cost(shape) <= limit), len(ladder) - 1)


def next_rung(attempts: Sequence[Attempt], num_rungs: int, rounds_left: int) -> int | None:
    """Returns the rung on which the next round is best spent, or None once the smallest shape has passed.

    Once a shape has passed, only smaller ones can win. Until then, a shape is trained further for as long as
    its gains promise to close the gap, and otherwise a larger one takes its place.
    """
    passed = [attempt.rung for attempt in attempts if attempt.shortfall <= 0]
    rung, gap = attempts[-1]
    is_smallest_so_far = all(attempt.rung <= rung for attempt in attempts)
    if gap <= -_EASY_POINTS and is_smallest_so_far and rung + 2 < num_rungs:
        return rung + 2
    if passed:
        smaller = max(passed) + 1
        return smaller if smaller < num_rungs else None

    earlier = [attempt.shortfall for attempt in attempts[:-1] if attempt.rung == rung]
    if not earlier:
        return rung if gap <= _HOPELESS_POINTS else max(rung - 2, 0)
    # Each round is taken to gain half as much as the one before.
    expected_gain = (earlier[-1] - gap) * (1 - 0.5**rounds_left)
    if expected_gain >= gap or rounds_left == 1:  # One round seldom takes a new shape as far as several did.
        return rung
    return max(rung - 1, 0)
