"""How well a masked language model expects given words in a text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from lmjax.common.arrays import Params, batched
from lmjax.common.errors import require
from lmjax.data.formats import Span
from lmjax.data.formats.coreference.winograd import Schema
from lmjax.inference.evaluation import Evaluation
from lmjax.inference.fill_mask import MaskFiller
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.model import Model
from lmjax.tasks.base.answer_spans import tokens_in_span
from lmjax.tasks.base.task import Answer
from lmjax.tasks.winograd.wsc import Winograd
from lmjax.tokenizers.tokenizer import Encoding, TokenSequence


class _Cloze(NamedTuple):
    """A text in which a span's tokens are masked."""

    text: TokenSequence
    hidden: dict[int, int]
    """The id that was masked in each column."""


def _mask_span(model: Model, text: str, span: Span, encoding: Encoding) -> _Cloze:
    """Masks the span's tokens. Of a text that is longer than the model takes, the stretch around the span is kept."""
    tokenizer = model.tokenizer
    room = tokenizer.max_text_tokens(model.config.max_length)
    start, end = tokens_in_span(encoding.offsets, span) or (0, 0)
    require(0 < end - start <= room, f"{text[slice(*span)]!r:.60} has no tokens, or more than the model reads.")
    skipped = max(min((start + end - room) // 2, len(encoding.ids) - room), 0)
    framed = tokenizer.prepare_for_model(encoding[skipped : skipped + room], None, model.config.max_length)
    columns = np.arange(start, end) + tokenizer.template.opening - skipped
    hidden = dict(zip(columns.tolist(), framed.ids[columns].tolist(), strict=True))
    masked = framed.with_mask(np.isin(np.arange(len(framed.ids)), columns), tokenizer.specials.mask)
    return _Cloze(replace(masked, truncated=len(encoding.ids) > room), hidden)


class WinogradClozePredictor:
    """Answers Winograd schemas as a `Predictor` would, from a model that has no task head."""

    def __init__(self, model: Model, task: Winograd) -> None:
        require(
            "masked_lm" in model.weights, "This model has no masked-LM head to score schemas with. Fine-tune it first."
        )
        self.task = task
        self.max_length = model.config.max_length
        self._model = model
        self._guesser = MaskFiller(model.module, model.tokenizer, model.weights)

    def predict(
        self, params: Params, examples: Iterable[Schema], truncation: TruncationCounter
    ) -> Iterator[tuple[Schema, Answer]]:
        for chunk in batched(examples, self.task.chunk_size):
            grouped = [self._clozes(example) for example in chunk]
            likelihoods = iter(self._likelihoods(params, [cloze for clozes in grouped for cloze in clozes]))
            for example, clozes in zip(chunk, grouped, strict=True):
                truncation.add(cloze.text for cloze in clozes)
                yield example, self.task.answer_by_cloze(example, list(islice(likelihoods, len(clozes))))

    def score(self, params: Params, examples: Iterable[Schema], truncation: TruncationCounter) -> Evaluation:
        return Evaluation.from_answers(self.task, *zip(*self.predict(params, examples, truncation), strict=True))

    def _clozes(self, example: Schema) -> list[_Cloze]:
        marked = self.task.cloze_texts(example)
        encodings = self._model.tokenizer.encode([text for text, _ in marked])
        return [_mask_span(self._model, *pair, encoding) for pair, encoding in zip(marked, encodings, strict=True)]

    def _likelihoods(self, params: Params, clozes: Sequence[_Cloze]) -> list[float]:
        """Gives for each text the mean log-probability of its masked tokens."""
        means = [0.0] * len(clozes)
        for index, column, scores in self._guesser(params, [cloze.text for cloze in clozes]):
            hidden = clozes[index].hidden
            if column in hidden:
                means[index] += float(scores[hidden[column]]) / len(hidden)
        return means
