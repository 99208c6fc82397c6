"""AdaGrad on GloVe's loss, one cell of the co-occurrence matrix at a time."""

from typing import NamedTuple

import numba
import numpy as np

from lmjax.word_vectors.simd import as_rows, dot, load, prefetch

_AHEAD = 2  # pairs
_FAST = {"reassoc", "contract", "arcp", "afn", "nsz"}  # NaN and infinity stay, so that divergence shows


class Side(NamedTuple):
    """The words' or the contexts' weights, and AdaGrad's sums of their squared gradients."""

    tokens: np.ndarray
    biases: np.ndarray
    token_sums: np.ndarray
    bias_sums: np.ndarray


def train_on_pairs(
    words: Side, contexts: Side, pairs: np.ndarray, rate: float, max_count: float, power: float
) -> tuple[float, float]:
    """Takes a step on `weight * error**2 / 2` for both cells of each pair. Gives that loss's sum and the cells."""
    w, c = ((as_rows(s.tokens), s.biases, as_rows(s.token_sums), s.bias_sums) for s in (words, contexts))
    return _learn(w, c, pairs, *np.array([rate, np.log(max_count), power], np.float32))


@numba.njit(nogil=True, cache=True, fastmath=_FAST, error_model="numpy")
def _learn(
    words: tuple, contexts: tuple, pairs: np.ndarray, rate: float, log_max_count: float, power: float
) -> tuple[float, float]:
    (w, w_biases, w_sums, w_bias_sums), (c, c_biases, c_sums, c_bias_sums) = words, contexts
    loss, cells = 0.0, 0.0
    for at in range(len(pairs)):
        pair, coming = pairs[at], pairs[min(at + _AHEAD, len(pairs) - 1)]
        i, j, next_i, next_j = pair["first"], pair["second"], coming["first"], coming["second"]
        target = np.log(pair["count"])
        weight = np.exp(power * min(target - log_max_count, np.float32(0)))
        for _ in range(1 if i == j else 2):
            prefetch(w, next_i)
            prefetch(c, next_j)
            prefetch(w_sums, next_i)
            prefetch(c_sums, next_j)

            error = dot(load(w, i), load(c, j)) + w_biases[i] + c_biases[j] - target
            slope = weight * error
            word, context, word_sums, context_sums = w[i]["row"], c[j]["row"], w_sums[i]["row"], c_sums[j]["row"]
            for k in range(len(word)):
                word_gradient, context_gradient = slope * context[k], slope * word[k]
                word[k], word_sums[k] = _adagrad(word[k], word_sums[k], word_gradient, rate)
                context[k], context_sums[k] = _adagrad(context[k], context_sums[k], context_gradient, rate)
            w_biases[i], w_bias_sums[i] = _adagrad(w_biases[i], w_bias_sums[i], slope, rate)
            c_biases[j], c_bias_sums[j] = _adagrad(c_biases[j], c_bias_sums[j], slope, rate)

            loss += slope * error / 2
            cells += 1
            i, j, next_i, next_j = j, i, next_j, next_i
    return loss, cells


@numba.njit(inline="always")
def _adagrad(value: float, total: float, gradient: float, rate: float) -> tuple[float, float]:
    total += gradient * gradient
    return value - rate * gradient / np.sqrt(total), total
