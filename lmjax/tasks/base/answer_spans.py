"""The search for an answer that is a span of a passage, from each token's start and end logits.

A window is one encoder input: the question and a part of the passage. Its features for each token are "passage"
(whether the token is in the passage), "owned" (whether it has more context here than in any other window) and "edges"
(whether the true answer starts there, and whether it ends there). `question_windows.py` makes them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from lmjax.common.arrays import NamedArrays
from lmjax.data.formats import Span
from lmjax.tasks.base.task import Window

SHORT_ANSWER_TOKENS = 30
"""An answer of up to this many tokens is always allowed."""


class PredictedSpan(NamedTuple):
    """The positions of a span's first and last token in its window, and the sum of its start and end logits."""

    logit: float
    first: int
    last: int


def tokens_in_span(offsets: Int[np.ndarray, "token 2"], span: Span | None) -> Span | None:
    """Returns the range of the tokens whose `offsets` overlap the span, or None if none does."""
    if span is None:
        return None
    start, end = span
    inside = np.flatnonzero((offsets[:, 1] > start) & (offsets[:, 0] < end))
    if not len(inside):
        return None
    return int(inside[0]), int(inside[-1]) + 1


def best_span(window: Window, output: NamedArrays) -> PredictedSpan | None:
    """Returns the span of the passage with the highest sum of logits, or None if the window has no passage.

    A span of up to 30 tokens must start at a token that this window owns. A longer one may start anywhere in the
    passage, since it need not lie whole in the window that is best for its start.
    """
    logits = output.token["logits"]
    is_owned = window.features.token["owned"]
    is_passage = window.features.token["passage"]
    if not is_owned.any():
        return None
    max_tokens = min(int(window.features.segment["answer_tokens"]), len(logits))

    # These arrays have the axes [first token, number of further tokens].
    is_long = np.arange(max_tokens) >= SHORT_ANSWER_TOKENS
    may_start = is_owned[:, None] | (is_passage[:, None] & is_long)
    start_logits = np.where(may_start, logits[:, :1], -np.inf)
    padded_end_logits = np.append(np.where(is_passage, logits[:, 1], -np.inf), np.full(max_tokens - 1, -np.inf))
    span_logits = start_logits + np.lib.stride_tricks.sliding_window_view(padded_end_logits, max_tokens)

    first, further = divmod(int(span_logits.argmax()), max_tokens)
    return PredictedSpan(float(span_logits[first, further]), first, first + further)


def span_probability(window: Window, output: NamedArrays, span: PredictedSpan) -> float:
    """Returns the span's probability among all spans of its window's passage."""
    logits = output.token["logits"][window.features.token["passage"]].astype(np.float64)
    log_normalizer = np.logaddexp.reduce(logits).sum()
    return min(float(np.exp(span.logit - log_normalizer)), 1.0)
