"""Hugging Face checkpoints, read from safetensors through a table of tensor names."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError
from safetensors.numpy import load_file

from lmjax.arrays import Inputs, Params
from lmjax.errors import UserError, require
from lmjax.interop.families import FAMILIES, Family, their_name
from lmjax.models.heads import MaskedLanguageModel
from lmjax.models.readout import Pooling
from lmjax.models.transformer import TransformerConfig
from lmjax.models.weights import Blueprint
from lmjax.storage import read_json

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


class ImportedHead(NamedTuple):
    kind: Literal["label", "labels", "number", "tags", "span"]
    labels: tuple[str, ...]
    pooling: Pooling | None = None


def import_model(folder: Path) -> tuple[TransformerConfig, int, Params, ImportedHead | None]:
    """The encoder's config, its vocabulary size, its weights with whichever heads the files hold, and its task's."""
    path = folder / "config.json"
    settings = read_json(path)
    name = str(settings.get("model_type", "bert" if "num_hidden_layers" in settings else None))
    require(name in FAMILIES, f"{path}: the architecture {name!r} is not supported. Supported: {', '.join(FAMILIES)}.")
    family, vocab_size = FAMILIES[name], settings.get("vocab_size", 30522)
    config, tensors = _read_config(settings, family, path), _read_tensors(folder, name)
    columns = np.zeros((1, 1), np.int32)
    shapes = Blueprint(MaskedLanguageModel(config, vocab_size=vocab_size), Inputs.blank(), columns, columns).shapes
    names = {ours: their_name(ours, family.names) for ours in flatten_dict(shapes, sep="/")}
    parts = {"encoder"} | {ours.split("/")[0] for ours, theirs in names.items() if theirs in tensors}
    if not settings.get("tie_word_embeddings", True):  # our head has no output table of its own
        parts.discard("masked_lm")
    if head := _read_head(settings, family, tensors, path):
        level, theirs = "segment" if head.pooling else "token", "qa_outputs" if head.kind == "span" else "classifier"
        sizes = {"kernel": (config.width, len(head.labels)), "bias": (len(head.labels),)}
        shapes["head"] = {level: {leaf: jax.ShapeDtypeStruct(size, np.float32) for leaf, size in sizes.items()}}
        names |= {f"head/{level}/kernel": f"{theirs}.weight", f"head/{level}/bias": f"{theirs}.bias"}
        parts |= {"head", "pooler"} if head.pooling else {"head"}

    weights = {}
    for ours, like in flatten_dict({part: shapes[part] for part in sorted(parts)}, sep="/").items():
        theirs, transposed = str(names[ours]), ours.endswith("/kernel")
        shape = like.shape[::-1] if transposed else like.shape
        require(theirs in tensors, f"{folder} lacks the tensor {theirs}. The checkpoint is incomplete.")
        tensor = tensors.pop(theirs)
        require(tensor.shape == shape, f"{folder}: {theirs} has shape {tensor.shape}, and config.json implies {shape}.")
        weights[ours] = np.ascontiguousarray(tensor.T if transposed else tensor, np.float32)
    extra = next((name for name in sorted(tensors) if ".layer." in name), None)
    require(extra is None, f"{folder} holds the tensor {extra}, for which config.json has no place.")
    return config, vocab_size, unflatten_dict(weights, sep="/"), head


def _read_config(settings: dict[str, Any], family: Family, path: Path) -> TransformerConfig:
    for name, plain in (("position_embedding_type", "absolute"), ("is_decoder", False)):
        require(settings.get(name, plain) == plain, f"{path}: {name}={settings.get(name)!r} is not supported.")
    values = {ours: settings.get(theirs or "", default) for ours, (theirs, default) in family.settings.items()}
    activation = values["activation"]
    require(
        activation in _ACTIVATIONS, f"{path}: the activation {activation!r} is not one of {', '.join(_ACTIVATIONS)}."
    )
    values["activation"] = _ACTIVATIONS[activation]
    try:
        return TransformerConfig(**values)
    except (TypeError, UserError) as error:
        raise UserError(f"{path} describes no valid model: {error}") from None


def _read_head(settings: dict[str, Any], family: Family, tensors: Params, path: Path) -> ImportedHead | None:
    """Heads for texts and for tokens name their tensors alike, so only the config tells them apart."""
    architecture = " ".join(settings.get("architectures") or ())
    if "QuestionAnswering" in architecture:
        return ImportedHead("span", ("start", "end"))
    if "SequenceClassification" not in architecture and "TokenClassification" not in architecture:
        return None
    count = len(tensors.get("classifier.bias", "01"))
    names = settings.get("id2label") or {str(index): f"LABEL_{index}" for index in range(count)}
    labels = tuple(str(names[str(index)]) for index in range(len(names)) if str(index) in names)
    require(len(labels) == len(names), f"{path}: id2label does not number its labels from 0.")
    if "TokenClassification" in architecture:
        return ImportedHead("tags", labels)
    if settings.get("problem_type") == "multi_label_classification":
        return ImportedHead("labels", labels, family.pooling)
    if len(labels) > 1 and settings.get("problem_type") == "regression":  # several numbers at once: the encoder alone
        return None
    return ImportedHead("label" if len(labels) > 1 else "number", labels, family.pooling)


def _read_tensors(folder: Path, family: str) -> dict[str, np.ndarray]:
    files = sorted(folder.glob("model.safetensors")) or sorted(folder.glob("model-*.safetensors"))
    require(files, f"{folder} has no model.safetensors. Pickled weights are not read: save the model as safetensors.")
    tensors: dict[str, np.ndarray] = {}
    for file in files:
        try:
            tensors |= load_file(file)
        except (SafetensorError, OSError) as error:
            raise UserError(f"{file} is damaged or cut short ({error}). Download it again.") from None
    return {_modern(name).removeprefix(f"{family}."): tensor for name, tensor in tensors.items()}


def _modern(name: str) -> str:
    """Checkpoints converted from TensorFlow call a norm's tensors gamma and beta."""
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
