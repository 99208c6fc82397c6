"""What the tasks that answer with a span of a passage share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import Array, Inputs, NamedArrays
from lmjax.data.formats import Span
from lmjax.tasks.base.task import Window
from lmjax.tokenizers.tokenizer import Encoding, Tokenizer
from lmjax.tokenizers.windows import sliding_windows

BERT_QUESTION_TOKENS = 64
"""Where BERT's own scripts cut a question."""
_SHORT_ANSWER_TOKENS = 30
"""An answer of this length is always allowed."""


class WindowRules(NamedTuple):
    """How a question and its passage are cut into windows."""

    max_length: int
    overlap: int | None
    """The tokens that neighbouring windows share. None leaves the number to be chosen."""
    max_question_tokens: int | None
    """Where a question is cut. With None it may fill half of a window, or more beside a short passage."""
    max_answer_characters: int
    """An answer of more than 30 tokens may have about this many characters."""


class Best(NamedTuple):
    logit: float
    first: int
    last: int


def covering(tokens: np.ndarray, span: Span | None) -> Span | None:
    """The tokens, given as `[token, 2]`, that overlap a span in the same units."""
    start, end = span or (0, 0)
    inside = np.flatnonzero((tokens[:, 1] > start) & (tokens[:, 0] < end))
    return (int(inside[0]), int(inside[-1]) + 1) if len(inside) else None


def answer_length_limit(lengths: Sequence[int]) -> int:
    """The most characters that an answer may have: a little more than 99 in 100 of the training answers have."""
    if not lengths:
        return 0
    return math.ceil(1.2 * np.percentile(lengths, 99, method="higher"))


def question_room(tokenizer: Tokenizer, passage: Encoding, rules: WindowRules) -> int:
    """Gives the most tokens that a question may have: half of a window, and what a short passage leaves free."""
    room = tokenizer.max_text_tokens(rules.max_length, pair=True)
    if rules.max_question_tokens:
        return min(rules.max_question_tokens, room // 2)
    return max(room // 2, room - max(len(passage.ids), 1))


def question_windows(
    question: Encoding, passage: Encoding, answer: Span | None, tokenizer: Tokenizer, rules: WindowRules
) -> Iterator[Window]:
    """Streams a window for each stretch of the passage, with the question before it.

    A window without the answer has its first token as the target. Where windows overlap, each token is owned by one of
    them. An answer that fits in no window is cut at the end of the window that owns its start.
    """
    asked = question[: question_room(tokenizer, passage, rules)]
    lead = tokenizer.template.opening + len(asked.ids) + tokenizer.template.between
    size = rules.max_length - lead - tokenizer.template.closing
    answer_tokens = _answer_tokens(passage, rules)
    stretches = sliding_windows(len(passage.ids), size, _overlap(rules, size, len(asked.ids), answer_tokens))
    is_cut = len(asked.ids) < len(question.ids)
    if answer and not any(_holds(stretch.tokens, answer) for stretch in stretches):
        owner = next(tokens for tokens, owned in stretches if answer[0] < tokens.start + owned.stop)
        answer = (answer[0], owner.stop)
        is_cut = True
    for tokens, owned in stretches:
        text = replace(tokenizer.prepare_for_model(asked, passage[tokens], rules.max_length), truncated=is_cut)
        columns = np.arange(len(text.ids))
        edges = np.zeros(2, int)
        if answer and _holds(tokens, answer):
            edges = np.array([answer[0], answer[1] - 1]) + lead - tokens.start
        features = {
            "passage": (lead <= columns) & (columns < lead + tokens.stop - tokens.start),
            "owned": (lead + owned.start <= columns) & (columns < lead + owned.stop),
            "edges": columns[:, None] == edges,
        }
        yield Window(text, NamedArrays(features, {"weight": np.float32(1), "answer_tokens": np.int32(answer_tokens)}))


def _holds(tokens: slice, answer: Span) -> bool:
    return bool(tokens.start <= answer[0] and answer[1] <= tokens.stop)


def _answer_tokens(passage: Encoding, rules: WindowRules) -> int:
    """The most tokens in an answer: the limit in characters, at this passage's rate of tokens to a character."""
    characters = int(passage.offsets[:, 1].max(initial=1))
    return max(_SHORT_ANSWER_TOKENS, math.ceil(rules.max_answer_characters * len(passage.ids) / characters))


def _overlap(rules: WindowRules, size: int, question_tokens: int, answer_tokens: int) -> int | None:
    """The tokens that neighbouring stretches of `size` tokens share. None stands for the usual number."""
    if rules.overlap is not None and question_tokens > BERT_QUESTION_TOKENS:
        return min(rules.overlap, size * 3 // 4)  # one long question must not make `overlap` an error
    if rules.overlap is None and answer_tokens > max(_SHORT_ANSWER_TOKENS, min(size // 3, 128)):
        return min(answer_tokens, size * 3 // 4)  # so that a long answer lies whole in some window
    return rules.overlap


def span_losses(outputs: NamedArrays, features: NamedArrays, inputs: Inputs) -> Float[Array, "row slot"]:
    """The mean cross-entropy of the start and the end, over each window's passage and first token."""
    logits, members = outputs.token["logits"], inputs.segment_masks(features.segment["weight"].shape[1])[..., None]
    choices = members & (features.token["passage"] | (inputs.positions == 0))[:, None, :, None]
    total = jax.nn.logsumexp(jnp.where(choices, logits[:, None], -1e9), axis=2)
    return (total - jnp.where(members & features.token["edges"][:, None], logits[:, None], 0).sum(2)).mean(-1)


def best_span(window: Window, output: NamedArrays) -> Best | None:
    """The span of the passage with the highest sum of logits.

    A short span must start at a token that the window owns. A long one may start anywhere, since it need not lie whole
    in the window that owns its start.
    """
    logits = output.token["logits"]
    features = window.features.token
    if not features["owned"].any():
        return None
    longest = min(int(window.features.segment["answer_tokens"]), len(logits))
    is_long = np.arange(longest) >= _SHORT_ANSWER_TOKENS
    may_start = features["owned"][:, None] | (features["passage"][:, None] & is_long)
    starts = np.where(may_start, logits[:, :1], -np.inf)
    ends = np.append(np.where(features["passage"], logits[:, 1], -np.inf), np.full(longest - 1, -np.inf))
    sums = starts + np.lib.stride_tricks.sliding_window_view(ends, longest)
    first, width = divmod(int(sums.argmax()), longest)
    return Best(float(sums[first, width]), first, first + width)


def chance(window: Window, output: NamedArrays, span: Best) -> float:
    """The span's probability within its window's passage."""
    logits = output.token["logits"][window.features.token["passage"]].astype(np.float64)
    return min(float(np.exp(span.logit - np.logaddexp.reduce(logits).sum())), 1.0)
