"""word2vec's CPU kernel: stochastic gradient descent with negative sampling, one word at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from lmjax.word_vectors.sampling import Examples
from lmjax.word_vectors.simd import add, dot, load, prefetch, store, zeros

# How many words before its use a vector is prefetched. An input vector is first needed as context, so earlier.
_OUTPUT_PREFETCH_DISTANCE = 2
_INPUT_PREFETCH_DISTANCE = 8

# The sigmoid and softplus are interpolated linearly in a table that covers -_MAX_LOGIT to _MAX_LOGIT.
_MAX_LOGIT = np.float32(12)
_ENTRIES_PER_UNIT = np.float32(32)


def _values_and_slopes(function: Callable[[np.ndarray], np.ndarray]) -> list[np.ndarray]:
    half = _MAX_LOGIT * _ENTRIES_PER_UNIT
    values = function(np.arange(-half, half + 2, dtype=float) / _ENTRIES_PER_UNIT)
    return [values[:-1].astype(np.float32), np.diff(values).astype(np.float32)]


_TABLE = np.stack(
    [
        *_values_and_slopes(lambda x: 1 / (1 + np.exp(-x))),  # columns 0 and 1: sigmoid(x)
        *_values_and_slopes(lambda x: np.log1p(np.exp(-abs(x)))),  # columns 2 and 3: softplus(x) - relu(x)
    ],
    axis=1,
)


@njit(nogil=True, cache=True, error_model="numpy")
def train_on_examples(
    inputs: Any, outputs: Any, examples: Examples, rate: np.float32, skipgram: bool, divide_gradient: bool
) -> tuple[float, int]:
    """Takes a step for each example, and returns the summed loss and the number of predictions.

    `inputs` and `outputs` are the two embedding tables, as `simd.as_rows` views them. They are updated in place.
    With `divide_gradient`, CBOW divides the gradient among the context's words, and otherwise gives each all of it.
    """
    targets = examples.targets.reshape(-1, examples.targets.shape[2])
    context_sizes = examples.context_sizes.reshape(-1, 2)
    last_index = len(targets) - 1
    step_sizes = np.empty(targets.shape[1], np.float32)  # scratch space
    one = np.float32(1)
    total_loss = 0.0
    num_predictions = 0
    for index in range(len(targets)):
        first = index - context_sizes[index, 0]
        last = index + context_sizes[index, 1]
        if first == last:
            continue
        prefetch(inputs, targets[min(index + _INPUT_PREFETCH_DISTANCE, last_index), 0])
        for slot in range(targets.shape[1]):
            prefetch(outputs, targets[min(index + _OUTPUT_PREFETCH_DISTANCE, last_index), slot])

        # Below, `position + (position >= index)` runs from `first` to `last` and skips `index`, without a branch.
        if skipgram:
            for position in range(first, last):
                word = targets[position + (position >= index), 0]
                vector = load(inputs, word)
                update, loss = _predict_and_update(vector, outputs, targets, index, rate, step_sizes)
                store(inputs, word, add(vector, one, update))
                total_loss += loss
                num_predictions += 1
        else:
            share = one / np.float32(last - first)
            mean = zeros(inputs)
            for position in range(first, last):
                word = targets[position + (position >= index), 0]
                mean = add(mean, share, load(inputs, word))
            update, loss = _predict_and_update(mean, outputs, targets, index, rate, step_sizes)
            scale = share if divide_gradient else one
            for position in range(first, last):
                word = targets[position + (position >= index), 0]
                store(inputs, word, add(load(inputs, word), scale, update))
            total_loss += loss
            num_predictions += 1
    return total_loss, num_predictions


@njit(inline="always")
def _predict_and_update(
    vector: Any, outputs: Any, targets: np.ndarray, index: int, rate: np.float32, step_sizes: np.ndarray
) -> Any:
    """Updates the output vectors of `targets[index]`, and returns the update for the input `vector` and the loss.

    All the logits are computed before any update, so that the processor can overlap them.
    """
    loss = np.float32(0)
    update = zeros(outputs)
    for slot in range(targets.shape[1]):
        sign = np.float32(1 if slot else -1)  # Slot 0 is the true word, and the others are negatives.
        sigmoid, softplus = _sigmoid_and_softplus(sign * dot(vector, load(outputs, targets[index, slot])))
        weight = np.float32(targets[index, slot] > 0)  # 0 for padding
        step_sizes[slot] = -sign * rate * sigmoid * weight
        loss += softplus * weight
    for slot in range(targets.shape[1]):
        output = load(outputs, targets[index, slot])
        update = add(update, step_sizes[slot], output)
        store(outputs, targets[index, slot], add(output, step_sizes[slot], vector))
    return update, loss


@njit(inline="always")
def _sigmoid_and_softplus(x: np.float32) -> tuple[np.float32, np.float32]:
    """Returns sigmoid(x) and softplus(x), to within 3e-5. If x is NaN, so is the softplus."""
    # These comparisons also clip a NaN, which must not index outside the table.
    clipped = x if x > -_MAX_LOGIT else -_MAX_LOGIT
    clipped = clipped if clipped < _MAX_LOGIT else _MAX_LOGIT
    position = (clipped + _MAX_LOGIT) * _ENTRIES_PER_UNIT
    entry = np.uint32(position)
    fraction = position - np.float32(entry)
    relu = (x + abs(x)) * np.float32(0.5)
    sigmoid = _TABLE[entry, 0] + fraction * _TABLE[entry, 1]
    softplus = relu + _TABLE[entry, 2] + fraction * _TABLE[entry, 3]
    return sigmoid, softplus
