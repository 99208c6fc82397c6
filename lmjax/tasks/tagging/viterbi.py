"""The best tags for a sentence, under scores for each word's tags and for the transitions between tags.

The transitions are a matrix `[from, to]`, whose last row and column stand for the sentence's boundary.
"""

import numpy as np
from jaxtyping import Float


def viterbi(emissions: Float[np.ndarray, "word tag"], transitions: Float[np.ndarray, "tag+1 tag+1"]) -> list[int]:
    """Returns the best tags for one whole sentence. A transition of minus infinity is forbidden."""
    if not len(emissions):
        return []
    transitions = np.asarray(transitions, np.float64)

    # Where transitions are only allowed or forbidden, each word's best tag usually forms the best path already.
    greedy_tags = emissions.argmax(1).tolist()
    greedy_transitions = transitions[[-1, *greedy_tags], [*greedy_tags, -1]]
    if greedy_transitions.min() == transitions.max():
        return greedy_tags

    best_scores = transitions[-1, :-1] + emissions[0]
    backpointers = []
    for word_scores in emissions[1:]:
        candidates = best_scores[:, None] + transitions[:-1, :-1]
        backpointers.append(candidates.argmax(0))
        best_scores = candidates.max(0) + word_scores

    tags = [int(np.argmax(best_scores + transitions[:-1, -1]))]
    for previous_tags in reversed(backpointers):
        tags.append(int(previous_tags[tags[-1]]))
    return tags[::-1]
