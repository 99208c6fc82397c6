"""Writing a `Model` as a folder of ONNX graphs, which lmjax, optimum and sentence-transformers read."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from lmjax.common.errors import UserError, require
from lmjax.inference.hf_export import to_huggingface
from lmjax.inference.model import Model
from lmjax.inference.onnx_programs import ExportedModel
from lmjax.inference.saved_model import ModelDescription, write_description
from lmjax.interop.hf.export import WITHOUT_HEAD_HINT
from lmjax.interop.hf.tokenizer import write_tokenizer
from lmjax.interop.onnx.conversion import convert
from lmjax.interop.onnx.folder import PACKED_FILE, PADDED_FILE, write_checksums
from lmjax.interop.onnx.weights_file import WEIGHTS_FILE, WeightsFile
from lmjax.io.storage import remove, write_json
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tokenizers.tokenizer import SETTINGS_FILE, Tokenizer
from lmjax.tokenizers.tokenizer_settings import read_optional_json


def to_onnx(folder: Path, model: Model, with_head: bool = True, int8: bool = False) -> str | None:
    """Writes the model into a new folder.

    It returns the name of the model's class in transformers or sentence-transformers, or None if they have none.
    """
    description = exported_description(model, with_head)
    architecture = _write_files_of_transformers(folder, model, description)
    _write_files_of_lmjax(folder, description, model.tokenizer)

    exported = ExportedModel(description, model.tokenizer)
    with (folder / WEIGHTS_FILE).open("wb") as file:
        weights_file = WeightsFile(file)
        try:
            packed = convert(exported.packed_program(), model.weights, weights_file, int8, portable=False)
            padded = convert(exported.padded_program(), model.weights, weights_file, int8, portable=True)
        except NotImplementedError as error:
            raise UserError(f"`format=onnx` cannot write this model, which uses {error}. {WITHOUT_HEAD_HINT}") from None
    (folder / PACKED_FILE).write_bytes(packed.SerializeToString())
    (folder / PADDED_FILE).write_bytes(padded.SerializeToString())
    write_checksums(folder)
    return architecture


def exported_description(model: Model, with_head: bool) -> ModelDescription:
    """Returns the export's description, without the training texts' hashes. It refuses a head that has no graph."""
    head = model.description.head if with_head else None
    if head:
        require(not head.prompt, f"`format=onnx` has no decoder, by which this model answers. {WITHOUT_HEAD_HINT}")
        require(
            not head.task.reads_documents,
            f"`format=onnx` has no head for the task {head.task.name}. {WITHOUT_HEAD_HINT}",
        )
    return replace(model.description, head=head, trained_texts=b"")


def _write_files_of_transformers(folder: Path, model: Model, description: ModelDescription) -> str | None:
    """Writes the files of `format=hf` except the weights, and returns the name of the model's class.

    For a model that transformers cannot express, it empties the folder, writes only a tokenizer, and returns None.
    """
    config = description.config
    if isinstance(config, TransformerConfig):
        with suppress(UserError):
            architecture = to_huggingface(folder, model, with_head=description.head is not None)
            (folder / "model.safetensors").unlink()
            return architecture
    remove(folder)
    folder.mkdir()
    max_length = model.tokenizer.model_max_length
    if description.head:
        max_length = description.head.max_length
    elif description.embedding:
        max_length = description.embedding.max_length
    with suppress(UserError):  # A vocabulary of words has no tokenizer.json.
        write_tokenizer(folder, model.tokenizer, max_length or config.max_length, config.token_types > 1)
    return None


def _write_files_of_lmjax(folder: Path, description: ModelDescription, tokenizer: Tokenizer) -> None:
    """Adds lmjax.json and lmjax's tokenizer, whose settings share a file with those of transformers' tokenizer."""
    with TemporaryDirectory(dir=folder) as scratch_name:
        scratch = Path(scratch_name)
        write_description(scratch, description, tokenizer)
        settings = read_optional_json(scratch / SETTINGS_FILE) | read_optional_json(folder / SETTINGS_FILE)
        vocabulary = scratch / settings["lmjax_file"]
        if (folder / vocabulary.name).exists():  # transformers' file of that name also adds the special tokens.
            settings["lmjax_file"] = vocabulary.rename(scratch / f"lmjax_{vocabulary.name}").name
        write_json(scratch / SETTINGS_FILE, settings)
        for file in scratch.iterdir():
            file.replace(folder / file.name)
