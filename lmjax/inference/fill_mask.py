"""What a language model expects in the place of a mask."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lmjax.common.arrays import Array, Inputs, Params
from lmjax.common.errors import require
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.batching import BatchRunner, TextChunk
from lmjax.inference.generation import can_generate
from lmjax.inference.texts import tokenize_texts
from lmjax.models.encoders import Encoder
from lmjax.models.language_model import GenerativeLM
from lmjax.models.pretraining_heads import MaskedLanguageModel
from lmjax.models.transformer import Transformer
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.layers import take_columns
from lmjax.tokenizers.tokenizer import Tokenizer, TokenSequence


class MaskFiller:
    """A masked LM sees both sides, a causal model only what comes before, and T5 writes a span's first token."""

    def __init__(self, encoder: Encoder, tokenizer: Tokenizer, weights: Params) -> None:
        require(
            "masked_lm" in weights or can_generate(encoder.config, weights),
            "This model has no masked-LM head, and writes no text. Use a pretrained transformer that does.",
        )
        assert isinstance(encoder, Transformer)
        self.tokenizer = tokenizer
        self.config = encoder.config
        self._runner = BatchRunner(self._guess, encoder.config.max_length)
        self._shape = encoder.config, encoder.dtype, encoder.vocab_size

    def tokenize_with_masks(self, texts: Iterable[str]) -> list[TokenSequence]:
        """Each [MASK], with the space before it, as the model's own mask token."""
        (mask,) = self.tokenizer.pieces([self.tokenizer.specials.mask])
        own = [re.sub(r" ?\[MASK\]", mask, text) if isinstance(text, str) else text for text in texts]
        return tokenize_texts(self.tokenizer, own, self.config.max_length)

    def __call__(self, weights: Params, texts: Sequence[TokenSequence]) -> Iterator[tuple[int, int, np.ndarray]]:
        """For each mask token: its text's index, its place in that, and the log-probabilities of the vocabulary."""
        mask = self.tokenizer.specials.mask
        for text in texts if self.config.is_generative else ():
            require((text.ids == mask).sum() < 2, "A model that writes text fills only one [MASK] in each.")
            require(text.ids[0] != mask or not self.config.causal, "A causal model needs some text before the [MASK].")
        for packed, scores in self._runner.run(weights, texts, make_batch=self._batch):
            for row, indices in enumerate(packed.rows):
                masks = [(index, int(place)) for index in indices for place in np.flatnonzero(texts[index].ids == mask)]
                for number, (index, place) in enumerate(masks):
                    yield index, place, scores[row, number]

    def _batch(self, packed: PackedBatch, chunk: TextChunk) -> tuple[Inputs, np.ndarray]:
        """The inputs, and for each row the columns of its masks in order. Other columns fill those up."""
        inputs = packed.inputs()
        masked = (inputs.ids == self.tokenizer.specials.mask) & (inputs.segments > 0)
        count = (masked.sum(1).max() // 16 + 1) * 16
        return inputs, np.argsort(~masked, axis=1, kind="stable")[:, :count]

    def _guess(self, weights: Params, batch: tuple[Inputs, Array], execution: ExecutionConfig) -> Array:
        (inputs, columns), specials, variables = batch, self.tokenizer.specials, {"params": weights}
        logits: Any
        if not self.config.is_generative:
            logits = MaskedLanguageModel(*self._shape, execution=execution).apply(variables, inputs, columns)
            return jax.nn.log_softmax(logits["masked_lm"].astype(jnp.float32))
        if self.config.causal:
            logits = GenerativeLM(*self._shape, execution=execution).apply(
                variables, inputs, None, None, columns - 1, method="decode"
            )
            return jax.nn.log_softmax(logits)
        sentinel, masked = self.tokenizer.sentinels[0], inputs.ids == specials.mask
        segments = take_columns(inputs.segments * masked, columns).repeat(2, axis=1)
        second = jnp.broadcast_to(jnp.arange(segments.shape[1]) % 2, segments.shape)
        written = Inputs(jnp.where(second, sentinel, self.tokenizer.decoder_start_id), segments, second, second)
        source = inputs._replace(ids=jnp.where(masked, sentinel, inputs.ids))
        logits = GenerativeLM(*self._shape, execution=execution).apply(variables, written, source)
        return jax.nn.log_softmax(logits[:, 1::2])
