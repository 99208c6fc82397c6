"""Has a model write a text for each of a stream of prompts, which may be empty or too long."""

import logging
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

from lmjax.common.arrays import batched
from lmjax.common.errors import require
from lmjax.config.generation_settings import DEFAULT_MAX_TOKENS, DecodingOptions
from lmjax.inference.batching import TextChunk
from lmjax.inference.model import Model, jax_backend_of
from lmjax.inference.texts import tokenize_texts
from lmjax.tokenizers.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_PROMPTS_PER_CHUNK = 1024  # A chunk is sorted by length, so that a batch's texts end at about the same step.


class Completion(NamedTuple):
    """A prompt as it was given, and what the model wrote for it."""

    prompt: str
    text: str
    is_cut: bool
    """Whether the model read only a part of the prompt."""


class _Prompt(NamedTuple):
    original: str
    for_model: str | None
    """It is None for an empty line, which the model never sees."""
    is_cut: bool


def complete_prompts(
    model: Model, prompts: Iterable[str], options: DecodingOptions, prefix: str = "", skips_empty: bool = True
) -> Iterator[Completion]:
    """Yields a completion for each prompt, in order. The model reads `prefix` before each."""
    is_causal = model.config.causal
    length = model.config.max_length
    max_tokens = options.max_tokens or DEFAULT_MAX_TOKENS
    if is_causal:  # The prompt and what is written after it share the model's length.
        length -= max_tokens
    token_limit = model.tokenizer.max_text_tokens(length)
    require(token_limit > 0, f"`max_tokens={max_tokens}` exceeds the model's {model.config.max_length}. Lower it.")
    prompt_numbers = count()

    def prepare(prompt: str) -> _Prompt:
        if skips_empty and not prompt.strip():
            return _Prompt(prompt, None, is_cut=False)
        whole = prompt if is_causal else prefix + prompt.strip()
        kept = _truncate(model.tokenizer, whole, token_limit, keep_end=is_causal)
        return _Prompt(prompt, kept, is_cut=kept != whole)

    def make_chunk(originals: list[str]) -> TextChunk:
        prepared = list(map(prepare, originals))
        texts = [prompt.for_model for prompt in prepared if prompt.for_model is not None]
        sequences = tokenize_texts(model.tokenizer, texts, model.config.max_length)
        return TextChunk(sequences, features=[next(prompt_numbers) for _ in texts], examples=prepared)

    num_cut = 0
    chunks = map(make_chunk, batched(prompts, _PROMPTS_PER_CHUNK))
    for chunk, texts in jax_backend_of(model).generate(chunks, options):
        remaining_texts = iter(texts)
        for prompt in chunk.examples:
            num_cut += prompt.is_cut
            text = "" if prompt.for_model is None else next(remaining_texts)
            yield Completion(prompt.original, text, prompt.is_cut)
    if num_cut:
        kept_end = "last" if is_causal else "first"
        logger.warning(f"Prompts cut to their {kept_end} {token_limit} tokens: {num_cut:,}.")


def _truncate(tokenizer: Tokenizer, prompt: str, token_limit: int, keep_end: bool) -> str:
    """Cuts a prompt to `token_limit` tokens. A causal model continues from the prompt's end, and so keeps the end."""
    while True:  # What remains may be tokenized otherwise, so it is counted again.
        offsets = tokenizer.encode([prompt])[0].offsets
        if len(offsets) <= token_limit:
            return prompt
        if keep_end:
            end_of_dropped = offsets[-token_limit - 1, 1]
            prompt = prompt[max(end_of_dropped, 1) :]
        else:
            start_of_dropped = offsets[token_limit, 0]
            prompt = prompt[: min(start_of_dropped, len(prompt) - 1)]
