"""Writing text with a causal model or an encoder-decoder."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lmjax.common.arrays import batched
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.files import find_files
from lmjax.data.reading import ReadingContext
from lmjax.inference.loading import load
from lmjax.inference.model import Model
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tasks.base.inputs import read_inputs
from lmjax.tasks.base.options import TextOptions
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.training.precision import DTypeName

logger = logging.getLogger(__name__)

_CHUNK = 256


@settings
class GenerateConfig(TextOptions):
    """Prints, as JSON, what a model writes for each prompt."""

    model: str = ""
    """A workdir, a checkpoint, a saved model, or a Hugging Face folder or hub name."""
    prompt: str | None = None
    """One text."""
    input: str | None = None
    """In its place, a text file with one prompt a line, or a table."""
    max_tokens: int = 32
    """The most tokens to write."""
    temperature: float = 0.0
    """At 0 the likeliest token is taken each time; above that, tokens are drawn."""
    seed: int = 0
    """For those draws."""
    dtype: DTypeName = "float32"
    """The type of the matrix products."""


def generate(config: GenerateConfig) -> Iterator[dict[str, Any]]:
    """Gives one object for each prompt, in order. That of a prompt which was cut has `cut` set to true."""
    require((config.prompt is None) != (config.input is None), "Give either `prompt` or `input`.")
    if config.prompt is not None:
        return _outputs(load(config.model, config.dtype), [config.prompt], config)
    files = find_files(str(config.input), "input")
    return _outputs(load(config.model, config.dtype), _read_prompts(files, config), config)


def _read_prompts(files: Sequence[Path], config: GenerateConfig) -> Iterator[str]:
    reading = ReadingContext()
    for path in files:
        for row in read_inputs(path, [config.text or "text"], config, reading):
            yield row.cells[0]
    reading.warn()


def _outputs(model: Model, prompts: Iterable[str], config: GenerateConfig) -> Iterator[dict[str, Any]]:
    is_causal = isinstance(model.config, TransformerConfig) and model.config.causal
    length = model.config.max_length
    if is_causal:  # The prompt and what is written after it share the model's length.
        length -= config.max_tokens
    token_limit = model.tokenizer.max_text_tokens(length)
    require(
        token_limit > 0,
        f"`max_tokens={config.max_tokens}` exceeds the model's {model.config.max_length}. Lower it.",
    )

    cut_count = 0
    for number, chunk in enumerate(batched(prompts, _CHUNK)):
        # An empty `prompt` asks for free text, but an empty line of a file asks for nothing.
        asked = {index: prompt for index, prompt in enumerate(chunk) if prompt.strip() or config.input is None}
        fitted = {index: _truncated(model.tokenizer, prompt, token_limit, is_causal) for index, prompt in asked.items()}
        seed = config.seed + (number << 32)
        texts = model.generate(list(fitted.values()), config.max_tokens, config.temperature, seed)
        written = dict(zip(fitted, texts, strict=True))
        for index, prompt in enumerate(chunk):
            output: dict[str, Any] = {"prompt": prompt, "text": written.get(index, "")}
            if fitted.get(index, prompt) != prompt:
                output["cut"] = True
                cut_count += 1
            yield output
    if cut_count:
        kept = "last" if is_causal else "first"
        logger.warning(
            f'Prompts cut to their {kept} {token_limit} tokens: {cut_count:,}. Their outputs have "cut": true.'
        )


def _truncated(tokenizer: Tokenizer, prompt: str, token_limit: int, keep_end: bool) -> str:
    """Cuts a prompt to that many tokens. A causal model goes on from the prompt's end, so it must keep that."""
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
