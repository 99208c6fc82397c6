"""The best projective dependency tree (Eisner 1996)."""

import numpy as np

from lmjax.data.formats.probing.trees import ROOT


def best_tree(scores: np.ndarray, root: int | None = None) -> list[int]:
    """Each word's head, given `scores[dependent, head]`. There is one root: the given word, or else the best."""
    n = len(scores)
    # Both are indexed [head, end]. A closed span holds all the head's descendants to one side, as far as the end;
    # an open one has the arc from the head to the end, which may have more descendants beyond.
    closed, opened = np.zeros((2, n, n))
    closed_at, opened_at = np.zeros((2, n, n), int)
    for width in range(1, n):
        for left in range(n - width):
            right = left + width
            halves = closed[left, left:right] + closed[right, left + 1 : right + 1]
            for head, end, inner in (
                (left, right, np.arange(left + 1, right + 1)),
                (right, left, np.arange(left, right)),
            ):
                opened[head, end], opened_at[head, end] = halves.max() + scores[end, head], left + halves.argmax()
                totals = opened[head, inner] + closed[inner, end]
                closed[head, end], closed_at[head, end] = totals.max(), inner[totals.argmax()]
    root = int(np.argmax(closed[:, 0] + closed[:, -1])) if root is None else root
    heads, spans = [ROOT] * n, [(root, 0), (root, n - 1)]
    while spans:
        head, end = spans.pop()
        if head != end:
            dependent = int(closed_at[head, end])
            heads[dependent], border = head, int(opened_at[head, dependent])
            spans += [(dependent, end), (min(head, dependent), border), (max(head, dependent), border + 1)]
    return heads
