"""Predicting the tokens that masks stand for."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from lmjax.common.arrays import Array, Inputs, Params
from lmjax.common.errors import require
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.batching import TextChunk
from lmjax.inference.generation import can_generate
from lmjax.inference.jax_runner import JaxRunner
from lmjax.inference.texts import list_texts, tokenize_texts
from lmjax.models.encoders import Encoder
from lmjax.models.language_model import GenerativeLM
from lmjax.models.pretraining_heads import MaskedLanguageModel
from lmjax.models.transformer import Transformer
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.layers import take_columns
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.tokenizer import Tokenizer

_MASK_COUNT_STEP = 16
"""A batch's number of masks in a row is padded to a multiple of this, so that few shapes are compiled."""


class MaskPrediction(NamedTuple):
    """The model's prediction for one mask token."""

    text_index: int
    position: int
    """The mask's place among its text's tokens."""
    log_probs: Float[np.ndarray, " vocab"]


class MaskFiller:
    """Predicts masked tokens with a pretrained transformer.

    A masked LM sees both sides of a mask, and a causal model only what comes before. An encoder-decoder reads the mask
    as a missing span, and predicts that span's first token.
    """

    def __init__(self, encoder: Encoder, tokenizer: Tokenizer, weights: Params) -> None:
        require(
            "masked_lm" in weights or can_generate(encoder.config, weights),
            "This model has no masked-LM head, and writes no text. Use a pretrained transformer that does.",
        )
        assert isinstance(encoder, Transformer)
        self.tokenizer = tokenizer
        self.config = encoder.config
        self._encoder = encoder
        self._runner = JaxRunner(self._log_probs, encoder.config.max_length)

    def tokenize_with_masks(self, texts: Iterable[str]) -> list[TokenSequence]:
        """Tokenizes the texts. Each [MASK], with any space before it, becomes the model's own mask token."""
        (mask_token,) = self.tokenizer.pieces([self.tokenizer.specials.mask])
        texts = [re.sub(r" ?\[MASK\]", mask_token, text) for text in list_texts(texts)]
        return tokenize_texts(self.tokenizer, texts, self.config.max_length)

    def __call__(self, weights: Params, texts: Sequence[TokenSequence]) -> Iterator[MaskPrediction]:
        """Yields a prediction for each mask token. A text's masks come in order, but the texts do not."""
        if self.config.is_generative:
            self._check_generative_masks(texts)
        for batch, log_probs in self._runner.run(weights, texts, make_batch=self._make_batch):
            for row, text_indices in enumerate(batch.rows):
                row_log_probs = iter(log_probs[row])
                for index in text_indices:
                    for position in np.flatnonzero(texts[index].ids == self.tokenizer.specials.mask):
                        yield MaskPrediction(index, int(position), next(row_log_probs))

    def _check_generative_masks(self, texts: Sequence[TokenSequence]) -> None:
        for text in texts:
            is_mask = text.ids == self.tokenizer.specials.mask
            require(is_mask.sum() < 2, "A model that writes text fills only one [MASK] in each text.")
            require(not (self.config.causal and is_mask[0]), "A causal model needs some text before the [MASK].")

    def _make_batch(self, batch: PackedBatch, chunk: TextChunk) -> tuple[Inputs, Int[np.ndarray, "row mask"]]:
        """Returns the inputs, and the columns of each row's masks in order. Other columns serve as padding."""
        inputs = batch.inputs()
        is_mask = (inputs.ids == self.tokenizer.specials.mask) & (inputs.segments > 0)
        most_masks_in_row = is_mask.sum(axis=1).max()
        padded_count = (most_masks_in_row // _MASK_COUNT_STEP + 1) * _MASK_COUNT_STEP
        masks_first = np.argsort(~is_mask, axis=1, kind="stable")
        return inputs, masks_first[:, :padded_count]

    def _log_probs(
        self, weights: Params, batch: tuple[Inputs, Int[Array, "row mask"]], execution: ExecutionConfig
    ) -> Float[Array, "row mask vocab"]:
        inputs, mask_columns = batch
        variables = {"params": weights}
        encoder = self._encoder
        logits: Any
        if not self.config.is_generative:
            masked_lm = MaskedLanguageModel(self.config, encoder.dtype, encoder.vocab_size, execution=execution)
            logits = masked_lm.apply(variables, inputs, mask_columns)
            return jax.nn.log_softmax(logits["masked_lm"].astype(jnp.float32))

        model = GenerativeLM(self.config, encoder.dtype, encoder.vocab_size, execution=execution)
        if self.config.causal:
            logits = model.apply(variables, inputs, output_columns=mask_columns - 1, method="decode")
            return jax.nn.log_softmax(logits)
        encoder_inputs, decoder_inputs = self._span_corruption_inputs(inputs, mask_columns)
        logits = model.apply(variables, decoder_inputs, encoder_inputs)
        return jax.nn.log_softmax(logits[:, 1::2])  # These are the logits after each sentinel.

    def _span_corruption_inputs(self, inputs: Inputs, mask_columns: Int[Array, "row mask"]) -> tuple[Inputs, Inputs]:
        """Returns the texts with a sentinel for each mask, and for each mask a decoder input of start and sentinel."""
        sentinel = self.tokenizer.sentinels[0]
        is_mask = inputs.ids == self.tokenizer.specials.mask
        encoder_inputs = inputs._replace(ids=jnp.where(is_mask, sentinel, inputs.ids))

        mask_segments = take_columns(jnp.where(is_mask, inputs.segments, 0), mask_columns)
        segments = mask_segments.repeat(2, axis=1)
        positions = jnp.broadcast_to(jnp.arange(segments.shape[1]) % 2, segments.shape)
        ids = jnp.where(positions == 0, self.tokenizer.decoder_start_id, sentinel)
        return encoder_inputs, Inputs(ids, segments, positions, token_types=positions)
