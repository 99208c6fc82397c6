"""Generating text for many prompts. The decoding loop itself is in models/generation.py."""

import math
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from lmjax.common import randomness
from lmjax.common.arrays import Array, Inputs, Params
from lmjax.common.errors import require
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.batching import TextChunk
from lmjax.inference.jax_runner import JaxRunner
from lmjax.models.encoder_config import EncoderConfig
from lmjax.models.encoders import Encoder
from lmjax.models.generation import DecodingConfig, generate
from lmjax.models.language_model import GenerativeLM
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.tokenizer import Tokenizer

_SPACE_BEFORE_PUNCTUATION = re.compile(r" (?=[.?!,]|n't|'m|'s|'ve|'re)")


def can_generate(config: EncoderConfig, weights: Params) -> bool:
    """Returns whether the model is causal or has a decoder, and has the weights that score the vocabulary."""
    return isinstance(config, TransformerConfig) and config.is_generative and (config.tied or "output" in weights)


class TextGenerator:
    """Generates text for many prompts with a causal model or an encoder-decoder."""

    def __init__(self, encoder: Encoder, tokenizer: Tokenizer, weights: Params) -> None:
        require(
            can_generate(encoder.config, weights),
            "This model writes no text. Use a causal one such as GPT-2, or an encoder-decoder such as T5.",
        )
        assert isinstance(encoder, Transformer)
        self._model = GenerativeLM(encoder.config, encoder.dtype, encoder.vocab_size)
        self._tokenizer = tokenizer
        self._runner = JaxRunner(self._generate_batch, encoder.config.max_length, pack=False)

    def __call__(
        self, weights: Params, prompts: Sequence[TokenSequence], max_tokens: int, temperature: float, seed: int
    ) -> list[str]:
        """Returns the text for each prompt. What is sampled depends on the seed and on the prompt's index alone."""
        require(0 <= temperature < math.inf, f"`temperature` must be 0 or more, not {temperature}.")
        self._check_max_tokens(max_tokens, prompts)
        decoding = DecodingConfig(
            start=self._tokenizer.decoder_start_id,
            end=self._tokenizer.specials.sep,
            max_tokens=max_tokens,
            temperature=temperature,
            settings=self._tokenizer.generation,
        )

        def make_batch(batch: PackedBatch, chunk: TextChunk) -> tuple[Inputs, np.ndarray]:
            prompt_indices = np.resize(batch.layout.indices, batch.shape.rows)  # Rows of padding repeat them.
            sampling_keys = randomness.bits(seed, "generate", prompt_indices).astype(np.uint32)
            return batch.inputs(), sampling_keys

        texts = [""] * len(prompts)
        for batch, token_ids in self._runner.run(weights, prompts, decoding, make_batch=make_batch):
            for index, row, _, _ in batch.text_locations():
                texts[index] = self._decode(prompts[index], decoding.until_end(token_ids[row].tolist()))
        return texts

    def _check_max_tokens(self, max_tokens: int, prompts: Sequence[TokenSequence]) -> None:
        require(max_tokens > 0, f"`max_tokens` must be positive, not {max_tokens}.")
        config = self._model.config
        length = max_tokens
        request = f"`max_tokens={max_tokens}`"
        if config.causal:  # The prompt and its continuation share the model's length.
            longest_prompt = max((len(prompt.ids) for prompt in prompts), default=0)
            length += longest_prompt
            request += f" after a prompt of {longest_prompt} tokens"
        require(length <= config.max_length, f"{request} exceeds the model's {config.max_length}. Lower it.")

    def _decode(self, prompt: TokenSequence, token_ids: list[int]) -> str:
        """Returns the generated text. A causal model's begins with the space, if any, that follows the prompt."""
        text = self._tokenizer.decode(token_ids)
        if self._model.config.causal:
            prompt_text = self._tokenizer.decode(prompt.ids.tolist())
            full_text = self._tokenizer.decode(prompt.ids.tolist() + token_ids)
            if full_text.startswith(prompt_text):
                text = full_text.removeprefix(prompt_text)
        if self._tokenizer.generation.clean_up_tokenization_spaces:
            text = _SPACE_BEFORE_PUNCTUATION.sub("", text.replace(" ' ", "'"))
        return text

    def _generate_batch(
        self, weights: Params, batch: tuple[Inputs, Array], execution: ExecutionConfig, decoding: DecodingConfig
    ) -> Int[Array, "row max_tokens"]:
        prompts, sampling_keys = batch
        token_ids, _ = generate(with_execution(self._model, execution), weights, prompts, decoding, sampling_keys)
        return token_ids
