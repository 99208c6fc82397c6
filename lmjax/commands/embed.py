"""The command `embed`: one vector for each row of a file."""

import logging
from typing import Any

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
from lmjax.models.static_encoder import VectorsConfig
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
    """Over a text's tokens, special ones included; by default the mean, unless the model names its own."""
    normalize: bool | None = None
    """Scale each vector to length 1; by default only if the model says so."""
    layer: int = -1
    """The layer to pool: 0 is the embeddings, -1 the last."""
    overwrite: bool = False
    """Replace the output if it exists."""
    prompt_name: str | None = None
    """Which of a sentence-transformers model's prompts goes before each text; by default the one that it names."""


def embed(config: EmbedConfig) -> dict[str, Any]:
    """Streams the vectors to the output, which appears only once it is whole."""
    files = find_files(str(config.input), "input")
    output = output_file(config.output, config.overwrite, inputs=files)
    require(output.suffix.lower() == ".npy", f"`output={output}` is written as NumPy's format. End its name in .npy.")
    model = load(config.model, config.dtype)
    embedder = Embedder(model.module, model.tokenizer, model.description.embedding)
    plan = embedder.plan(config.pooling, config.layer, config.normalize, config.prompt_name)
    width = embedder.width(plan)
    column = config.text or "text"
    reading = ReadingContext()
    texts = (row.cells[0] for path in files for row in read_inputs(path, [column], config, reading))
    counts = EmbeddingCounts()
    rows = 0
    zero_rows = 0

    with atomic_write(output) as draft, draft.open("wb") as file:

        def write_header() -> None:  # NumPy pads it to one size for any number of rows
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})

        write_header()
        for vectors in embedder.stream(model.weights, texts, plan, counts):
            file.write(vectors.astype("<f4", copy=False).data)
            rows += len(vectors)
            zero_rows += int((~vectors.any(1)).sum())
        require(rows, f"`input={config.input}` holds no texts.")
        file.seek(0)
        write_header()

    reading.warn()
    result = {
        "examples": rows,
        "width": width,
        "cut": counts.truncated,
        "empty": counts.empty,
        "left_out": reading.counts(),
    }
    if counts.empty:
        logger.info(f"{counts.empty:,} of {rows:,} texts are empty, and their vectors are zeros.")
    if isinstance(model.config, VectorsConfig):
        unknown = zero_rows - counts.empty
        result["no_known_word"] = unknown
        if unknown:
            logger.warning(f"{unknown:,} of {rows:,} texts have no word that the model knows, so they get zeros.")
    return result | {"output": str(output)}
