"""A task's answers from an encoder-decoder, which writes them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lmjax.common.arrays import Array, Batch, Inputs, NamedArrays, Params
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.batching import BatchRunner
from lmjax.inference.head_predictor import HeadPredictor
from lmjax.inference.predictor import Predictor
from lmjax.models.encoders import Encoder
from lmjax.models.generation import DecodingConfig, generate
from lmjax.models.language_model import GenerativeLM
from lmjax.models.transformer import Transformer
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.losses import cross_entropy, weighted_sum
from lmjax.nn.module import with_execution
from lmjax.tasks.base import text_to_text
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.task import Answer, Loss, Window
from lmjax.tokenizers.tokenizer import Tokenizer, TokenSequence


def make_predictor(head: HeadConfig, encoder: Encoder, tokenizer: Tokenizer) -> Predictor:
    if not head.prompt:
        return HeadPredictor(head, encoder, tokenizer)
    assert isinstance(encoder, Transformer)
    return TextPredictor(head, encoder, tokenizer)


class TextPredictor(Predictor):
    def __init__(self, head: HeadConfig, encoder: Transformer, tokenizer: Tokenizer) -> None:
        super().__init__(head, encoder, tokenizer)
        self.module = GenerativeLM(encoder.config, encoder.dtype, encoder.vocab_size)
        self.parameter_spec = ParameterSpec(self.module, Inputs.blank(), Inputs.blank())
        self._choices, specials = text_to_text.choices(head.task, tokenizer), tokenizer.specials
        most = max(map(len, self._choices), default=text_to_text.answer_tokens(head.task))
        filled = tuple((*tokens, *[specials.sep] * (most - len(tokens))) for tokens in self._choices)
        self._decoding = DecodingConfig(tokenizer.decoder_start_id, specials.sep, most, choices=filled)
        self._runner = BatchRunner(self._run, head.max_length, pack=False)

    def featurize(self, examples: Sequence[Any], training: bool = False) -> list[list[Window]]:
        return text_to_text.featurize(self.head, examples, self.tokenizer, training)

    def batch(self, packed: PackedBatch, marks: Sequence[NamedArrays], only: Collection[str] | None = None) -> Batch:
        """The answers are packed as their prompts are, in rows of one of few lengths."""
        answers: Any = {
            index: TokenSequence.from_ids(marks[index].segment.get("answer", []))
            for row in packed.rows
            for index in row
        }
        longest = max(sum(len(answers[index].ids) for index in row) for row in packed.rows)
        shape = packed.shape._replace(length=1 << max(longest - 1, self._decoding.max_tokens - 1, 1).bit_length())
        targets = replace(packed, texts=answers, shape=shape).inputs()
        return {"inputs": packed.inputs(), "written": targets.shift_right(self._decoding.start), "targets": targets.ids}

    def loss(
        self,
        params: Params,
        batch: Batch,
        keys: Array | None,
        frozen: bool,
        smoothing: float,
        execution: ExecutionConfig,
    ) -> Loss:
        logits: Any = with_execution(self.module, execution).apply(
            {"params": params}, batch["written"], batch["inputs"], keys
        )
        return weighted_sum(cross_entropy(logits, batch["targets"], smoothing), batch["written"].segments > 0)

    def _unpack(self, packed: PackedBatch, outputs: tuple[np.ndarray, np.ndarray]) -> Iterator[tuple[list[int], float]]:
        """The tokens that were written for each prompt, and their probability."""
        tokens, scores = outputs
        for row in range(len(packed.rows)):
            yield self._decoding.until_end(tokens[row].tolist()), float(np.exp(scores[row]))

    def _decode(self, example: Any, windows: Sequence[Window], outputs: Sequence[Any]) -> Answer:
        return text_to_text.decode(self.task, example, outputs, self.tokenizer, self._choices)

    def _run(self, params: Params, batch: Batch, execution: ExecutionConfig, labelled: bool) -> tuple[Any, Any]:
        loss = self.loss(params, batch, None, False, 0.0, execution) if labelled else np.zeros(2)
        return generate(with_execution(self.module, execution), params, batch["inputs"], self._decoding), loss
