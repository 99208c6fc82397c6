"""`lmjax generate`: generates text with a causal model or an encoder-decoder."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lmjax.common.arrays import DTypeName, batched
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.files import find_files
from lmjax.data.reading import ReadingContext
from lmjax.inference.loading import load
from lmjax.inference.model import Model
from lmjax.tasks.base.inputs import read_inputs
from lmjax.tasks.base.options import TextOptions
from lmjax.tokenizers.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_PROMPTS_PER_CHUNK = 256


@settings
class GenerateConfig(TextOptions):
    """Prints, as JSON, what a model writes for each prompt."""

    model: str = ""
    """A workdir, a checkpoint, a saved model, or a Hugging Face folder or hub name."""
    prompt: str | None = None
    """The one text to continue or answer."""
    input: str | None = None
    """A text file with one prompt a line, or a table, in place of `prompt`."""
    max_tokens: int = 32
    """The most tokens to generate for a prompt."""
    temperature: float = 0.0
    """The sampling temperature; at 0 the likeliest token is taken each time."""
    seed: int = 0
    """The random seed for sampling."""
    dtype: DTypeName = "float32"
    """The type of the matrix products."""


def generate(config: GenerateConfig) -> Iterator[dict[str, Any]]:
    """Yields one object for each prompt, in order. A truncated prompt's object has "cut" set to true."""
    require((config.prompt is None) != (config.input is None), "Give either `prompt` or `input`.")
    if config.prompt is not None:
        return _generate_all(load(config.model, config.dtype), [config.prompt], config)
    files = find_files(str(config.input), "input")
    return _generate_all(load(config.model, config.dtype), _read_prompts(files, config), config)


def _read_prompts(files: Sequence[Path], config: GenerateConfig) -> Iterator[str]:
    reading = ReadingContext()
    for path in files:
        for row in read_inputs(path, [config.text or "text"], config, reading):
            yield row.cells[0]
    reading.warn()


def _generate_all(model: Model, prompts: Iterable[str], config: GenerateConfig) -> Iterator[dict[str, Any]]:
    is_causal = model.config.causal
    length = model.config.max_length
    if is_causal:  # The prompt and what is written after it share the model's length.
        length -= config.max_tokens
    token_limit = model.tokenizer.max_text_tokens(length)
    require(
        token_limit > 0,
        f"`max_tokens={config.max_tokens}` exceeds the model's {model.config.max_length}. Lower it.",
    )

    num_truncated = 0
    for chunk_index, chunk in enumerate(batched(prompts, _PROMPTS_PER_CHUNK)):
        # An empty `prompt` asks for free text, but an empty line of a file asks for nothing.
        model_prompts = {
            index: _truncate(model.tokenizer, prompt, token_limit, keep_end=is_causal)
            for index, prompt in enumerate(chunk)
            if prompt.strip() or config.input is None
        }
        seed = config.seed + (chunk_index << 32)  # Each chunk numbers its prompts from 0, and so needs its own seed.
        texts = model.generate(list(model_prompts.values()), config.max_tokens, config.temperature, seed)
        text_by_index = dict(zip(model_prompts, texts, strict=True))
        for index, prompt in enumerate(chunk):
            output: dict[str, Any] = {"prompt": prompt, "text": text_by_index.get(index, "")}
            if model_prompts.get(index, prompt) != prompt:
                output["cut"] = True
                num_truncated += 1
            yield output
    if num_truncated:
        kept = "last" if is_causal else "first"
        logger.warning(
            f'Prompts cut to their {kept} {token_limit} tokens: {num_truncated:,}. Their outputs have "cut": true.'
        )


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
