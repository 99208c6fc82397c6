"""Writing text with a causal model or an encoder-decoder."""

from collections.abc import Iterator

from lmjax.arrays import chunks
from lmjax.data.files import find_files
from lmjax.errors import require
from lmjax.pretrained.loading import load
from lmjax.settings import settings
from lmjax.tasks.inputs import read_texts
from lmjax.tasks.task import TextOptions
from lmjax.training.devices import DTypeName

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


def generate(config: GenerateConfig) -> Iterator[dict[str, str]]:
    require((config.prompt is None) != (config.input is None), "Give either --prompt or --input.")
    files = find_files(str(config.input), "--input") if config.input is not None else []
    model = load(config.model, config.dtype)
    lines = (text for path in files for text in read_texts(path, config.text or "text", config))
    return (
        {"prompt": prompt, "text": text}
        for number, chunk in enumerate(chunks(lines if config.prompt is None else [config.prompt], _CHUNK))
        for prompt, text in zip(
            chunk,
            model.generate(chunk, config.max_tokens, config.temperature, config.seed + (number << 32)),
            strict=True,
        )
    )
