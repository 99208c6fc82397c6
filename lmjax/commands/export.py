"""Writing a model in another library's format."""

import logging
from pathlib import Path
from typing import Any, Literal, get_args

from lmjax.common.errors import UserError, require
from lmjax.config.settings import settings
from lmjax.data.files import uncompressed_suffix
from lmjax.inference.hf_export import to_huggingface
from lmjax.inference.loading import load
from lmjax.inference.model import Matrix, Model
from lmjax.inference.saved_model import DESCRIPTION_FILE
from lmjax.interop.allennlp import ELMO_FILES, export_elmo
from lmjax.interop.hf.outdated_files import move_outdated_files
from lmjax.interop.vector_files.writing import VectorFormat, write_vectors
from lmjax.io.outputs import output_file, output_path, require_not_input
from lmjax.io.storage import atomic_folder_update
from lmjax.io.workdir_names import CHECKPOINTS, MODEL
from lmjax.metrics.entities import is_chunked
from lmjax.models.elmo import ElmoConfig
from lmjax.models.encoders import NOUNS
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tasks.base.task import Task

logger = logging.getLogger(__name__)

Format = Literal[VectorFormat, "hf", "elmo"]

_BY_SUFFIX: dict[str, VectorFormat] = {
    ".txt": "word2vec",
    ".vec": "word2vec",
    ".bin": "word2vec_binary",
    ".glove": "glove",
}


@settings
class ExportConfig:
    """Writes a model in a format that other libraries read."""

    model: str = ""
    """A workdir, a checkpoint, a saved model, a Hugging Face folder or hub name, ELMo's folder, or word vectors."""
    output: str = ""
    """The file to write, compressed if it ends in .gz, .bz2 or .xz; for hf and elmo, the folder."""
    format: Format | None = None
    """By default hf for a transformer and elmo for ELMo; else by the name: .txt or .vec, .bin, and .glove."""
    head: bool = True
    """hf: write the model's heads too."""
    matrix: Matrix = "words"
    """The words' own vectors, or those that they have as contexts."""
    overwrite: bool = False
    """Replace the output if it exists."""

    def __post_init__(self) -> None:
        if self.format is not None:
            object.__setattr__(self, "format", self.format.replace("-", "_"))
            require(self.format in get_args(Format), f"`format` takes one of {', '.join(get_args(Format))}.")


def export(config: ExportConfig) -> dict[str, Any]:
    """The output appears only once it is whole."""
    require(config.output, "`output` is missing. Give the file or folder to write.")
    model = load(config.model)
    if config.format == "elmo" or (config.format is None and isinstance(model.config, ElmoConfig)):
        return _export_elmo(model, config)
    unnamed = config.format is None and uncompressed_suffix(Path(config.output)) not in _BY_SUFFIX
    if config.format == "hf" or (unnamed and isinstance(model.config, TransformerConfig)):
        return _export_huggingface(model, config)
    output = output_file(config.output, config.overwrite, inputs=_source(config))
    form = config.format or _format_of(output)
    vectors = model.vectors(config.matrix)
    written = write_vectors(output, vectors.words, vectors.matrix, form)
    counts = {"words": written, "left_out": len(vectors.words) - written, "width": vectors.matrix.shape[1]}
    return {"format": form, **counts, "output": str(output)}


def _export_huggingface(model: Model, config: ExportConfig) -> dict[str, Any]:
    """With `overwrite` it replaces the files that it writes, and moves aside an earlier model's others."""
    folder = _folder(config)
    is_new = not (folder.exists() and any(folder.iterdir()))
    require(is_new or config.overwrite, f"{folder} is not empty. Give another `output`, or `overwrite`.")
    with atomic_folder_update(folder) as draft:
        architecture = to_huggingface(draft, model, config.head)
        moved = move_outdated_files(folder, draft)
    result: dict[str, Any] = {"format": "hf", "architecture": architecture, "output": str(folder)}
    if moved:
        names = ", ".join(path.name for path in moved)
        logger.warning(f"Moved to {moved[0].parent}, since they would change how the new model is read: {names}.")
        result["moved_aside"] = [str(path) for path in moved]
    head = model.description.head
    if head and config.head and (steps := _steps_around_logits(head.task)):
        logger.warning(
            f"The format has no place for the model's {' and '.join(steps)}, so its answers may differ there."
        )
        result["not_exported"] = steps
    return result


def _steps_around_logits(task: Task) -> list[str]:
    """Names what lmjax does for this task that no class of transformers does."""
    is_used = {
        "windows": getattr(task, "windows", False),
        "threshold": getattr(task, "threshold", None) is not None,
        "legal transitions": getattr(task, "constrained", False) and is_chunked(getattr(task, "labels", ())),
    }
    return [step for step, used in is_used.items() if used]


def _source(config: ExportConfig) -> list[Path]:
    return [path] if (path := Path(config.model).expanduser()).exists() else []


def _folder(config: ExportConfig) -> Path:
    folder = output_path(config.output)
    require(folder.is_dir() or not folder.exists(), f"`output={folder}` is a file. Give a folder.")
    saved = any((folder / within / DESCRIPTION_FILE).exists() for within in ("", MODEL, CHECKPOINTS))
    require(not saved, f"`output={folder}` holds a saved model. Give another folder.")
    require_not_input(folder, _source(config))
    return folder


def _export_elmo(model: Model, config: ExportConfig) -> dict[str, Any]:
    """The format has a place for the encoder alone."""
    if not isinstance(model.config, ElmoConfig):
        raise UserError(f"`format=elmo` takes an ELMo encoder, and {config.model} holds {NOUNS[type(model.config)]}.")
    folder = _folder(config)
    options, weights = (str(output_file(folder / name, config.overwrite)) for name in ELMO_FILES)
    with atomic_folder_update(folder) as draft:
        export_elmo(draft, model.config, model.params)
    return {"format": "elmo", "options": options, "weights": weights, "output": str(folder)}


def _format_of(output: Path) -> VectorFormat:
    choices = "|".join(get_args(VectorFormat))
    require(
        uncompressed_suffix(output) in _BY_SUFFIX,
        f"The name {output} does not tell the format. Give `format={choices}`.",
    )
    return _BY_SUFFIX[uncompressed_suffix(output)]
