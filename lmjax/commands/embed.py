"""`lmjax embed`: one vector for each row of a file."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.commands.model_options import ModelOptions
from lmjax.commands.progress import progress_over
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.files import find_files
from lmjax.data.formats.retrieval.collection import read_collection
from lmjax.data.reading import ReadingContext
from lmjax.inference.embedding import EmbeddingCounts, TextPooling, warn_if_not_embedder
from lmjax.inference.embedding_files import write_npy, write_parquet
from lmjax.inference.loading import load
from lmjax.inference.model import backend_of
from lmjax.inference.quantization import Quantization, quantize
from lmjax.io.outputs import output_file
from lmjax.io.storage import atomic_write
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.tasks.base.inputs import read_inputs
from lmjax.tasks.base.options import TextOptions

logger = logging.getLogger(__name__)


@settings
class EmbedConfig(TextOptions, ModelOptions):
    """Writes one vector for each input row, as a NumPy file or as Parquet with ids."""

    input: str = ""
    """A text file with one text a line, or a table. For Parquet, any collection that `search` reads."""
    output: str = "vectors.npy"
    """The .npy or .parquet file to write."""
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
    dimensions: int | None = None
    """Keep only so many of each vector's first elements; they are normalised again if the model normalises."""
    quantize: Quantization | None = None
    """int8 writes a unit vector times 127. ubinary packs its signs into unsigned bytes, and binary into signed ones."""
    id: str | None = None
    """For Parquet, the column that holds the ids; by default one such as _id or id, else the rows' numbers from 1."""


def embed(config: EmbedConfig) -> dict[str, Any]:
    """Streams the vectors to the output, which appears only once it is complete, and returns their counts."""
    files = find_files(str(config.input), "input")
    output = output_file(config.output, config.overwrite, inputs=files)
    suffix = output.suffix.lower()
    require(
        suffix in (".npy", ".parquet"),
        f"`output={output}` is written as NumPy's format or as Parquet. End its name in .npy or .parquet.",
    )
    require(not config.id or suffix == ".parquet", "A NumPy file holds no ids. Leave out `id`, or write a .parquet.")
    model = load(config.model, config.dtype)
    embedder = backend_of(model).embedder(model.description.embedding)
    normalize = config.normalize
    if config.quantize == "int8":
        _check_may_normalize(config, model.description.embedding or EmbedderConfig())
        normalize = True
    plan = embedder.plan(config.pooling, config.layer, normalize, config.prompt_name, config.dimensions)
    if config.pooling is None and config.layer == -1:
        warn_if_not_embedder(model.description)

    reading = ReadingContext()
    counts = EmbeddingCounts()

    def embed_texts(texts: Iterable[str]) -> Iterator[np.ndarray]:
        for vectors in embedder.stream(backend_of(model).weights, texts, plan, counts):
            yield quantize(vectors, config.quantize) if config.quantize else vectors
        require(counts.texts, f"`input={config.input}` holds no texts.")

    def read_again(reading: ReadingContext) -> Iterator[Any]:
        if suffix == ".npy":
            return _row_texts(config, files, reading)
        return read_collection(str(config.input), config, reading, id_column=config.id)

    with atomic_write(output) as draft, progress_over(files, read_again):
        if suffix == ".npy":
            write_npy(draft, embed_texts(_row_texts(config, files, reading)))
        else:
            texts, ids = _document_texts_and_ids(config, reading)
            write_parquet(draft, embed_texts(texts), ids)

    reading.warn()
    result = {
        "examples": counts.texts,
        "width": embedder.width(plan),
        "cut": counts.truncated,
        "empty": counts.empty,
        "left_out": reading.counts(),
    }
    if counts.empty:
        logger.info(f"{counts.empty:,} of {counts.texts:,} texts are empty, and their vectors are zeros.")
    if not model.config.is_contextual:
        num_unknown = counts.zeros - counts.empty
        result["no_known_word"] = num_unknown
        if num_unknown:
            logger.warning(
                f"{num_unknown:,} of {counts.texts:,} texts have no word that the model knows, so they get zeros."
            )
    return result | {"output": str(output)}


def _check_may_normalize(config: EmbedConfig, embedding: EmbedderConfig) -> None:
    """int8 has one fixed scale, that of unit vectors. This refuses it where the vectors' lengths are meant to count."""
    require(config.normalize is not False, "`quantize=int8` writes vectors of length 1. Leave out `normalize=false`.")
    require(
        config.normalize or embedding.normalize or embedding.similarity_function == "cosine",
        f"`quantize=int8` writes vectors of length 1, and this model's similarity, {embedding.similarity_function},"
        " depends on their lengths. Give `normalize` to compare them by the cosine instead, or leave out `quantize`.",
    )


def _row_texts(config: EmbedConfig, files: list[Path], reading: ReadingContext) -> Iterator[str]:
    """Streams the text of every row or line, even an empty one, since only its place tells a vector's row."""
    for path in files:
        for row in read_inputs(path, [config.text or "text"], config, reading):
            yield row.cells[0]


def _document_texts_and_ids(config: EmbedConfig, reading: ReadingContext) -> tuple[Iterator[str], Iterator[str]]:
    """Streams the documents as a search reads them. An id can be taken once its text has been."""
    waiting_ids: deque[str] = deque()  # Unlike `itertools.tee`, this lets another thread read the texts.

    def texts() -> Iterator[str]:
        for document in read_collection(str(config.input), config, reading, id_column=config.id):
            waiting_ids.append(document.id)
            yield document.text

    return texts(), iter(waiting_ids.popleft, None)
