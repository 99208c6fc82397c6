"""Writing a model in another library's format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from lmjax.data.files import plain_suffix
from lmjax.errors import UserError, require
from lmjax.interop.elmo_files import FILES, export_elmo
from lmjax.interop.vector_files import VectorFormat, write_vectors
from lmjax.models.elmo import ElmoConfig
from lmjax.models.encoders import NOUNS
from lmjax.pretrained.loading import load
from lmjax.pretrained.model import Matrix, Model
from lmjax.pretrained.saved import DESCRIPTION_FILE
from lmjax.storage import new_file

Format = Literal[VectorFormat, "elmo"]

_BY_SUFFIX: dict[str, VectorFormat] = {
    ".txt": "word2vec",
    ".vec": "word2vec",
    ".bin": "word2vec_binary",
    ".glove": "glove",
}


@dataclass(frozen=True)
class ExportConfig:
    """Writes a model in a format that other libraries read."""

    model: str = ""
    """A workdir, a checkpoint, a saved model, ELMo's folder, or a word2vec or GloVe file."""
    output: str = ""
    """The file to write, compressed if it ends in .gz, .bz2 or .xz; for ELMo, the folder."""
    format: Format | None = None
    """By default elmo for ELMo; else word2vec for .txt and .vec, word2vec_binary for .bin, and glove for .glove."""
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
    model = load(config.model)
    if config.format == "elmo" or (config.format is None and isinstance(model.config, ElmoConfig)):
        return _export_elmo(model, config)
    output = new_file(config.output, config.overwrite)
    form = config.format or _format_of(output)
    vectors = model.vectors(config.matrix)
    written = write_vectors(output, vectors.words, vectors.matrix, form)
    counts = {"words": written, "left_out": len(vectors.words) - written, "width": vectors.matrix.shape[1]}
    return {"format": form, **counts, "output": str(output)}


def _export_elmo(model: Model, config: ExportConfig) -> dict[str, Any]:
    """The format has a place for the encoder alone."""
    folder = Path(config.output).expanduser()
    if not isinstance(model.config, ElmoConfig):
        raise UserError(f"--format=elmo takes an ELMo encoder, and {config.model} holds {NOUNS[type(model.config)]}.")
    require(folder.is_dir() or not folder.exists(), f"--output={folder} is a file. Give a folder for ELMo's two files.")
    require(not (folder / DESCRIPTION_FILE).exists(), f"--output={folder} holds a saved model. Give another folder.")
    options, weights = (str(new_file(str(folder / name), config.overwrite)) for name in FILES)
    export_elmo(folder, model.config, model.params)
    return {"format": "elmo", "options": options, "weights": weights, "output": str(folder)}


def _format_of(output: Path) -> VectorFormat:
    choices = "|".join(get_args(VectorFormat))
    require(plain_suffix(output) in _BY_SUFFIX, f"The name {output} does not tell the format. Give --format={choices}.")
    return _BY_SUFFIX[plain_suffix(output)]
