"""What the tasks that answer with a span of a passage share."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from lmjax.arrays import Array, Inputs, Values
from lmjax.data.formats import Span
from lmjax.tasks.task import Window
from lmjax.text.tokenizer import Encoding, Tokenizer
from lmjax.text.windows import slide

_QUESTION_TOKENS, _ANSWER_TOKENS = 64, 30


class Best(NamedTuple):
    logit: float
    first: int
    last: int


def covering(tokens: np.ndarray, span: Span | None) -> Span | None:
    """The tokens, given as `[token, 2]`, that overlap a span in the same units."""
    start, end = span or (0, 0)
    inside = np.flatnonzero((tokens[:, 1] > start) & (tokens[:, 0] < end))
    return (int(inside[0]), int(inside[-1]) + 1) if len(inside) else None


def question_room(tokenizer: Tokenizer, length: int) -> int:
    return min(_QUESTION_TOKENS, tokenizer.room(length, pair=True) // 2)


def question_windows(
    question: Encoding, passage: Encoding, answer: Span | None, tokenizer: Tokenizer, length: int, overlap: int | None
) -> Iterator[Window]:
    """The question beside each stretch of the passage. A window without the whole answer points at its first token."""
    asked = question[: question_room(tokenizer, length)]
    lead = tokenizer.framing.opening + len(asked.ids) + tokenizer.framing.between
    for tokens, owned in slide(len(passage.ids), length - lead - tokenizer.framing.closing, overlap):
        text = replace(tokenizer.frame(asked, passage[tokens], length), cut=len(asked.ids) < len(question.ids))
        (inside, starts), edges = np.zeros((2, len(text.ids)), bool), np.zeros(2, int)
        inside[lead : lead + tokens.stop - tokens.start], starts[lead:][owned] = True, True
        if answer and tokens.start <= answer[0] and answer[1] <= tokens.stop:
            edges = np.array([answer[0], answer[1] - 1]) + lead - tokens.start
        marks = {"passage": inside, "owned": starts, "edges": np.arange(len(inside))[:, None] == edges}
        yield Window(text, Values(marks, {"weight": np.float32(1)}))


def span_losses(outputs: Values, marks: Values, inputs: Inputs) -> Float[Array, "row slot"]:
    """The mean cross-entropy of the start and the end, over each window's passage and first token."""
    logits, members = outputs.token["logits"], inputs.members(marks.segment["weight"].shape[1])[..., None]
    choices = members & (marks.token["passage"] | (inputs.positions == 0))[:, None, :, None]
    total = jax.nn.logsumexp(jnp.where(choices, logits[:, None], -1e9), axis=2)
    return (total - jnp.where(members & marks.token["edges"][:, None], logits[:, None], 0).sum(2)).mean(-1)


def best_span(window: Window, output: Values) -> Best | None:
    """The span with the highest sum of logits, of those that start at a token which the window owns."""
    logits, marks = output.token["logits"], window.marks.token
    if not marks["owned"].any():
        return None
    starts = np.where(marks["owned"], logits[:, 0], -np.inf)
    ends = np.append(np.where(marks["passage"], logits[:, 1], -np.inf), np.full(_ANSWER_TOKENS - 1, -np.inf))
    sums = starts[:, None] + np.lib.stride_tricks.sliding_window_view(ends, _ANSWER_TOKENS)
    first, width = divmod(int(sums.argmax()), _ANSWER_TOKENS)
    return Best(float(sums[first, width]), first, first + width)


def chance(window: Window, output: Values, span: Best) -> float:
    """The span's probability within its window's passage."""
    logits = output.token["logits"][window.marks.token["passage"]].astype(np.float64)
    return min(float(np.exp(span.logit - np.logaddexp.reduce(logits).sum())), 1.0)
