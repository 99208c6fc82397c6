"""`lmjax generate`: generates text with a causal model or an encoder-decoder."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from lmjax.commands.progress import progress_over
from lmjax.common.arrays import DTypeName
from lmjax.common.errors import require
from lmjax.config.generation_settings import DecodingOptions
from lmjax.config.settings import settings
from lmjax.data.files import find_files
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.registry import table_format
from lmjax.data.text_files import write_text_parts
from lmjax.inference.loading import load
from lmjax.inference.prompt_stream import Completion, complete_prompts
from lmjax.inference.translation_prompts import translation_prefix
from lmjax.io.outputs import output_file
from lmjax.tasks.base.inputs import read_inputs
from lmjax.tasks.base.options import TextOptions


@settings
class GenerateConfig(DecodingOptions, TextOptions):
    """Prints, as JSON, what a model writes for each prompt."""

    model: str = ""
    """A workdir, a checkpoint, a saved model, or a Hugging Face folder or hub name."""
    prompt: str | None = None
    """The one text to continue or answer."""
    input: str | None = None
    """A text file with one prompt a line, or a table, in place of `prompt`."""
    languages: tuple[str, ...] = ()
    """Ask T5 to translate each prompt from the first of these languages to the second, such as en de."""
    output: str | None = None
    """A text file to write instead, with one line for each prompt."""
    overwrite: bool = False
    """Replace the output if it exists."""
    dtype: DTypeName = "float32"
    """The type of the matrix products."""


def generate(config: GenerateConfig) -> Iterator[dict[str, Any]] | dict[str, Any]:
    """Yields one object for each prompt, in order. With `output`, writes the texts and returns their counts."""
    require((config.prompt is None) != (config.input is None), "Give either `prompt` or `input`.")
    files = [] if config.input is None else find_files(config.input, "input")
    output = None
    if config.output:
        output = output_file(config.output, config.overwrite, inputs=files)
        require(
            not table_format(output),
            f"`output={output}` is named as a table, and `generate` writes lines of text. Give another name."
            " If lmjax trained the model on your pairs, `lmjax predict` writes its texts beside your own columns.",
        )

    model = load(config.model, config.dtype)
    prefix = translation_prefix(model, config.languages) if config.languages else ""
    reading = ReadingContext()
    read_prompts = partial(_read_prompts, files, config)
    if config.prompt is None:
        completions = complete_prompts(model, read_prompts(reading), config, prefix)
    else:  # An empty `prompt` asks for free text, whereas an empty line of a file asks for nothing.
        completions = complete_prompts(model, [config.prompt], config, prefix, skips_empty=False)
    progress = progress_over(files, read_prompts) if files else nullcontext()
    if output is None:
        return _as_objects(completions, progress, reading)
    with progress:
        counts = _write_lines(output, completions)
    reading.warn()
    return counts | {"output": str(output)}


def _read_prompts(files: Sequence[Path], config: GenerateConfig, reading: ReadingContext) -> Iterator[str]:
    for path in files:
        for row in read_inputs(path, [config.text or "text"], config, reading, stray_cr_is_space=True):
            yield row.cells[0]


def _as_objects(
    completions: Iterable[Completion], progress: AbstractContextManager, reading: ReadingContext
) -> Iterator[dict[str, Any]]:
    if sys.stdout.isatty():  # The texts show the progress themselves, and would break up a bar.
        progress = nullcontext()
    with progress:
        for completion in completions:
            cut = {"cut": True} if completion.is_cut else {}
            yield {"prompt": completion.prompt, "text": completion.text} | cut
    reading.warn()


def _write_lines(path: Path, completions: Iterable[Completion]) -> dict[str, Any]:
    """Writes each text as one line, with spaces for its own line breaks, and returns the counts for the result."""
    counts = Counter(examples=0, cut=0)

    def lines() -> Iterator[str]:
        for completion in completions:
            counts.update(examples=1, cut=completion.is_cut)
            yield " ".join(completion.text.splitlines()) + "\n"

    write_text_parts(path, lines())
    return dict(counts)
