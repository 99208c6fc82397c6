"""`lmjax export`: writes a model in another library's format."""

import logging
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast, get_args

from lmjax.commands.export_check import check_export
from lmjax.commands.export_config import READING_SETTINGS, ExportConfig, Format
from lmjax.commands.export_examples import read_check_data
from lmjax.common.errors import UserError, require
from lmjax.config.settings import refuse_settings
from lmjax.data.files import uncompressed_suffix
from lmjax.inference.hf_export import steps_not_exported, to_huggingface
from lmjax.inference.loading import load
from lmjax.inference.model import Model
from lmjax.inference.model_card import write_model_card
from lmjax.inference.saved_model import DESCRIPTION_FILE, ModelDescription
from lmjax.inference.training_record import find_record
from lmjax.interop.allennlp import OPTIONS_FILE, WEIGHTS_FILE, export_elmo
from lmjax.interop.hf.outdated_files import move_outdated_files
from lmjax.interop.onnx.folder import PACKED_FILE
from lmjax.interop.vector_files.writing import VectorFormat, write_vectors
from lmjax.io.outputs import output_file, output_path, require_not_input
from lmjax.io.storage import atomic_folder_update
from lmjax.io.workdir_names import CHECKPOINTS, MODEL
from lmjax.models.elmo_config import ElmoConfig
from lmjax.models.encoder_config import is_word_vectors
from lmjax.tasks.catalog import find_task

logger = logging.getLogger(__name__)

_FORMAT_BY_SUFFIX: dict[str, VectorFormat] = {
    ".txt": "word2vec",
    ".vec": "word2vec",
    ".bin": "word2vec_binary",
    ".glove": "glove",
}


def export(config: ExportConfig) -> dict[str, Any]:
    """Exports the model, and returns what was written. The output appears only once it is complete."""
    require(config.output, "`output` is missing. Give the file or folder to write.")
    _check_onnx_settings(config)
    model = load(config.model)
    match config.format or _default_folder_format(model, config.output):
        case "hf":
            return _export_huggingface(model, config)
        case "onnx":
            return _export_onnx(model, config)
        case "elmo":
            return _export_elmo(model, config)
    return _export_word_vectors(model, config)


def _default_folder_format(model: Model, output: str) -> Format | None:
    """Returns the format for an encoder that is written as a folder, or None if a file of word vectors is meant."""
    if isinstance(model.config, ElmoConfig):
        return "elmo"
    if is_word_vectors(model.config) or uncompressed_suffix(Path(output)) in _FORMAT_BY_SUFFIX:
        return None
    return "hf"


def _check_onnx_settings(config: ExportConfig) -> None:
    if config.format != "onnx":
        names = ["int8", "data", "max_loss", "task", *READING_SETTINGS]
        refuse_settings(config, names, "is for `format=onnx`", "Give that, or leave it out.")
        return
    has_extra = find_spec("onnx") and find_spec("onnxruntime")
    require(has_extra, "`format=onnx` needs the onnx extra: pip install 'lmjax[onnx]'")
    if not config.data:
        refuse_settings(config, ["max_loss", *READING_SETTINGS], "is for `data`", "Give that, or leave it out.")


def _export_huggingface(model: Model, config: ExportConfig) -> dict[str, Any]:
    """Writes a transformers folder."""

    def write(draft: Path) -> dict[str, Any]:
        return {"format": "hf", "architecture": to_huggingface(draft, model, config.head)}

    description = model.description
    if not config.head:
        description = replace(description, head=None)
    result = _write_model_folder(config, description, write)
    if lost_steps := steps_not_exported(model, config.head):
        steps = " and ".join(lost_steps)
        logger.warning(f"The format has no place for the model's {steps}, so its answers may differ there.")
        result["not_exported"] = lost_steps
    return result


