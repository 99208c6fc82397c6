"""Makes a `Model` that JAX runs, from lmjax's own files or from those of another library."""

from pathlib import Path

import numpy as np

from lmjax.common.arrays import DTypeName, Inputs, Params
from lmjax.common.errors import UserError, require
from lmjax.data.files import uncompressed_suffix
from lmjax.inference.checkpoint_progress import log_checkpoint_use
from lmjax.inference.hf_import import from_huggingface, from_static_embedder
from lmjax.inference.make_predictor import make_predictor
from lmjax.inference.model import Model
from lmjax.inference.model_location import find_description_folder, find_weights_folder
from lmjax.inference.saved_model import (
    DESCRIPTION_FILE,
    ModelDescription,
    check_vocabulary,
    read_description,
    read_model_tokenizer,
)
from lmjax.inference.saved_weights import read_weights
from lmjax.interop.allennlp import import_elmo
from lmjax.interop.hf.hub_files import is_static_embedder
from lmjax.interop.hf.reading import holds_model
from lmjax.interop.sentence_transformers.listing import encoder_folder
from lmjax.interop.vector_files.reading import read_vectors
from lmjax.models.cove_config import CoveConfig
from lmjax.models.elmo_config import ElmoConfig
from lmjax.models.encoders import merge_trained_weights
from lmjax.models.pretrained_shapes import embedding_shapes, pretrained_shapes
from lmjax.models.sampled_softmax import WordSoftmax
from lmjax.models.static_config import VectorsConfig
from lmjax.models.weights import ParameterSpec, check_shapes
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID, WordTokenizer

_MODEL_FILE_SUFFIXES = (".json", ".safetensors", ".hdf5", ".h5")


def load_jax_model(path: Path, name: str, field: str, dtype: DTypeName) -> Model:
    """Loads the model in a local file or folder. `name` and its setting, `field`, are for error messages."""
    if not path.is_dir():
        is_model_file = uncompressed_suffix(path) in _MODEL_FILE_SUFFIXES or path.name == "pytorch_model.bin"
        require(not is_model_file, f"`{field}={name}` is one file of a model. Give the model's folder.")
        return _from_vector_file(path, dtype)
    if description_folder := find_description_folder(path):
        model = _from_saved_model(name, path, description_folder, dtype)
    elif elmo := import_elmo(path):
        config, params = elmo
        tokenizer = WordTokenizer([], lowercase=False, spelled=True, treebank=True)
        return Model(ModelDescription(config, FIRST_WORD_ID), tokenizer, {"encoder": params}, dtype)
    elif is_static_embedder(path):
        model = from_static_embedder(path, dtype)
    elif holds_model(encoder_folder(path)):
        model = from_huggingface(path, dtype)
    else:
        raise UserError(f"`{field}={name}` holds no model: it has no {DESCRIPTION_FILE}, config.json or ELMo files.")
    _check_model(model, name)
    return model


def _from_saved_model(name: str, path: Path, description_folder: Path, dtype: DTypeName) -> Model:
    description = read_description(description_folder)
    weights_folder = find_weights_folder(path, description_folder)
    tokenizer = read_model_tokenizer(description_folder, description)
    weights = merge_trained_weights(read_weights(weights_folder))
    weights_parent = weights_folder.parent.resolve()
    is_checkpoint = weights_parent != description_folder.resolve() and weights_parent.name.isdecimal()
    if is_checkpoint:
        log_checkpoint_use(name, weights_parent)
    return Model(description, tokenizer, weights, dtype)


def _from_vector_file(path: Path, dtype: DTypeName) -> Model:
    words, table = read_vectors(path, zero_rows=FIRST_WORD_ID)
    tokenizer = WordTokenizer(words, lowercase=all(word == word.lower() for word in words))
    description = ModelDescription(VectorsConfig(width=table.shape[1]), tokenizer.vocab_size)
    return Model(description, tokenizer, {"encoder": {"tokens": table}}, dtype)


def _check_model(model: Model, source: str) -> None:
    """Refuses weights or a tokenizer that do not fit the model's description."""
    description = model.description
    if description.head is None:
        expected = _shapes_without_head(model)
    elif description.head.task.is_user_defined:  # Only the user's file knows the shapes of this head.
        expected = {"encoder": ParameterSpec(model.module, Inputs.blank()).shapes}
    else:
        expected = make_predictor(description.head, model.module, model.tokenizer).parameter_spec.shapes
    if description.embedding and description.embedding.has_weights:
        expected = {"embedding": embedding_shapes(description.embedding, model.config.width)} | expected
    check_shapes(model.weights, expected, source)
    check_vocabulary(model.tokenizer, description, source)


def _shapes_without_head(model: Model) -> Params:
    """Returns the shapes of the encoder and any decoder, and of those pretraining heads that the weights hold."""
    vocab_size = model.description.vocab_size
    if isinstance(model.config, VectorsConfig):
        table = ParameterSpec(model.module, Inputs.blank()).shapes
        shapes = {"encoder": table, "contexts": table}
    elif isinstance(model.config, ElmoConfig):
        shapes = {"encoder": ParameterSpec(model.module, Inputs.blank()).shapes}
        softmax = WordSoftmax(vocab_size, model.config.projection)
        shapes["softmax"] = ParameterSpec(softmax, np.zeros((1, softmax.width)), np.zeros(1, int)).shapes
    elif isinstance(model.config, CoveConfig):
        shapes = {"encoder": ParameterSpec(model.module, Inputs.blank()).shapes}
    else:
        shapes = pretrained_shapes(model.config, vocab_size)
    return {part: shapes[part] for part in shapes if part in ("encoder", "decoder", *model.weights)}
