"""The best projective dependency tree, by Eisner's algorithm (1996)."""

import numpy as np
from jaxtyping import Float

from lmjax.data.formats.probing.trees import ROOT


def best_tree(scores: Float[np.ndarray, "dependent head"], root: int | None = None) -> list[int]:
    """Returns each word's head in the tree of the highest total score. Its one root is `root`, or else the best."""
    num_words = len(scores)
    # The charts are indexed [head, end], with the end on either side of the head. A complete span holds all the
    # head's descendants on that side. An incomplete one has an arc from the head to the end, which may have more
    # descendants beyond.
    complete, incomplete = np.zeros((2, num_words, num_words))
    complete_splits, incomplete_splits = np.zeros((2, num_words, num_words), int)

    def fill_complete(head: int, end: int, dependents: np.ndarray) -> None:
        totals = incomplete[head, dependents] + complete[dependents, end]
        complete[head, end] = totals.max()
        complete_splits[head, end] = dependents[totals.argmax()]

    for width in range(1, num_words):
        for left in range(num_words - width):
            right = left + width
            facing_spans = complete[left, left:right] + complete[right, left + 1 : right + 1]
            for head, dependent in ((left, right), (right, left)):
                incomplete[head, dependent] = facing_spans.max() + scores[dependent, head]
                incomplete_splits[head, dependent] = left + facing_spans.argmax()
            fill_complete(left, right, np.arange(left + 1, right + 1))
            fill_complete(right, left, np.arange(left, right))

    if root is None:
        root = int(np.argmax(complete[:, 0] + complete[:, -1]))
    return _backtrack(root, complete_splits, incomplete_splits)


def _backtrack(root: int, complete_splits: np.ndarray, incomplete_splits: np.ndarray) -> list[int]:
    num_words = len(complete_splits)
    heads = [ROOT] * num_words
    complete_spans = [(root, 0), (root, num_words - 1)]
    while complete_spans:
        head, end = complete_spans.pop()
        if head == end:
            continue
        dependent = int(complete_splits[head, end])
        heads[dependent] = head
        split = int(incomplete_splits[head, dependent])
        complete_spans += [(dependent, end), (min(head, dependent), split), (max(head, dependent), split + 1)]
    return heads
