"""Cuts a question and its passage into windows, each with the whole question and a part of the passage."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lmjax.common.arrays import NamedArrays
from lmjax.data.formats import Span
from lmjax.tasks.base.answer_spans import SHORT_ANSWER_TOKENS
from lmjax.tasks.base.task import Window
from lmjax.tokenizers.encoding import Encoding
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.windows import sliding_windows

BERT_QUESTION_TOKENS = 64
"""The length at which BERT's own scripts truncate a question."""


class WindowLimits(NamedTuple):
    """The lengths by which a question and its passage are cut into windows."""

    max_length: int
    overlap: int | None
    """The number of tokens that neighbouring windows share. With None, it is chosen for each passage."""
    max_question_tokens: int | None
    """Where a question is truncated. With None, it may fill half of a window, or more beside a short passage."""
    max_answer_characters: int
    """The rough limit on an answer's length. An answer of up to 30 tokens is allowed whatever this is."""


def question_windows(
    question: Encoding, passage: Encoding, answer: Span | None, tokenizer: Tokenizer, limits: WindowLimits
) -> Iterator[Window]:
    """Streams a window for each part of the passage. `answer` is the true span of the passage's tokens, if any.

    A window has these features for each token:

    - "passage": whether the token is in the passage.
    - "owned": whether the token has more context in this window than in any other that holds it.
    - "edges": two booleans, for whether the answer starts there and ends there. A window that lacks the answer has both
      on its first token.

    For the whole window, "weight" is its weight in the loss, and "answer_tokens" limits a predicted answer's length.
    """
    kept_question = question[: question_token_limit(tokenizer, passage, limits)]
    is_truncated = len(kept_question.ids) < len(question.ids)
    passage_start = tokenizer.template.opening + len(kept_question.ids) + tokenizer.template.between
    capacity = limits.max_length - passage_start - tokenizer.template.closing
    answer_tokens = _answer_token_limit(passage, limits)
    overlap = _choose_overlap(limits, capacity, len(kept_question.ids), answer_tokens)
    parts = sliding_windows(len(passage.ids), capacity, overlap)

    if answer and not any(_contains(part.tokens, answer) for part in parts):
        # An answer that fits in no window is cut at the end of the window that owns its start.
        owner = next(tokens for tokens, owned in parts if answer[0] < tokens.start + owned.stop)
        answer = (answer[0], owner.stop)
        is_truncated = True

    for tokens, owned in parts:
        sequence = replace(
            tokenizer.prepare_for_model(kept_question, passage[tokens], limits.max_length), truncated=is_truncated
        )
        positions = np.arange(len(sequence.ids))
        passage_positions = positions - passage_start
        answer_edges = np.zeros(2, int)
        if answer and _contains(tokens, answer):
            answer_edges = np.array([answer[0], answer[1] - 1]) + passage_start - tokens.start
        token_features = {
            "passage": (passage_positions >= 0) & (passage_positions < tokens.stop - tokens.start),
            "owned": (passage_positions >= owned.start) & (passage_positions < owned.stop),
            "edges": positions[:, None] == answer_edges,
        }
        window_features = {"weight": np.float32(1), "answer_tokens": np.int32(answer_tokens)}
        yield Window(sequence, NamedArrays(token_features, window_features))


def holds_answer(window: Window) -> bool:
    """Returns whether a window from `question_windows` holds the true answer."""
    return not window.features.token["edges"][0, 0]


def question_token_limit(tokenizer: Tokenizer, passage: Encoding, limits: WindowLimits) -> int:
    """Returns the most tokens that a question may have: half of a window, or all that a short passage leaves free."""
    capacity = tokenizer.max_text_tokens(limits.max_length, pair=True)
    if limits.max_question_tokens:
        return min(limits.max_question_tokens, capacity // 2)
    return max(capacity // 2, capacity - max(len(passage.ids), 1))


def answer_character_limit(training_lengths: Sequence[int]) -> int:
    """Returns the most characters that an answer may have: 20% above the 99th percentile of the training answers."""
    if not training_lengths:
        return 0
    return math.ceil(1.2 * np.percentile(training_lengths, 99, method="higher"))


def _contains(tokens: slice, answer: Span) -> bool:
    return bool(tokens.start <= answer[0] and answer[1] <= tokens.stop)


def _answer_token_limit(passage: Encoding, limits: WindowLimits) -> int:
    """Converts the limit in characters to one in tokens, at this passage's rate of tokens to a character."""
    num_characters = int(passage.offsets[:, 1].max(initial=1))
    return max(SHORT_ANSWER_TOKENS, math.ceil(limits.max_answer_characters * len(passage.ids) / num_characters))


def _choose_overlap(limits: WindowLimits, capacity: int, question_tokens: int, answer_tokens: int) -> int | None:
    """Returns the overlap of windows with `capacity` tokens of the passage. None asks for the default overlap."""
    max_overlap = capacity * 3 // 4
    if limits.overlap is not None:
        if question_tokens > BERT_QUESTION_TOKENS:  # One long question must not make the user's overlap an error.
            return min(limits.overlap, max_overlap)
        return limits.overlap
    usual_overlap = min(capacity // 3, 128)
    if answer_tokens > max(SHORT_ANSWER_TOKENS, usual_overlap):  # A long answer should lie whole in some window.
        return min(answer_tokens, max_overlap)
    return None
