"""The command `embed`: one vector for each row of a file."""

import logging
from typing import Any

import numpy as np

from lmjax.data.files import find_files
from lmjax.errors import require
from lmjax.outputs import new_file
from lmjax.pretrained.embedding import Embedder, TextPooling
from lmjax.pretrained.loading import load
from lmjax.runs.apply import ModelOptions
from lmjax.settings import settings
from lmjax.storage import staged
from lmjax.tasks.inputs import read_texts
from lmjax.tasks.task import TextOptions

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


def embed(config: EmbedConfig) -> dict[str, Any]:
    """Streams the vectors to the output, which appears only once it is whole."""
    files = find_files(str(config.input), "--input")
    output = new_file(config.output, config.overwrite, inputs=files)
    require(output.suffix.lower() == ".npy", f"--output={output} is written as NumPy's format. End its name in .npy.")
    model = load(config.model, config.dtype)
    embedder = Embedder(model.module, model.tokenizer, model.description.embedding)
    texts = (text for path in files for text in read_texts(path, config.text or "text", config))
    rows, empty, width = 0, 0, model.config.width

    with staged(output) as draft, draft.open("wb") as file:

        def write_header() -> None:  # NumPy pads it to one size for any number of rows
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})

        write_header()
        for vectors in embedder.stream(model.params, texts, config.pooling, config.layer, config.normalize):
            file.write(vectors.astype("<f4", copy=False).data)
            rows += len(vectors)
            empty += int((~vectors.any(1)).sum())
        require(rows, f"--input={config.input} holds no texts.")
        file.seek(0)
        write_header()
    if empty:
        logger.warning(f"{empty:,} of {rows:,} texts have no word that the model knows, and their vectors are zeros.")
    return {"examples": rows, "width": width, "output": str(output)}
