"""The shapes that a transformer is pruned to, and which of them to train next.

A shape is a config with fewer layers or narrower MLPs. They are listed from the largest down, so a higher index
means a smaller shape. Nothing here reads any weights.
"""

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
"""Each shape's share of the layers and of the MLP neurons. Neither grows, so any earlier shape can be pruned to it.

Neurons go before layers, since the neurons that stay can make up for much of what the others did.
"""
_MIN_SAVING = 1.2
"""A student must need this many times fewer multiplications than the teacher."""
_EASY_POINTS = 1.0
"""After a shape that passes by this much, the next one is skipped."""
_HOPELESS_POINTS = 5.0
"""A shape that misses by more than this after one round gets no second one, unless a larger shape has passed."""


class Attempt(NamedTuple):
    """A round of training, and its outcome."""

    shape_index: int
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


def student_shapes(base: TransformerConfig, teacher: TransformerConfig) -> list[TransformerConfig]:
    """Returns the prunings of `base` that are cheaper than the teacher, from the largest down."""
    shapes = []
    for layer_share, neuron_share in _SHARES:
        layers = max(round(layer_share * base.layers), 1)
        feed_forward = math.ceil(neuron_share * base.feed_forward)
        shapes.append(replace(base.without_decoder(), layers=layers, feed_forward=feed_forward))
    return [shape for shape in dict.fromkeys(shapes) if _MIN_SAVING * cost(shape) <= cost(teacher)]


def first_shape(
    shapes: Sequence[TransformerConfig], base: TransformerConfig, teacher: TransformerConfig, is_tagger: bool = False
) -> int:
    """Returns the shape to begin at. Larger shapes train slowly and gain little speed, so they are only a fallback.

    A tagger loses more by pruning than other models do, so it starts from the unpruned `base` if that is cheap enough.
    """
    limit = cost(teacher) / 4
    if not is_tagger:
        limit = min(limit, cost(base) / 2)
    return next((shape_index for shape_index, shape in enumerate(shapes) if cost(shape) <= limit), len(shapes) - 1)


def next_shape(attempts: Sequence[Attempt], num_shapes: int, rounds_left: int) -> int | None:
    """Returns the shape on which the next round is best spent, or None once the smallest shape has passed.

    Once a shape has passed, only smaller ones can win. Until then, a shape is trained further for as long as
    its gains promise to close the gap, and otherwise a larger one takes its place.
    """
    passed = [attempt.shape_index for attempt in attempts if attempt.shortfall <= 0]
    shape_index = attempts[-1].shape_index
    gap = attempts[-1].shortfall
    is_smallest_so_far = all(attempt.shape_index <= shape_index for attempt in attempts)
    if gap <= -_EASY_POINTS and is_smallest_so_far and shape_index + 2 < num_shapes:
        return shape_index + 2
    if passed:
        smaller = max(passed) + 1
        return smaller if smaller < num_shapes else None

    earlier = [attempt.shortfall for attempt in attempts[:-1] if attempt.shape_index == shape_index]
    if not earlier:
        return shape_index if gap <= _HOPELESS_POINTS else max(shape_index - 2, 0)
    # Each round is taken to gain half as much as the one before.
    expected_gain = (earlier[-1] - gap) * (1 - 0.5**rounds_left)
    if expected_gain >= gap or rounds_left == 1:  # One round seldom takes a new shape as far as several did.
        return shape_index
    return max(shape_index - 1, 0)
