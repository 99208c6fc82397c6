"""Answering Winograd schemas with a masked language model, without fine-tuning."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from lmjax.common.arrays import Params, batched
from lmjax.common.errors import require
from lmjax.data.formats import Span
from lmjax.data.formats.coreference.winograd import Schema
from lmjax.inference.evaluation import Evaluation
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.model import Model, jax_backend_of
from lmjax.tasks.base.answer_spans import tokens_in_span
from lmjax.tasks.base.task import Answer
from lmjax.tasks.winograd.wsc import Winograd
from lmjax.tokenizers.encoding import Encoding, TokenSequence


class _Cloze(NamedTuple):
    """A text in which a span's tokens are masked."""

    text: TokenSequence
    target_ids: dict[int, int]
    """The id of the token that was masked, by its position."""


class WinogradClozePredictor:
    """Answers Winograd schemas as a `Predictor` would, from a model that has no task head.

    It puts each candidate in the pronoun's place, masks it, and chooses the one that the masked LM finds likeliest.
    """

    def __init__(self, model: Model, task: Winograd) -> None:
        require(
            "masked_lm" in model.weights, "This model has no masked-LM head to score schemas with. Fine-tune it first."
        )
        self.task = task
        self.max_length = model.config.max_length
        self._tokenizer = model.tokenizer
        self._mask_filler = jax_backend_of(model).mask_filler

    def predict(
        self, params: Params, examples: Iterable[Schema], truncation: TruncationCounter
    ) -> Iterator[tuple[Schema, Answer]]:
        """Yields each schema with its answer."""
        for chunk in batched(examples, self.task.chunk_size):
            clozes_by_example = [self._make_clozes(example) for example in chunk]
            log_likelihoods = iter(self._log_likelihoods(params, list(chain.from_iterable(clozes_by_example))))
            for example, clozes in zip(chunk, clozes_by_example, strict=True):
                truncation.add(cloze.text for cloze in clozes)
                yield example, self.task.answer_by_cloze(example, list(islice(log_likelihoods, len(clozes))))

    def score(self, params: Params, examples: Iterable[Schema], truncation: TruncationCounter) -> Evaluation:
        """Answers the schemas, and scores the answers."""
        schemas, answers = zip(*self.predict(params, examples, truncation), strict=True)
        return Evaluation.from_answers(self.task, schemas, answers)

    def _make_clozes(self, example: Schema) -> list[_Cloze]:
        texts_and_spans = self.task.cloze_texts(example)
        encodings = self._tokenizer.encode([text for text, _ in texts_and_spans])
        return [
            self._mask_span(text, span, encoding)
            for (text, span), encoding in zip(texts_and_spans, encodings, strict=True)
        ]

    def _mask_span(self, text: str, span: Span, encoding: Encoding) -> _Cloze:
        """Masks the span's tokens. Of a text that is longer than the model takes, a window around the span is kept."""
        tokenizer = self._tokenizer
        window = tokenizer.max_text_tokens(self.max_length)
        start, end = tokens_in_span(encoding.offsets, span) or (0, 0)
        require(0 < end - start <= window, f"{text[slice(*span)]!r:.60} has no tokens, or more than the model reads.")
        centered_start = (start + end - window) // 2
        window_start = max(min(centered_start, len(encoding.ids) - window), 0)
        sequence = tokenizer.prepare_for_model(encoding[window_start : window_start + window], None, self.max_length)

        positions = np.arange(start, end) - window_start + tokenizer.template.opening
        target_ids = dict(zip(positions.tolist(), sequence.ids[positions].tolist(), strict=True))
        is_target = np.isin(np.arange(len(sequence.ids)), positions)
        masked = sequence.with_mask(is_target, tokenizer.specials.mask)
        return _Cloze(replace(masked, truncated=len(encoding.ids) > window), target_ids)

    def _log_likelihoods(self, params: Params, clozes: Sequence[_Cloze]) -> list[float]:
        """Returns for each text the mean log-probability of its masked tokens."""
        means = [0.0] * len(clozes)
        for index, position, log_probs in self._mask_filler(params, [cloze.text for cloze in clozes]):
            target_ids = clozes[index].target_ids
            if position in target_ids:  # The text may hold mask tokens of its own.
                means[index] += float(log_probs[target_ids[position]]) / len(target_ids)
        return means
