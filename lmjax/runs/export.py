"""Writing a model in another library's format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from lmjax.data.files import plain_suffix
from lmjax.errors import require
from lmjax.interop.vector_files import VectorFormat, write_vectors
from lmjax.pretrained.loading import load
from lmjax.pretrained.model import Matrix
from lmjax.storage import new_file

Format = VectorFormat

_BY_SUFFIX: dict[str, Format] = {".txt": "word2vec", ".vec": "word2vec", ".bin": "word2vec_binary", ".glove": "glove"}


@dataclass(frozen=True)
class ExportConfig:
    """Writes a model in a format that other libraries read."""

    model: str = ""
    """A workdir, a checkpoint, a saved model, or a word2vec or GloVe file."""
    output: str = ""
    """The file to write, compressed if it ends in .gz, .bz2 or .xz."""
    format: Format | None = None
    """By default word2vec for .txt and .vec, word2vec_binary for .bin, and glove for .glove."""
    matrix: Matrix = "words"
    """The words' own vectors, or those that they have as contexts."""
    overwrite: bool = False
    """Replace the output if it exists."""

    def __post_init__(self) -> None:
        if self.format is not None:
            object.__setattr__(self, "format", self.format.replace("-", "_"))
            require(self.format in get_args(Format), f"--format takes one of {', '.join(get_args(Format))}.")


def export(config: ExportConfig) -> dict[str, Any]:
    """The output appears only once it is whole."""
    require(config.output, "--output is missing. Give the file to write.")
    output = new_file(config.output, config.overwrite)
    form = config.format or _format_of(output)
    vectors = load(config.model).vectors(config.matrix)
    written = write_vectors(output, vectors.words, vectors.matrix, form)
    counts = {"words": written, "left_out": len(vectors.words) - written, "width": vectors.matrix.shape[1]}
    return {"format": form, **counts, "output": str(output)}


def _format_of(output: Path) -> Format:
    choices = "|".join(get_args(Format))
    require(plain_suffix(output) in _BY_SUFFIX, f"The name {output} does not tell the format. Give --format={choices}.")
    return _BY_SUFFIX[plain_suffix(output)]
