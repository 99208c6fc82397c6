"""`lmjax embed`: one vector for each row of a file."""

import logging
from typing import Any, BinaryIO

import numpy as np

from lmjax.commands.model_options import ModelOptions
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.files import find_files
from lmjax.data.reading import ReadingContext
from lmjax.inference.embedding import Embedder, EmbeddingCounts, TextPooling
from lmjax.inference.loading import load
from lmjax.io.outputs import output_file
from lmjax.io.storage import atomic_write
from lmjax.tasks.base.inputs import read_inputs
from lmjax.tasks.base.options import TextOptions

logger = logging.getLogger(__name__)


@settings
class EmbedConfig(TextOptions, ModelOptions):
    """Writes one vector for each input row, as a NumPy file."""

    input: str = ""
    """A text file with one text a line, or a table."""
    output: str = "vectors.npy"
    """The .npy file to write."""
    pooling: TextPooling | None = None
    """How to pool a text's tokens, special ones included; by default the mean, or a sentence embedder's own way."""
    normalize: bool | None = None
    """Scale each vector to length 1; by default only if the model says so."""
    layer: int = -1
    """The layer to pool: 0 is the embeddings, -1 the last."""
    overwrite: bool = False
    """Replace the output if it exists."""
    prompt_name: str | None = None
    """Which of a sentence-transformers model's prompts goes before each text; by default the one that it names."""


def embed(config: EmbedConfig) -> dict[str, Any]:
    """Streams the vectors to the output, which appears only once it is complete, and returns their counts."""
    files = find_files(str(config.input), "input")
    output = output_file(config.output, config.overwrite, inputs=files)
    require(output.suffix.lower() == ".npy", f"`output={output}` is written as NumPy's format. End its name in .npy.")
    model = load(config.model, config.dtype)
    embedder = Embedder(model.module, model.tokenizer, model.description.embedding)
    plan = embedder.plan(config.pooling, config.layer, config.normalize, config.prompt_name)
    width = embedder.width(plan)

    reading = ReadingContext()
    columns = [config.text or "text"]
    texts = (row.cells[0] for path in files for row in read_inputs(path, columns, config, reading))
    counts = EmbeddingCounts()
    num_rows = 0
    num_zero_rows = 0
    with atomic_write(output) as draft, draft.open("wb") as file:
        _write_npy_header(file, 0, width)
        for vectors in embedder.stream(model.weights, texts, plan, counts):
            file.write(vectors.astype("<f4", copy=False).data)
            num_rows += len(vectors)
            num_zero_rows += int((~vectors.any(axis=1)).sum())
        require(num_rows, f"`input={config.input}` holds no texts.")
        file.seek(0)
        _write_npy_header(file, num_rows, width)

    reading.warn()
    result = {
        "examples": num_rows,
        "width": width,
        "cut": counts.truncated,
        "empty": counts.empty,
        "left_out": reading.counts(),
    }
    if counts.empty:
        logger.info(f"{counts.empty:,} of {num_rows:,} texts are empty, and their vectors are zeros.")
    if not model.config.is_contextual:
        num_unknown = num_zero_rows - counts.empty
        result["no_known_word"] = num_unknown
        if num_unknown:
            logger.warning(
                f"{num_unknown:,} of {num_rows:,} texts have no word that the model knows, so they get zeros."
            )
    return result | {"output": str(output)}


def _write_npy_header(file: BinaryIO, num_rows: int, width: int) -> None:
    """NumPy pads the header to the same size for any number of rows, so it can be overwritten once that is known."""
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (num_rows, width)})
