"""The probability of each tag for each word of a sentence, under a CRF."""

import numpy as np
from jaxtyping import Float

from lmjax.common.probabilities import softmax


def crf_marginals(
    emissions: Float[np.ndarray, "word tag"], transitions: Float[np.ndarray, "tag+1 tag+1"]
) -> Float[np.ndarray, "word tag"]:
    """Returns the summed probability of all the sequences that give a word a tag, by the forward-backward algorithm.

    The last row and column of `transitions` stand for the sentence's boundary. Minus infinity forbids a transition.
    """
    emissions = emissions.astype(np.float64)
    between_tags = transitions[:-1, :-1]
    forward = np.empty_like(emissions)
    backward = np.empty_like(emissions)

    forward[0] = transitions[-1, :-1] + emissions[0]
    for word in range(1, len(emissions)):
        forward[word] = np.logaddexp.reduce(forward[word - 1, :, None] + between_tags, axis=0) + emissions[word]
    backward[-1] = transitions[:-1, -1]
    for word in reversed(range(len(emissions) - 1)):
        backward[word] = np.logaddexp.reduce(between_tags + emissions[word + 1] + backward[word + 1], axis=1)
    return softmax(forward + backward, axis=1)
