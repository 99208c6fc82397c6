"""How well a masked language model expects given words in a text."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from lmjax.arrays import Params, chunks
from lmjax.data.formats import Span
from lmjax.data.formats.winograd import Schema
from lmjax.errors import require
from lmjax.pretrained.guessing import Guesser
from lmjax.pretrained.model import Model
from lmjax.tasks.predictor import Scored, Tally
from lmjax.tasks.spans import covering
from lmjax.tasks.task import Answer
from lmjax.tasks.winograd import Winograd


def span_likelihoods(model: Model, guesser: Guesser, marked: Sequence[tuple[str, Span]]) -> list[float]:
    """For each text, the mean log-probability of a span's tokens when all of them are masked."""
    room, texts, answers = model.tokenizer.room(model.config.max_length), [], []
    for (text, span), encoding in zip(marked, model.tokenizer.encode([text for text, _ in marked]), strict=True):
        start, end = covering(encoding.offsets, span) or (0, 0)
        require(0 < end - start <= room, f"{text[slice(*span)]!r:.60} has no tokens, or more than the model reads.")
        skipped = max(min((start + end - room) // 2, len(encoding.ids) - room), 0)
        framed = model.tokenizer.frame(encoding[skipped : skipped + room], None, model.config.max_length)
        columns = np.arange(start, end) + model.tokenizer.framing.opening - skipped
        answers.append(dict(zip(columns.tolist(), framed.ids[columns].tolist(), strict=True)))
        texts.append(framed.masked(np.isin(np.arange(len(framed.ids)), columns), model.tokenizer.specials.mask))
    found = [0.0] * len(texts)
    for index, column, scores in guesser(model.weights, texts):
        if column in answers[index]:
            found[index] += float(scores[answers[index][column]]) / len(answers[index])
    return found


class SchemaCloze:
    """Answers Winograd schemas as a `Predictor` would, from a model that has no task head."""

    def __init__(self, model: Model, task: Winograd) -> None:
        require(
            "masked_lm" in model.weights, "This model has no masked-LM head to score schemas with. Fine-tune it first."
        )
        self.task, self.max_length = task, model.config.max_length
        self._likelihoods = partial(span_likelihoods, model, Guesser(model.module, model.tokenizer, model.weights))

    def predict(self, params: Params, examples: Iterable[Schema], tally: Tally) -> Iterator[tuple[Schema, Answer]]:
        for chunk in chunks(examples, self.task.chunk):
            tally.examples += len(chunk)
            yield from zip(chunk, self.task.by_cloze(chunk, self._likelihoods), strict=True)

    def score(self, params: Params, examples: Iterable[Schema], tally: Tally) -> Scored:
        return Scored.of(self.task, *zip(*self.predict(params, examples, tally), strict=True))