def _export_onnx(model: Model, config: ExportConfig) -> dict[str, Any]:
    """Writes a folder of ONNX graphs, if they answer as the model does."""
    from lmjax.inference.onnx_export import exported_description, to_onnx  # It needs the onnx extra.

    description = exported_description(model, config.head)
    head = description.head
    if head and config.task:
        head = replace(head, task=head.task.with_code_of(find_task(config.task)))
    model = Model(replace(description, head=head), model.tokenizer, model.weights, model.dtype)
    data = read_check_data(model, config)

    def write(draft: Path) -> dict[str, Any]:
        architecture = to_onnx(draft, model, int8=config.int8)
        differences = check_export(model, draft, data, config)
        return {"format": "onnx", "int8": config.int8, "architecture": architecture, **differences}

    result = _write_model_folder(config, description, write)
    if head and head.task.steps_not_exported:
        steps = " and ".join(head.task.steps_not_exported)
        logger.info(f"lmjax applies the model's {steps} to this folder too. Other libraries do not.")
        result["not_exported"] = head.task.steps_not_exported
    return result


def _write_model_folder(
    config: ExportConfig, description: ModelDescription, write: Callable[[Path], dict[str, Any]]
) -> dict[str, Any]:
    """Calls `write` to fill a draft folder, adds the model card, and moves the files to `output`.

    With `overwrite`, it replaces an earlier model's files or moves them aside.
    """
    record = find_record(config.model)
    if not config.head:
        record = replace(record, scores=())  # The scores were measured with the head.
    folder = _output_folder(config)
    is_empty = not (folder.exists() and any(folder.iterdir()))
    require(is_empty or config.overwrite, f"{folder} is not empty. Give another `output`, or `overwrite`.")
    with atomic_folder_update(folder) as draft:
        result = write(draft) | {"output": str(folder)}
        write_model_card(draft, description, record, result)
        moved = move_outdated_files(folder, draft)
    if moved:
        names = ", ".join(path.name for path in moved)
        logger.warning(f"Moved to {moved[0].parent}, since they belong to the earlier model: {names}.")
        result["moved_aside"] = [str(path) for path in moved]
    return result


def _export_elmo(model: Model, config: ExportConfig) -> dict[str, Any]:
    """Writes AllenNLP's two files, which have a place for the encoder alone."""
    if not isinstance(model.config, ElmoConfig):
        raise UserError(f"`format=elmo` takes an ELMo encoder, and {config.model} holds {model.config.noun}.")
    folder = _output_folder(config)
    options = output_file(folder / OPTIONS_FILE, config.overwrite)
    weights = output_file(folder / WEIGHTS_FILE, config.overwrite)
    with atomic_folder_update(folder) as draft:
        export_elmo(draft, model.config, model.params)
    return {"format": "elmo", "options": str(options), "weights": str(weights), "output": str(folder)}


def _export_word_vectors(model: Model, config: ExportConfig) -> dict[str, Any]:
    output = output_file(config.output, config.overwrite, inputs=_local_source(config))
    vector_format = cast(VectorFormat | None, config.format) or _FORMAT_BY_SUFFIX.get(uncompressed_suffix(output))
    if vector_format is None:
        choices = "|".join(get_args(VectorFormat))
        raise UserError(f"The name {output} does not tell the format. Give `format={choices}`.")
    vectors = model.vectors(config.matrix)
    num_written = write_vectors(output, vectors.words, vectors.matrix, vector_format)
    return {
        "format": vector_format,
        "words": num_written,
        "left_out": len(vectors.words) - num_written,
        "width": vectors.matrix.shape[1],
        "output": str(output),
    }


def _output_folder(config: ExportConfig) -> Path:
    """Returns the folder to write, unless that would destroy a file, a saved model or the model being exported."""
    folder = output_path(config.output)
    require(folder.is_dir() or not folder.exists(), f"`output={folder}` is a file. Give a folder.")
    holds_saved_model = any((folder / subfolder / DESCRIPTION_FILE).exists() for subfolder in ("", MODEL, CHECKPOINTS))
    replaces_onnx = config.format == "onnx" and (folder / PACKED_FILE).exists()
    require(replaces_onnx or not holds_saved_model, f"`output={folder}` holds a saved model. Give another folder.")
    require_not_input(folder, _local_source(config))
    return folder


def _local_source(config: ExportConfig) -> list[Path]:
    """Returns the model's path in a list, which is empty if the model is not a local file or folder."""
    path = Path(config.model).expanduser()
    if path.exists():
        return [path]
    return []
