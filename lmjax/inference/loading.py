"""From anything that `model` takes to a `Model`."""

import logging
import re
from pathlib import Path

import numpy as np

from lmjax.common.arrays import Inputs
from lmjax.common.errors import UserError, require
from lmjax.data.files import uncompressed_suffix
from lmjax.inference.checkpoint_progress import PROGRESS_FILE, describe_progress
from lmjax.inference.huggingface import from_huggingface
from lmjax.inference.model import Model
from lmjax.inference.saved_model import DESCRIPTION_FILE, ModelDescription, read_description, read_weights
from lmjax.inference.text_predictor import make_predictor
from lmjax.interop.allennlp import import_elmo
from lmjax.interop.hf.hub import locate_model
from lmjax.interop.hf.reading import holds_model
from lmjax.interop.sentence_transformers.pipeline import encoder_folder
from lmjax.interop.vector_files import read_vectors
from lmjax.io import buckets
from lmjax.io.workdir_names import CHECKPOINTS, MODEL, RUN
from lmjax.models.elmo import ElmoConfig
from lmjax.models.encoders import merge_trained_weights
from lmjax.models.pretrained_shapes import embedding_shapes, pretrained_shapes
from lmjax.models.sampled_softmax import WordSoftmax
from lmjax.models.static_encoder import VectorsConfig
from lmjax.models.weights import ParameterSpec, check_shapes
from lmjax.tasks.custom import FileTask
from lmjax.tokenizers.loading import load_tokenizer
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID, WordTokenizer
from lmjax.training.precision import DTypeName

logger = logging.getLogger(__name__)


def load(model: str | Path, dtype: DTypeName = "float32") -> Model:
    """Loads a workdir or checkpoint, a saved model, a Hugging Face folder or name, ELMo's folder, or word vectors.

    `dtype` is that of the matrix products; the weights stay in float32.
    """
    return load_model(str(model), "`model`", dtype)


def load_model(name: str, flag: str, dtype: DTypeName = "float32") -> Model:
    require(dtype in ("float32", "bfloat16"), f"`dtype` must be float32 or bfloat16, not {dtype!r}.")
    path = _fetch(name, flag) if buckets.is_remote(name) else locate_model(name, flag)
    if not path.is_dir():
        is_part = (
            uncompressed_suffix(path) in (".json", ".safetensors", ".hdf5", ".h5") or path.name == "pytorch_model.bin"
        )
        require(not is_part, f"{flag}={name} is one file of a model. Give the model's folder.")
        return _from_vector_file(path, dtype)
    if folder := _described_folder(path):
        description = read_description(folder)
        weights_folder = _weights_folder(path, folder)
        model = Model(description, load_tokenizer(folder), merge_trained_weights(read_weights(weights_folder)), dtype)
        _report_checkpoint(name, weights_folder.parent.resolve(), folder.resolve())
    elif elmo := import_elmo(path):
        tokenizer = WordTokenizer([], lowercase=False, spelled=True, treebank=True)
        return Model(ModelDescription(elmo[0], FIRST_WORD_ID), tokenizer, {"encoder": elmo[1]}, dtype)
    elif holds_model(encoder_folder(path)):
        model = from_huggingface(path, dtype)
    else:
        raise UserError(f"{flag}={name} holds no model: it has no {DESCRIPTION_FILE}, config.json or ELMo files.")
    _check(model, name)
    return model


def find_tokenizer(name: str, flag: str) -> Tokenizer:
    """The tokenizer in a file, or of any folder or hub name that `load` takes."""
    path = _fetch(name, flag) if buckets.is_remote(name) else locate_model(name, flag, weights=False)
    return load_tokenizer(_described_folder(path) or encoder_folder(path))


def _report_checkpoint(name: str, weights_parent: Path, described: Path) -> None:
    """Logs that the weights are a checkpoint's, if they are. It warns unless the user named that checkpoint."""
    if weights_parent == described or not weights_parent.name.isdecimal():
        return
    progress = describe_progress(weights_parent)
    if Path(name).name == weights_parent.name:
        logger.info(f"{name} is the checkpoint of {progress}.")
    elif Path(name).name == CHECKPOINTS:
        logger.warning(f"Using the newest checkpoint in {name}, of {progress}.")
    else:
        logger.warning(f"The run in {name} has not finished. Using its checkpoint of {progress}.")


