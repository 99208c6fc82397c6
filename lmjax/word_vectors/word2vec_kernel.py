"""word2vec's stochastic gradient descent on a CPU, one word at a time."""

from typing import Any

import numpy as np
from numba import njit

from lmjax.word_vectors.sampling import Examples
from lmjax.word_vectors.simd import add, dot, load, prefetch, store, zeros

_AHEAD = 2  # words between a row's prefetch and its use
_LIMIT, _KNOTS = np.float32(12), np.float32(32)  # the tables' range on each side of 0, and their entries for each unit


def _pieces(function: Any) -> list[np.ndarray]:
    values = function(np.arange(-_LIMIT * _KNOTS, _LIMIT * _KNOTS + 2, dtype=float) / _KNOTS)
    return [values[:-1].astype(np.float32), np.diff(values).astype(np.float32)]


# The value and the slope of the sigmoid, and of softplus less its asymptote.
_TABLE = np.stack([*_pieces(lambda x: 1 / (1 + np.exp(-x))), *_pieces(lambda x: np.log1p(np.exp(-abs(x))))], axis=1)


@njit(inline="always")
def _logistic(x: np.float32) -> tuple[np.float32, np.float32]:
    """sigmoid(x) and softplus(x), to 3e-5. A NaN shows in the second, and reads nothing outside the table."""
    bounded = x if x > -_LIMIT else -_LIMIT
    place = ((bounded if bounded < _LIMIT else _LIMIT) + _LIMIT) * _KNOTS
    knot = np.uint32(place)
    rest = place - np.float32(knot)
    asymptote = (x + abs(x)) * np.float32(0.5)
    return _TABLE[knot, 0] + rest * _TABLE[knot, 1], asymptote + _TABLE[knot, 2] + rest * _TABLE[knot, 3]


@njit(inline="always")
def _learn(vector: Any, outputs: Any, targets: np.ndarray, index: int, rate: np.float32, steps: np.ndarray) -> Any:
    """Moves the targets' output vectors, and gives the step for `vector` and the loss.

    All scores come first: they do not wait for each other, as they would behind each update.
    """
    loss, change = np.float32(0), zeros(outputs)
    for number in range(targets.shape[1]):
        sign = np.float32(1 if number else -1)
        error, cost = _logistic(sign * dot(vector, load(outputs, targets[index, number])))
        counts = np.float32(targets[index, number] > 0)
        steps[number] = -sign * rate * error * counts
        loss += cost * counts
    for number in range(targets.shape[1]):
        output = load(outputs, targets[index, number])
        change = add(change, steps[number], output)
        store(outputs, targets[index, number], add(output, steps[number], vector))
    return change, loss


@njit(nogil=True, cache=True, error_model="numpy")
def train_on_examples(
    inputs: Any, outputs: Any, examples: Examples, rate: np.float32, skipgram: bool, divide: bool
) -> tuple[float, int]:
    """Takes a step for each example, on tables from `as_rows`. Gives the summed loss and the number of predictions."""
    targets, reach = examples.targets.reshape(-1, examples.targets.shape[2]), examples.reach.reshape(-1, 2)
    total, predictions, one, steps = 0.0, 0, np.float32(1), np.empty(targets.shape[1], np.float32)
    for index in range(len(targets)):
        first, last = index - reach[index, 0], index + reach[index, 1]
        if first == last:
            continue
        prefetch(inputs, targets[min(index + 4 * _AHEAD, len(targets) - 1), 0])
        for number in range(targets.shape[1]):
            prefetch(outputs, targets[min(index + _AHEAD, len(targets) - 1), number])

        if skipgram:
            for place in range(first, last):
                word = targets[place + (place >= index), 0]
                vector = load(inputs, word)
                change, loss = _learn(vector, outputs, targets, index, rate, steps)
                store(inputs, word, add(vector, one, change))
                total, predictions = total + loss, predictions + 1
        else:
            share, mean = one / np.float32(last - first), zeros(inputs)
            for place in range(first, last):
                mean = add(mean, share, load(inputs, targets[place + (place >= index), 0]))
            change, loss = _learn(mean, outputs, targets, index, rate, steps)
            for place in range(first, last):
                word = targets[place + (place >= index), 0]
                store(inputs, word, add(load(inputs, word), share if divide else one, change))
            total, predictions = total + loss, predictions + 1
    return total, predictions
