"""Generating text for many prompts. The decoding loop itself is in models/generation.py."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from lmjax.common import randomness
from lmjax.common.arrays import Array, Inputs, Params
from lmjax.common.errors import require
from lmjax.config.generation_settings import DEFAULT_MAX_TOKENS, DecodingOptions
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

logger = logging.getLogger(__name__)


def can_generate(config: EncoderConfig, weights: Params) -> bool:
    """Returns whether the model is causal or has a decoder, and has the weights that score the vocabulary."""
    return isinstance(config, TransformerConfig) and config.is_generative and (config.tied or "output" in weights)


def choose_decoding(
    tokenizer: Tokenizer, config: EncoderConfig, options: DecodingOptions, usual_max_tokens: int = DEFAULT_MAX_TOKENS
) -> DecodingConfig:
    """Returns the model's own way of choosing tokens, with the user's changes.

    Without a `max_tokens`, the limit is `usual_max_tokens`. An encoder-decoder's then grows with its prompt.
    """
    settings = tokenizer.generation
    if options.beams is not None:
        settings = replace(settings, num_beams=options.beams)
    if options.length_penalty is not None:
        require(settings.num_beams > 1, "`length_penalty` ranks the texts of beam search. Give `beams` above 1.")
        settings = replace(settings, length_penalty=options.length_penalty)
    return DecodingConfig(
        start=tokenizer.decoder_start_id,
        end=tokenizer.specials.sep,
        max_tokens=options.max_tokens or usual_max_tokens,
        temperature=options.temperature,
        settings=settings,
        limit_follows_source=options.max_tokens is None and not config.causal,
    )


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
        self, weights: Params, chunks: Iterable[TextChunk], decoding: DecodingConfig, seed: int = 0
    ) -> Iterator[tuple[TextChunk, list[str]]]:
        """Yields each chunk of prompts with their texts.

        A chunk's features are its prompts' numbers. What is sampled depends on the seed and on that number alone.
        At the end, a warning says how many texts the token limit cut short. A causal model gets no such warning,
        since it usually writes until the limit.
        """
        config = self._model.config
        num_unfinished = 0

        def make_batch(batch: PackedBatch, chunk: TextChunk) -> tuple[Inputs, np.ndarray]:
            if not decoding.limit_follows_source:
                self._check_max_tokens(decoding.max_tokens, [chunk.texts[index] for index in batch.indices])
            numbers = [chunk.features[index] for index in batch.indices]
            sampling_keys = randomness.bits(seed, "generate", np.resize(numbers, batch.shape.rows))
            return batch.inputs(), sampling_keys.astype(np.uint32)

        def decode_batch(batch: PackedBatch, token_ids: np.ndarray, chunk: TextChunk) -> Iterator[str]:
            nonlocal num_unfinished
            for index, row, _, _ in batch.text_locations():
                prompt = chunk.texts[index]
                generated_ids = decoding.until_end(token_ids[row].tolist())
                num_unfinished += len(generated_ids) >= decoding.token_limit(len(prompt.ids), config.max_length)
                yield self._decode(prompt, generated_ids)

        yield from self._runner.stream(weights, chunks, decode_batch, decoding, make_batch=make_batch)
        if num_unfinished and not config.causal:
            logger.warning(f"Texts that reached the limit of `max_tokens` before their end: {num_unfinished:,}.")

    def _check_max_tokens(self, max_tokens: int, prompts: Sequence[TokenSequence]) -> None:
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
        return self._tokenizer.generation.clean_up(text)

    def _generate_batch(
        self, weights: Params, batch: tuple[Inputs, Array], execution: ExecutionConfig, decoding: DecodingConfig
    ) -> Int[Array, "row max_tokens"]:
        prompts, sampling_keys = batch
        token_ids, _ = generate(with_execution(self._model, execution), weights, prompts, decoding, sampling_keys)
        return token_ids