def _check(model: Model, source: str) -> None:
    """Refuses weights or a tokenizer that do not fit the description."""
    head = model.description.head
    if head and isinstance(head.task, FileTask):  # only the task's file knows its head
        expected = {"encoder": ParameterSpec(model.module, Inputs.blank()).shapes}
    elif head:
        expected = make_predictor(head, model.module, model.tokenizer).parameter_spec.shapes
    elif isinstance(model.config, VectorsConfig):
        table = ParameterSpec(model.module, Inputs.blank()).shapes
        expected = {part: table for part in ("encoder", "contexts") if part == "encoder" or part in model.weights}
    elif isinstance(model.config, ElmoConfig):
        expected = {"encoder": ParameterSpec(model.module, Inputs.blank()).shapes}
        if "softmax" in model.weights:
            softmax, one = WordSoftmax(model.description.vocab_size, model.config.projection), np.zeros(1, int)
            expected["softmax"] = ParameterSpec(softmax, np.zeros((1, softmax.width)), one).shapes
    else:
        shapes = pretrained_shapes(model.config, model.description.vocab_size)
        expected = {part: shapes[part] for part in shapes if part in ("encoder", "decoder", *model.weights)}
    embedding = model.description.embedding
    if embedding and embedding.has_weights:
        expected = {"embedding": embedding_shapes(embedding, model.config.width)} | expected
    check_shapes(model.weights, expected, source)
    require(
        model.tokenizer.vocab_size <= model.description.vocab_size,
        f"{source}: the tokenizer has {model.tokenizer.vocab_size:,} tokens,"
        f" and the model has embeddings for {model.description.vocab_size:,}.",
    )


def _fetch(url: str, flag: str) -> Path:
    """A copy of a bucket's file or folder. Of a workdir, only the weights that would be loaded."""
    url = url.rstrip("/")
    workdir, step = match.groups() if (match := re.fullmatch(rf"(.*)/{CHECKPOINTS}/(\d+)", url)) else (url, None)
    found = {blob.relative_to(workdir): blob for blob in buckets.list_blobs(workdir)}
    require(found, f"{flag}={url}: there is no such object or folder.")
    wanted = ".*"
    if f"{MODEL}/{DESCRIPTION_FILE}" in found and not step:
        wanted = f"{MODEL}/.*"
    elif f"{CHECKPOINTS}/{DESCRIPTION_FILE}" in found:
        whole = (re.fullmatch(rf"{CHECKPOINTS}/(\d+)/commit_success.txt", name) for name in found)
        step = step or max((x[1] for x in whole if x), key=int, default=None)
        wanted = rf"{RUN}|{CHECKPOINTS}/([^/]*|{step}/params/.*|{step}/{PROGRESS_FILE})"
    return buckets.fetch(workdir, [blob for name, blob in found.items() if re.fullmatch(wanted, name)])


def _from_vector_file(path: Path, dtype: DTypeName) -> Model:
    words, table = read_vectors(path, zero_rows=FIRST_WORD_ID)
    tokenizer = WordTokenizer(words, lowercase=all(word == word.lower() for word in words))
    description = ModelDescription(VectorsConfig(width=table.shape[1]), tokenizer.vocab_size)
    return Model(description, tokenizer, {"encoder": {"tokens": table}}, dtype)


def _described_folder(path: Path) -> Path | None:
    candidates = [
        path,
        path / MODEL,
        path / CHECKPOINTS,
        *([path.resolve().parent] if (path / "params").is_dir() else []),
    ]
    return next((folder for folder in candidates if (folder / DESCRIPTION_FILE).exists()), None)


def _weights_folder(path: Path, described: Path) -> Path:
    """Orbax gives a checkpoint its plain number for a name only once it is whole."""
    steps = sorted((step for step in described.iterdir() if step.name.isdecimal()), key=lambda step: -int(step.name))
    found = next((folder / "params" for folder in [path, described, *steps] if (folder / "params").is_dir()), None)
    if found is None:
        raise UserError(f"{path} holds no weights: neither a finished model nor a checkpoint.")
    return found
