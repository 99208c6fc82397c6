"""GloVe's CPU kernel: AdaGrad on one cell of the co-occurrence matrix at a time."""

from collections.abc import Mapping

import numba
import numpy as np

from lmjax.word_vectors.simd import as_rows, dot, load, prefetch

_PREFETCH_DISTANCE = 2  # in pairs
_FAST_MATH = {"reassoc", "contract", "arcp", "afn", "nsz"}  # NaN and infinity stay, so that divergence shows.

Side = Mapping[str, np.ndarray]
"""The words' or the contexts' "tokens" and "biases", and AdaGrad's "token_sums" and "bias_sums" of squares."""


def train_on_pairs(
    words: Side, contexts: Side, pairs: np.ndarray, learning_rate: float, max_count: float, power: float
) -> tuple[float, float]:
    """Updates the weights in place for both cells of each pair, and returns the summed loss and the number of cells.

    A cell's loss is `weight * error**2 / 2`, where `weight = min(count / max_count, 1) ** power`.
    """
    constants = np.array([learning_rate, np.log(max_count), power], np.float32)
    return _train_on_pairs(_kernel_arrays(words), _kernel_arrays(contexts), pairs, *constants)


def _kernel_arrays(side: Side) -> tuple[np.ndarray, ...]:
    return as_rows(side["tokens"]), side["biases"], as_rows(side["token_sums"]), side["bias_sums"]


@numba.njit(nogil=True, cache=True, fastmath=_FAST_MATH, error_model="numpy")
def _train_on_pairs(
    word_arrays: tuple, context_arrays: tuple, pairs: np.ndarray, rate: float, log_max_count: float, power: float
) -> tuple[float, float]:
    words, word_biases, word_sums, word_bias_sums = word_arrays
    contexts, context_biases, context_sums, context_bias_sums = context_arrays
    loss = 0.0
    num_cells = 0.0
    for index in range(len(pairs)):
        pair = pairs[index]
        upcoming = pairs[min(index + _PREFETCH_DISTANCE, len(pairs) - 1)]
        i, j = pair["first"], pair["second"]
        upcoming_i, upcoming_j = upcoming["first"], upcoming["second"]
        log_count = np.log(pair["count"])
        weight = np.exp(power * min(log_count - log_max_count, np.float32(0)))

        # A pair stands for the cells [i, j] and [j, i], which are one cell on the diagonal.
        for _ in range(1 if i == j else 2):
            prefetch(words, upcoming_i)
            prefetch(contexts, upcoming_j)
            prefetch(word_sums, upcoming_i)
            prefetch(context_sums, upcoming_j)

            error = dot(load(words, i), load(contexts, j)) + word_biases[i] + context_biases[j] - log_count
            gradient = weight * error  # of the loss by the prediction

            word = words[i]["row"]
            context = contexts[j]["row"]
            word_sum = word_sums[i]["row"]
            context_sum = context_sums[j]["row"]
            for k in range(len(word)):
                word_gradient = gradient * context[k]
                context_gradient = gradient * word[k]
                word[k], word_sum[k] = _adagrad(word[k], word_sum[k], word_gradient, rate)
                context[k], context_sum[k] = _adagrad(context[k], context_sum[k], context_gradient, rate)
            word_biases[i], word_bias_sums[i] = _adagrad(word_biases[i], word_bias_sums[i], gradient, rate)
            context_biases[j], context_bias_sums[j] = _adagrad(context_biases[j], context_bias_sums[j], gradient, rate)

            loss += gradient * error / 2
            num_cells += 1
            i, j = j, i
            upcoming_i, upcoming_j = upcoming_j, upcoming_i
    return loss, num_cells


@numba.njit(inline="always")
def _adagrad(value: float, sum_of_squares: float, gradient: float, rate: float) -> tuple[float, float]:
    """Returns a parameter's new value, and its new sum of squared gradients."""
    sum_of_squares += gradient * gradient
    return value - rate * gradient / np.sqrt(sum_of_squares), sum_of_squares
