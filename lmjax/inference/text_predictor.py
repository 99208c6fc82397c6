"""Trains and applies an encoder-decoder such as T5, which writes a task's answers as text."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from lmjax.common.arrays import Array, Batch, Inputs, NamedArrays, Params
from lmjax.config.generation_settings import DecodingOptions
from lmjax.data.batching.packing import PackedBatch, next_power_of_two
from lmjax.inference.generation import choose_decoding
from lmjax.inference.jax_runner import JaxRunner
from lmjax.inference.trainable_predictor import TrainablePredictor
from lmjax.models.encoders import Encoder
from lmjax.models.generation import DecodingConfig, generate
from lmjax.models.language_model import GenerativeLM
from lmjax.models.transformer import Transformer
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.losses import cross_entropy, weighted_sum
from lmjax.nn.module import with_execution
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.task import Answer, Loss, Window
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.tokenizer import Tokenizer

_LEAST_FREE_TEXT_LENGTH = 32


class TextPredictor(TrainablePredictor):
    """Gives the encoder a prompt with the example's texts, and trains the decoder to write the answer."""

    def __init__(self, head: HeadConfig, encoder: Encoder, tokenizer: Tokenizer) -> None:
        super().__init__(head, encoder, tokenizer)
        assert isinstance(encoder, Transformer)
        self.module = GenerativeLM(encoder.config, encoder.dtype, encoder.vocab_size)
        self.parameter_spec = ParameterSpec(self.module, Inputs.blank(), Inputs.blank())
        self._runner = JaxRunner(self._outputs_and_loss, head.max_length, pack=False)

        assert head.prompt and head.task.text_format
        self._prompt_name = head.prompt
        self._text_format = head.task.text_format
        # A classifier may write only the names of its labels. For other tasks the list is empty.
        self._allowed_answers = self._text_format.allowed_answers(tokenizer)
        max_tokens = max(map(len, self._allowed_answers), default=self._text_format.max_answer_tokens)
        end_id = tokenizer.specials.sep
        padded_answers = tuple((*ids, *[end_id] * (max_tokens - len(ids))) for ids in self._allowed_answers)
        self._decoding = DecodingConfig(tokenizer.decoder_start_id, end_id, max_tokens, choices=padded_answers)
        if self._text_format.is_free_text:
            self._decoding = choose_decoding(tokenizer, encoder.config, DecodingOptions(), max_tokens)

    def featurize(self, examples: Sequence[Any], training: bool = False) -> list[list[Window]]:
        """Returns each example's prompts. Those of a labelled example have its answer's ids among their features."""
        return self._text_format.featurize(examples, self.tokenizer, self._prompt_name, self.max_length, training)

    def make_batch(
        self, packed: PackedBatch, features: Sequence[NamedArrays], feature_names: Collection[str] | None = None
    ) -> Batch:
        """Returns the prompts, and the answers packed into rows in the same order as their prompts."""
        answers: Any = {}
        for index in chain.from_iterable(packed.rows):
            answers[index] = TokenSequence.from_ids(features[index].segment.get("answer", []))
        longest_row = 0
        for row in packed.rows:
            longest_row = max(longest_row, sum(len(answers[index].ids) for index in row))
        # Rows of few different lengths need few compiled programs. Most free texts are far shorter than their limit.
        least_length = _LEAST_FREE_TEXT_LENGTH if self._text_format.is_free_text else self._decoding.max_tokens
        length = next_power_of_two(max(longest_row, least_length, 2))
        packed_answers = replace(packed, texts=answers, shape=packed.shape._replace(length=length))
        targets = packed_answers.inputs()
        decoder_inputs = targets.shift_right(self._decoding.start)
        return {"inputs": packed.inputs(), "decoder_inputs": decoder_inputs, "targets": targets.ids}

    def loss(
        self,
        params: Params,
        batch: Batch,
        dropout_keys: Array | None,
        execution: ExecutionConfig,
        label_smoothing: float = 0.0,
        frozen_encoder: bool = False,
    ) -> Loss:
        """Returns the cross-entropy of the answers' tokens, under teacher forcing. The encoder is never frozen."""
        module = with_execution(self.module, execution)
        logits: Any = module.apply({"params": params}, batch["decoder_inputs"], batch["inputs"], dropout_keys)
        is_token = batch["decoder_inputs"].segments > 0
        return weighted_sum(cross_entropy(logits, batch["targets"], label_smoothing), is_token)

    def _outputs_and_loss(
        self, params: Params, batch: Batch, execution: ExecutionConfig, labelled: bool
    ) -> tuple[Any, Any]:
        loss: Any = np.zeros(2)  # The zeros stand for a loss's sum and its weight.
        if labelled:
            loss = self.loss(params, batch, None, execution)
        outputs = generate(with_execution(self.module, execution), params, batch["inputs"], self._decoding)
        return outputs, loss

    def _split_outputs(
        self, packed: PackedBatch, outputs: tuple[np.ndarray, np.ndarray]
    ) -> Iterator[tuple[list[int], float]]:
        """Streams the tokens that were generated for each prompt, and their probability."""
        tokens, log_probabilities = outputs
        for row in range(len(packed.rows)):
            yield self._decoding.until_end(tokens[row].tolist()), float(np.exp(log_probabilities[row]))

    def _decode(self, example: Any, windows: Sequence[Window], outputs: Sequence[Any]) -> Answer:
        return self._text_format.decode(example, outputs, self.tokenizer, self._allowed_answers)
